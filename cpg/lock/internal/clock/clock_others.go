//go:build !linux

package clock

import "time"

// Now only lets programs compile. There is no corosync to join on this system.
func Now() time.Duration { return time.Duration(time.Now().UnixNano()) }
