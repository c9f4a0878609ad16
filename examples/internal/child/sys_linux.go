package child

import (
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func becomeSubreaper() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// BootTime reads CLOCK_BOOTTIME, which all processes share, and which counts a suspend.
func BootTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &t) // Every kernel that Go runs on has it.
	return time.Duration(t.Nano())
}

// dieWithParent ties a process to the thread that starts it, which during init is the
// main thread.
func dieWithParent(attr *syscall.SysProcAttr) *syscall.SysProcAttr {
	attr.Pdeathsig = syscall.SIGKILL
	return attr
}

const sharedTimeSize = 8

// NewSharedTime returns a time that is zero.
func NewSharedTime() (*SharedTime, error) {
	fd, err := unix.MemfdCreate("time", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "time")
	if err := file.Truncate(sharedTimeSize); err != nil {
		_ = file.Close()
		return nil, err
	}
	return OpenSharedTime(file)
}

// OpenSharedTime maps a [SharedTime.File] for the rest of this process's life.
func OpenSharedTime(file *os.File) (*SharedTime, error) {
	page, err := unix.Mmap(int(file.Fd()), 0, sharedTimeSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return &SharedTime{file, (*atomic.Int64)(unsafe.Pointer(&page[0]))}, nil
}

// NewAlarm returns an alarm that rings once in each period.
func NewAlarm(period time.Duration) (*Alarm, error) {
	a := &Alarm{C: make(chan os.Signal, 1), period: period}
	signal.Notify(a.C, syscall.SIGCONT)
	event := struct { // a struct sigevent, in which zero means SIGEV_SIGNAL
		_      uintptr
		signal int32
		_      [64]byte
	}{signal: int32(syscall.SIGCONT)}
	if _, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&a.id))); errno != 0 {
		return nil, fmt.Errorf("creating a timer: %w", errno)
	}
	a.Set(BootTime() + period)
	return a, nil
}

// Set silences the alarm until a time of [BootTime], from which on it rings once in each period.
func (a *Alarm) Set(at time.Duration) {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(at)), Interval: unix.NsecToTimespec(int64(a.period))}
	// It fails only for a time that is negative.
	_, _, _ = unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(a.id), unix.TIMER_ABSTIME, uintptr(unsafe.Pointer(&spec)), 0, 0, 0)
}
