// Package store keeps a replica's directory: one log, and snapshot files.
//
// The log is the authority. A snapshot file counts only once the log's head names it,
// and a new head comes with a new log, which replaces the old one by a rename.
package store

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"syscall"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
)

const (
	logName        = "log"
	newLogName     = "log.new"
	snapshotPrefix = "snapshot-"
)

func snapshotName(file uint64) string { return fmt.Sprintf("%s%016x", snapshotPrefix, file) }

// isSnapshot is exact, since such files are removed, and an operator's "snapshot-1.bak" must not be.
var isSnapshot = regexp.MustCompile("^" + snapshotPrefix + "[0-9a-f]{16}$").MatchString

func isForeign(name string) bool {
	return name != logName && name != newLogName && name != "lost+found" && !isSnapshot(name)
}

// A Dir is an open directory. One goroutine may call Write and another Do, while any
// read and write snapshots.
type Dir struct {
	fs  FS
	log *logWriter
	// incoming is the snapshot that is being fetched.
	incoming *snapshotWriter
}

// New returns the Dir in fs, which it closes with itself.
func New(fs FS) *Dir { return &Dir{fs: fs} }

// Path returns the directory's name.
func (d *Dir) Path() string { return d.fs.Path("") }

// Load checks the log and its snapshot, and returns the log's content. That has no
// Head if the directory is empty. Load changes nothing.
func (d *Dir) Load() (format.Update, error) {
	names, err := d.fs.List()
	if err != nil {
		return format.Update{}, err
	}
	var content format.Update
	snapshots := slices.ContainsFunc(names, isSnapshot)
	switch {
	case slices.Contains(names, logName):
		content, err = d.readLog()
	case snapshots:
		err = d.damaged(logName, "is missing")
	}
	// Nobody must be told to move away what may be another program's directory.
	if i := slices.IndexFunc(names, isForeign); i >= 0 && content.Head == nil && !snapshots && (err == nil || errors.Is(err, format.ErrDamaged)) {
		return content, fmt.Errorf("%w: it has no replica's log, but %s; give the replica a directory of its own", format.ErrForeign, d.fs.Path(names[i]))
	}
	if err == nil && content.Head != nil && content.Head.Snapshot.File != 0 {
		err = d.verify(content.Head.Snapshot)
	}
	return content, err
}

// Begin removes the snapshots that a crash has left unfinished or outdated. It then
// makes content the log, which cuts off a torn tail.
func (d *Dir) Begin(content format.Update) error {
	names, err := d.fs.List()
	if err != nil {
		return err
	}
	// After kill -9, a power cut could still bring back an older log, which needs its snapshot.
	if err := d.fs.Sync(); err != nil {
		return d.writeError(err)
	}
	for _, name := range names {
		if isSnapshot(name) && name != snapshotName(content.Head.Snapshot.File) {
			if err := d.fs.Remove(name); err != nil {
				return err
			}
		}
	}
	return d.Write(content)
}

// Write returns when the update is durable. After an error, nothing more may be written.
func (d *Dir) Write(u format.Update) error {
	if u.Head == nil {
		return d.writeError(d.log.append(u))
	}
	return d.writeError(d.replaceLog(u))
}

func (d *Dir) replaceLog(content format.Update) error {
	f, err := d.fs.Create(newLogName)
	if err != nil {
		return err
	}
	log, err := newLog(f, content)
	if err == nil {
		err = d.fs.Rename(newLogName, logName)
	}
	if err != nil {
		_, _ = f.Close(), d.fs.Remove(newLogName)
		return err
	}
	if d.log != nil {
		_ = d.log.file.Close() // All of it was synced, and it has no name any more.
	}
	d.log = log
	return d.fs.Sync()
}

// Close closes the files, and unlocks the directory.
func (d *Dir) Close() error {
	var err error
	if d.log != nil {
		err = d.log.file.Close()
	}
	if d.incoming != nil {
		d.incoming.discard()
	}
	return errors.Join(err, d.fs.Close())
}

func (d *Dir) damaged(name, how string) error {
	return fmt.Errorf("%w: %s %s; %s", format.ErrDamaged, d.fs.Path(name), how, format.StartEmpty)
}

func (d *Dir) writeError(err error) error {
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("the disk of %s is full; make room without touching that directory, and open the replica again: %w", d.Path(), err)
	case errors.Is(err, syscall.EIO):
		return fmt.Errorf("the disk of %s has failed; repair or replace it, and open the replica again: %w", d.Path(), err)
	}
	return err
}
