package clock

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Now returns the time since the machine has booted.
func Now() time.Duration {
	var t unix.Timespec
	// The call cannot block. Unlike unix.ClockGettime, a raw one does not wake the runtime's monitor thread.
	if _, _, errno := unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&t)), 0); errno != 0 {
		panic("cannot read CLOCK_BOOTTIME: " + errno.Error()) // Every kernel that Go runs on has it.
	}
	return time.Duration(t.Nano())
}
