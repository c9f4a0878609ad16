package store

import (
	"errors"
	"io"
	"os"

	"github.com/go-corosync/corosync/internal/statedir"
)

// An FS is one directory. Tests have one that forgets what was not synced.
type FS interface {
	// Path returns a file's name for error messages, or the directory's for "".
	Path(name string) string
	List() ([]string, error)
	// Create returns an empty file for writing.
	Create(name string) (File, error)
	// Open returns a file for reading, and its size.
	Open(name string) (File, int64, error)
	Rename(from, to string) error
	Remove(name string) error
	// Sync makes the directory's names durable.
	Sync() error
	Close() error
}

// A File is an open file of an [FS].
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	// Sync makes the content and the size durable.
	Sync() error
}

// osFS is a directory on disk, which it keeps locked.
type osFS struct{ *statedir.Dir }

// Lock opens a directory, and keeps other replicas out of it until Close.
func Lock(path string) (FS, error) {
	dir, err := statedir.Lock(path, "replica")
	return osFS{dir}, err
}

func (o osFS) Create(name string) (File, error) {
	f, err := os.OpenFile(o.Path(name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	return osFile{f}, err
}

func (o osFS) Open(name string) (File, int64, error) {
	f, err := os.Open(o.Path(name))
	if err != nil {
		return nil, 0, err
	}
	// After a Stat, Linux gives the next write a new time, which makes its sync much slower.
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return osFile{f}, size, nil
}

type osFile struct{ *os.File }
