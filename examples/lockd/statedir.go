package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

const rootStateDir = "/var/lib/lockd"

// stateDir returns the directory to use. The caller is listening on the socket, so no other
// daemon uses the directory beside that.
func stateDir(chosen, socket string) (string, error) {
	switch beside := socket + ".state"; {
	case chosen != "":
		return chosen, nil
	case os.Geteuid() != 0:
		return beside, nil
	default:
		if err := moveState(beside, rootStateDir); err != nil {
			return "", fmt.Errorf("cannot take over %s, so name a directory with -state-dir: %w", beside, err)
		}
		return rootStateDir, nil
	}
}

// moveState moves the files of each group to another file system. Of two files with one name
// the later stays. After a crash in between, the next call completes the move.
func moveState(from, to string) error {
	// Anybody may have made the directory beside a socket in /tmp.
	if info, err := os.Lstat(from); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	} else if !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return errors.New("it is not a directory of this user")
	}
	files, err := fs.Glob(os.DirFS(from), "*/*")
	for _, name := range files {
		err = errors.Join(err, copyIfLater(filepath.Join(from, name), filepath.Join(to, name)))
	}
	if err != nil {
		return err
	}
	for _, name := range files {
		_, _ = os.Remove(filepath.Join(from, name)), os.Remove(filepath.Join(from, filepath.Dir(name))) // What stays is older than its copy.
	}
	_ = os.Remove(from)
	return nil
}

func copyIfLater(from, to string) error {
	source, err := os.Stat(from)
	if err != nil {
		return err
	}
	if target, err := os.Stat(to); err == nil && !source.ModTime().After(target.ModTime()) {
		return nil
	}
	content, err := os.ReadFile(from)
	dir := filepath.Dir(to)
	if err := errors.Join(err, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	if err := errors.Join(os.WriteFile(to+"~", content, 0o600), syncFile(to+"~")); err != nil {
		return err
	}
	return errors.Join(os.Rename(to+"~", to), syncFile(dir), syncFile(filepath.Dir(dir)), syncFile(filepath.Dir(filepath.Dir(dir))))
}

func syncFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
