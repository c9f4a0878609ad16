package shm

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/go-corosync/corosync/internal/wire"
)

// The header file. Its length tells the daemon's word size, on which the
// length of the semaphore depends.
const (
	headerWriteAt   = 0
	headerReadAt    = 4
	headerWords     = 8
	headerUsers     = 8204
	headerSemaphore = 8208

	headerSize64 = 8252
	headerSize32 = 8236
	headerTail   = 12 // from the flow control word, behind the semaphore, to the end
)

// Files returns the two files of the ring that path names.
func Files(path string) []string { return []string{path + "-header", path + "-data"} }

// Open maps the ring that the daemon made at path.
func Open(path string) (*Ring, error) {
	r := new(Ring)
	if err := r.open(path); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Ring) open(path string) (err error) {
	defer Guard(debug.SetPanicOnFault(true), &err)
	files := Files(path)
	var headerSize, dataSize int
	if r.header, headerSize, err = mapFile(files[0], 1); err != nil {
		return err
	}
	if headerSize < headerSemaphore+headerTail {
		return fmt.Errorf("%s has %d bytes: %w", files[0], headerSize, ErrTruncated)
	}
	if headerSize != headerSize64 && headerSize != headerSize32 {
		return fmt.Errorf("%w: the daemon's ring header has %d bytes, a layout that is not known; %s",
			errors.ErrUnsupported, headerSize, useSockets)
	}
	if r.data, dataSize, err = mapFile(files[1], 2); err != nil {
		return err
	}
	r.words = r.header.u32(headerWords).Load()
	if uint64(r.words)*wordSize != uint64(dataSize) {
		return fmt.Errorf("%s has %d bytes for %d words: %w", files[1], dataSize, r.words, ErrTruncated)
	}
	flow := headerSize - headerTail
	if r.Semaphore, err = newSemaphore(r.header[headerSemaphore:flow]); err != nil {
		return err
	}
	r.writeAt, r.readAt, r.flow = r.header.u32(headerWriteAt), r.header.u32(headerReadAt), r.header.u32(flow)
	r.header.u32(headerUsers).Add(1)
	return nil
}

// Create makes a ring for messages of up to maxMessage bytes, as a 64-bit
// glibc daemon does.
func Create(path string, maxMessage int) (*Ring, error) {
	page := os.Getpagesize()
	size := (maxMessage + chunkSlack + page) / page * page
	header := make(wire.Message, headerSize64)
	header.PutU32(headerWords, uint32(size/wordSize))
	header.PutU32(headerSemaphore+glibc64Shared, glibcShared)
	files := Files(path)
	err := errors.Join(os.WriteFile(files[0], header, 0o600), os.WriteFile(files[1], nil, 0o600), os.Truncate(files[1], int64(size)))
	if err != nil {
		return nil, err
	}
	return Open(path)
}

// Close unmaps the ring. Only Wake may still be called.
func (r *Ring) Close() {
	r.header.unmap()
	r.data.unmap()
}
