package store

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

func lock(dir *os.File) error {
	err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return fmt.Errorf("another replica is using %s; stop it, or give each a directory of its own: %w", dir.Name(), os.ErrExist)
	}
	return os.NewSyscallError("flock", err)
}

// unlock does not leave that to Close, since a child that is being started has a
// copy of the descriptor for a moment.
func unlock(dir *os.File) error {
	return os.NewSyscallError("flock", unix.Flock(int(dir.Fd()), unix.LOCK_UN))
}

// Sync leaves out the file's times, which would cost a commit of the file system's journal.
func (f osFile) Sync() error {
	if err := unix.Fdatasync(int(f.Fd())); err != nil {
		return &os.PathError{Op: "sync", Path: f.Name(), Err: err}
	}
	return nil
}
