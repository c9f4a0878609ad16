package lock

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// bootID returns a name that is new after each start of the kernel.
func bootID() (string, error) {
	text, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(text)), err
}

// lockFile keeps other members out of a directory until f is closed.
func lockFile(f *os.File) error {
	err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf("another member of this space is using %s; each needs a directory of its own: %w", f.Name(), os.ErrExist)
	}
	return os.NewSyscallError("flock", err)
}

// unlockFile does not leave that to Close, since a child that is being started has
// a copy of the descriptor for a moment.
func unlockFile(f *os.File) { _ = unix.Flock(int(f.Fd()), unix.LOCK_UN) }
