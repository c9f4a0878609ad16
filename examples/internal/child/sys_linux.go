package child

import (
	"syscall"
	"time"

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
