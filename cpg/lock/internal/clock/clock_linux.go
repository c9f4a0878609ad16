package clock

import (
	"time"

	"golang.org/x/sys/unix"
)

// Now returns the time since the machine has booted.
func Now() time.Duration {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &t); err != nil {
		panic("cannot read CLOCK_BOOTTIME: " + err.Error()) // Every kernel that Go runs on has it.
	}
	return time.Duration(t.Nano())
}
