package shm

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ErrTruncated reports that a mapped file has lost pages.
var ErrTruncated = errors.New("a file of this connection in /dev/shm was truncated, or /dev/shm has no room for its pages")

// Guard turns a fault on mapped memory into [ErrTruncated]. Use it as
//
//	defer shm.Guard(debug.SetPanicOnFault(true), &err)
func Guard(wasOn bool, err *error) {
	debug.SetPanicOnFault(wasOn)
	switch r := recover(); r.(type) {
	case nil:
	case interface{ Addr() uintptr }:
		*err = ErrTruncated
	default:
		panic(r)
	}
}

// memory is a shared mapping.
type memory []byte

func (m memory) u32(off int) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&m[off:][:4][0])) }
func (m memory) u64(off int) *atomic.Uint64 { return (*atomic.Uint64)(unsafe.Pointer(&m[off:][:8][0])) }

func (m memory) unmap() {
	if m != nil {
		_ = unix.Munmap(m) // fails only for an address that is not mapped
	}
}

// mapFile maps all of a file, several times back to back, and returns the
// file's size too.
func mapFile(path string, times int) (memory, int, error) {
	const (
		readWrite = unix.PROT_READ | unix.PROT_WRITE
		maxSize   = 1 << 28
	)
	f, err := os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return nil, 0, err
	}
	size := int(min(info.Size(), maxSize))
	if size == 0 || size == maxSize || times > 1 && size%os.Getpagesize() != 0 {
		return nil, 0, fmt.Errorf("%s has %d bytes: %w", path, info.Size(), ErrTruncated)
	}
	m, err := unix.Mmap(-1, 0, times*size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, 0, &os.PathError{Op: "mmap", Path: path, Err: err}
	}
	for i := range times {
		_, err = unix.MmapPtr(int(f.Fd()), 0, unsafe.Pointer(&m[i*size]), uintptr(size), readWrite, unix.MAP_SHARED|unix.MAP_FIXED)
		if err != nil {
			memory(m).unmap()
			return nil, 0, &os.PathError{Op: "mmap", Path: path, Err: err}
		}
	}
	return m, size, nil
}
