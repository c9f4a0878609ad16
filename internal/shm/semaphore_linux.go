package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Semaphore is a process-shared sem_t, in the layout of the daemon's C
// library. It has one taker at a time.
type Semaphore interface {
	// Post adds n and wakes a sleeper.
	Post(n int)
	// Take subtracts as much as it can, up to limit, and returns how much.
	Take(limit int) int
	// Sleep returns when the value may be positive, on Wake, or after limit.
	// It holds an OS thread.
	Sleep(limit time.Duration)
	// Wake ends a Sleep that has begun. It does not touch the memory.
	Wake()
}

const (
	glibcShared   = 0x80 // what glibc keeps in a process-shared semaphore
	glibc64Shared = 8    // and where
	glibc32Shared = 4

	minusOne = math.MaxUint32

	useSockets = "set system.qb_ipc_type to socket in corosync.conf"
)

// newSemaphore tells the layouts apart by the length and bytes of a sem_t.
func newSemaphore(m memory) (Semaphore, error) {
	const size64 = 32
	switch {
	case len(m) == size64 && m.u32(glibc64Shared).Load() == glibcShared:
		lowHalf := 4 * int(binary.NativeEndian.Uint16([]byte{0, 1})&1)
		return &glibc64{futex{m.u32(lowHalf)}, m.u64(0)}, nil
	case len(m) < size64 && m.u32(glibc32Shared).Load() == glibcShared:
		return &glibc32{futex{m.u32(0)}, m.u32(12)}, nil
	case m.u32(8).Load() == 0:
		return &musl{futex: futex{m.u32(0)}, waiters: m.u32(4)}, nil
	}
	return nil, fmt.Errorf("%w: the daemon's semaphores (% x) are neither glibc's nor musl's; %s",
		errors.ErrUnsupported, []byte(m[:12]), useSockets)
}

// futex is a word that processes sleep on.
type futex struct{ word *atomic.Uint32 }

const (
	futexWait = 0
	futexWake = 1
)

// sleep ignores the outcome: EAGAIN, EINTR and a time-out all mean "look again".
func (f futex) sleep(while uint32, limit time.Duration) {
	ts := unix.NsecToTimespec(int64(limit))
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(f.word)), futexWait, uintptr(while), uintptr(unsafe.Pointer(&ts)), 0, 0)
}

func (f futex) Wake() {
	_, _, _ = unix.Syscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(f.word)), futexWake, math.MaxInt32)
}

func atMost(value uint32, limit int) uint32 { return uint32(min(uint64(value), uint64(limit))) }

// glibc64 has the value in the low half of one number, the waiters in the high.
type glibc64 struct {
	futex
	state *atomic.Uint64
}

func (s *glibc64) Post(n int) {
	if s.state.Add(uint64(n))>>32 != 0 {
		s.Wake()
	}
}

func (s *glibc64) Take(limit int) int {
	for {
		v := s.state.Load()
		n := atMost(uint32(v), limit)
		if n == 0 || s.state.CompareAndSwap(v, v-uint64(n)) {
			return int(n)
		}
	}
}

func (s *glibc64) Sleep(limit time.Duration) {
	s.state.Add(1 << 32)
	s.sleep(0, limit)
	s.state.Add(minusOne << 32)
}

// glibc32 has the value above a bit that says whether there are waiters.
type glibc32 struct {
	futex
	waiters *atomic.Uint32
}

func (s *glibc32) Post(n int) {
	if s.word.Add(uint32(n)<<1)&1 != 0 {
		s.Wake()
	}
}

func (s *glibc32) Take(limit int) int {
	for {
		v := s.word.Load()
		n := atMost(v>>1, limit)
		if n == 0 || s.word.CompareAndSwap(v, v-n<<1) {
			return int(n)
		}
	}
}

func (s *glibc32) Sleep(limit time.Duration) {
	s.waiters.Add(1)
	s.word.Or(1)
	s.sleep(1, limit)
	s.word.And(^uint32(1))
	s.waiters.Add(minusOne)
}

// musl has the value in the first word. A sleeper marks that word with -1 up
// to musl 1.2.3, and with its top bit since. A fresh semaphore does not tell
// which, so Sleep marks nothing and polls, which is right for both.
type musl struct {
	futex
	waiters *atomic.Uint32
	pause   time.Duration
}

func muslValue(word uint32) uint32 {
	if word == minusOne {
		return 0
	}
	return word & math.MaxInt32
}

func (s *musl) Post(n int) {
	v := s.word.Load()
	for !s.word.CompareAndSwap(v, muslValue(v)+uint32(n)) {
		v = s.word.Load()
	}
	if v > math.MaxInt32 || s.waiters.Load() != 0 {
		s.Wake()
	}
}

func (s *musl) Take(limit int) int {
	for {
		v := s.word.Load()
		n := atMost(muslValue(v), limit)
		if n == 0 {
			return 0
		}
		if s.word.CompareAndSwap(v, v-n) {
			s.pause = 0
			return int(n)
		}
	}
}

func (s *musl) Sleep(limit time.Duration) {
	s.pause = min(s.pause+s.pause/2+20*time.Microsecond, limit)
	s.sleep(0, s.pause)
}
