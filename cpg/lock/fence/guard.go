package fence

import (
	"fmt"

	"github.com/go-corosync/corosync/cpg/lock"
)

// Process returns a guard that has the kernel kill this process with SIGKILL, even if it is
// stopped. The process's children live on, unless they are made to die with it. It needs no
// privilege. It refuses where the signal would have no effect, as for pid 1 of a container.
// Each Space needs a guard of its own.
//
// The signal does not reach a process in a frozen cgroup of version 1 before that is thawed,
// but the process runs no code of its own afterwards.
func Process() (lock.Guard, error) {
	g, err := newProcessGuard()
	if err != nil {
		return nil, fmt.Errorf("cannot guard this process: %w", err)
	}
	return g, nil
}

// Watchdog returns a guard that has a watchdog device, such as /dev/watchdog, reset the
// machine. The device is open only while locks are held, and nothing else may use it, not
// systemd, corosync or sbd either. Watchdog opens it for a moment, and refuses one that
// is armed, that cannot be disarmed, or that a crash of this process would disarm.
//
// A process that stays frozen for about half of its lease can be reset before its deadline.
func Watchdog(device string) (lock.Guard, error) {
	g, err := newWatchdog(device)
	if err != nil {
		return nil, fmt.Errorf("cannot use the watchdog %s: %w", device, err)
	}
	return g, nil
}
