package store

import (
	"os"

	"golang.org/x/sys/unix"
)

// Sync leaves out the file's times, which would cost a commit of the file system's journal.
func (f osFile) Sync() error {
	if err := unix.Fdatasync(int(f.Fd())); err != nil {
		return &os.PathError{Op: "sync", Path: f.Name(), Err: err}
	}
	return nil
}
