package testcluster

import (
	"time"

	"golang.org/x/sys/unix"
)

// CPUTime returns what a process has used in all its threads, or 0 if it is gone.
func CPUTime(pid int) time.Duration {
	const schedulerClock = 2 // the id is made as clock_getcpuclockid(3) makes it
	var ts unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|schedulerClock), &ts)
	return time.Duration(ts.Nano())
}
