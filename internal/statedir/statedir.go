// Package statedir has what every directory of stored state needs: it outlasts a power
// cut, it has one user at a time, and a file in it can be replaced all at once.
package statedir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
)

// newFile is the name under which [Dir.Replace] writes.
const newFile = "new"

// fsync is replaced in a test, since only a power cut shows its effect.
var fsync = (*os.File).Sync

// Make makes a directory and its parents, so that they outlast a power cut.
func Make(path string) error {
	path = filepath.Clean(path)
	parent := filepath.Dir(path)
	switch info, err := os.Stat(path); {
	case err == nil && !info.IsDir():
		return &fs.PathError{Op: "mkdir", Path: path, Err: syscall.ENOTDIR}
	case err == nil:
		// Its maker may have died before the sync. But the parent need not be ours to read.
		_ = syncDir(parent)
		return nil
	case !errors.Is(err, fs.ErrNotExist), path == parent:
		return err
	}
	if err := Make(parent); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(parent)
}

func syncDir(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(fsync(f), f.Close())
}

// A Dir is a directory that is locked until Close.
type Dir struct {
	file *os.File
	user string
}

// Name returns the name of a directory for any text. Different texts get different names.
func Name(text string) string {
	return fmt.Sprintf("%.64s-%.12x", url.PathEscape(text), sha256.Sum256([]byte(text)))
}

// Open is [Make] and then [Lock].
func Open(path, user string) (*Dir, error) {
	if err := Make(path); err != nil {
		return nil, err
	}
	return Lock(path, user)
}

// Lock opens a directory that exists, and keeps others out of it. If it is in use, the
// error wraps [fs.ErrExist]. Its text calls the other one by the noun user, such as "replica".
func Lock(path, user string) (*Dir, error) {
	path, err := filepath.Abs(path) // The program may change its working directory.
	if err != nil {
		return nil, err
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	locked, err := tryLock(f)
	if locked {
		return &Dir{f, user}, nil
	}
	if err == nil {
		err = fmt.Errorf("another %s is using %s; stop it, or give each a directory of its own: %w", user, path, fs.ErrExist)
	}
	_ = f.Close() // Nothing was written.
	return nil, err
}

// Path returns a file's absolute path, or the directory's for "".
func (d *Dir) Path(name string) string { return filepath.Join(d.file.Name(), name) }

// Reopen opens the path again if it no longer leads to the directory that is locked, and reports whether it has.
func (d *Dir) Reopen() (bool, error) {
	locked, err := d.file.Stat()
	if found, _ := os.Stat(d.Path("")); err != nil || found != nil && os.SameFile(locked, found) {
		return false, nil
	}
	again, err := Open(d.Path(""), d.user)
	if err != nil {
		return false, err
	}
	_, *d = d.Close(), *again // The old one is gone.
	return true, nil
}

// List returns the names of the files, sorted.
func (d *Dir) List() (names []string, _ error) {
	entries, err := os.ReadDir(d.Path(""))
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names, err
}

// Rename renames a file. That is durable after [Dir.Sync].
func (d *Dir) Rename(from, to string) error { return os.Rename(d.Path(from), d.Path(to)) }

// Remove removes a file. That is durable after [Dir.Sync].
func (d *Dir) Remove(name string) error { return os.Remove(d.Path(name)) }

// Sync makes the directory's names durable.
func (d *Dir) Sync() error { return fsync(d.file) }

// Replace gives a file new content, all at once. With sync, a power cut leaves the old
// or the new content, and the new one after Replace has returned. Without it, that holds
// only for a crash of the process. Calls must not overlap.
func (d *Dir) Replace(name string, content []byte, sync bool) error {
	f, err := os.OpenFile(d.Path(newFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = f.Write(content); err == nil && sync {
		err = fsync(f)
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err := d.Rename(newFile, name); err != nil || !sync {
		return err
	}
	return d.Sync()
}

// Close unlocks the directory. Closing the descriptor would not be enough, since a
// child that is being started has a copy of it for a moment.
func (d *Dir) Close() error { return errors.Join(unlock(d.file), d.file.Close()) }
