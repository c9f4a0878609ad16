package store

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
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
type osFS struct{ dir *os.File }

// Lock opens a directory, and keeps other replicas out of it until Close.
func Lock(path string) (FS, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := lock(dir); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return osFS{dir}, nil
}

// MakeDir makes a directory and its parents, so that they outlast a power cut.
func MakeDir(path string) error {
	path = filepath.Clean(path)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || path == filepath.Dir(path) {
		return err
	}
	if err := MakeDir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

func (o osFS) Path(name string) string      { return filepath.Join(o.dir.Name(), name) }
func (o osFS) Rename(from, to string) error { return os.Rename(o.Path(from), o.Path(to)) }
func (o osFS) Remove(name string) error     { return os.Remove(o.Path(name)) }
func (o osFS) Sync() error                  { return o.dir.Sync() }
func (o osFS) Close() error                 { return errors.Join(unlock(o.dir), o.dir.Close()) }

func (o osFS) List() (names []string, _ error) {
	entries, err := os.ReadDir(o.dir.Name())
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names, err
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
	info, err := f.Stat()
	if err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return osFile{f}, info.Size(), nil
}

type osFile struct{ *os.File }
