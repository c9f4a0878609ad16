package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/cpg/lock/fence"
)

// provideWatchdog has modprobe load softdog if the device is the first watchdog, and there is none.
func provideWatchdog(device string, modprobeFlags ...string) error {
	_, err := os.Stat(device)
	if errors.Is(err, fs.ErrNotExist) && (device == "/dev/watchdog" || device == "/dev/watchdog0") {
		if out, err := exec.Command("/sbin/modprobe", append(modprobeFlags, "softdog")...).CombinedOutput(); err != nil {
			return fmt.Errorf("the watchdog is missing, and softdog cannot be loaded: %w: %s", err, bytes.TrimSpace(out))
		}
	} else if err != nil {
		return fmt.Errorf("the watchdog is missing: %w", err)
	}
	return nil
}

func openWatchdog(device string) (lock.Guard, error) {
	if err := provideWatchdog(device); err != nil {
		return nil, err
	}
	return fence.Watchdog(device)
}
