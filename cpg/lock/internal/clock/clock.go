// Package clock reads the clock that leases run on. Unlike the one behind package time, it
// goes on while the machine is suspended.
package clock

import "time"

// Time converts a reading. A pause of the process in between makes the result earlier.
func Time(moment time.Duration) time.Time {
	t := time.Now()
	return t.Add(moment - Now())
}

// Moment is the reverse of Time, and errs on the same side.
func Moment(t time.Time) time.Duration {
	now := Now()
	return now + time.Until(t)
}
