// Package store keeps a replica's directory: one log, and snapshot files.
//
// The log is the authority. A snapshot file counts only once the log's head names it,
// and a new head comes with a new log, which replaces the old one by a rename.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"syscall"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
)

const (
	logName        = "log"
	newLogName     = "log.new"
	syncedName     = "synced"
	snapshotPrefix = "snapshot-"
	lostAndFound   = "lost+found"
)

func snapshotName(file uint64) string { return fmt.Sprintf("%s%016x", snapshotPrefix, file) }

// isSnapshot is exact, since such files are removed, and an operator's "snapshot-1.bak" must not be.
var isSnapshot = regexp.MustCompile("^" + snapshotPrefix + "[0-9a-f]{16}$").MatchString

func isForeign(name string) bool {
	return !slices.Contains([]string{logName, newLogName, syncedName, lostAndFound}, name) && !isSnapshot(name)
}

// A Dir is an open directory. One goroutine may call Write and the checks, and another Do, while any
// read and write snapshots.
type Dir struct {
	fs  FS
	log *logWriter
	// synced is what syncedFile says, which is dirty until it is synced itself.
	synced     synced
	syncedFile File
	dirty      bool
	// incoming is the snapshot that is being fetched.
	incoming *snapshotWriter
}

// New returns the Dir in fs, which it closes with itself.
func New(fs FS) *Dir { return &Dir{fs: fs} }

// Path returns the directory's name.
func (d *Dir) Path() string { return d.fs.Path("") }

// Load checks the log and its snapshot, and returns the log's content. That has no Head if
// the directory is empty. If the log is damaged, it is the intact beginning, and has a Head
// only if that can be salvaged. Load changes no file.
func (d *Dir) Load() (content format.Update, err error) {
	names, err := d.fs.List()
	if err == nil {
		d.synced, err = d.readSynced()
	}
	if err != nil {
		return content, err
	}
	used := slices.ContainsFunc(names, isSnapshot) || d.synced != synced{}
	switch {
	case slices.Contains(names, logName):
		content, err = d.readLog()
	case used:
		err = d.damaged(logName, "is missing")
	}
	// Nobody must be told to move away what may be another program's directory.
	if i := slices.IndexFunc(names, isForeign); i >= 0 && content.Head == nil && !used && (err == nil || errors.Is(err, format.ErrDamaged)) {
		return content, fmt.Errorf("%w: it has no replica's log, but %s; give the replica a directory of its own", format.ErrForeign, d.fs.Path(names[i]))
	}
	if content.Head != nil && content.Head.Snapshot.File != 0 {
		if err := d.copySnapshot(io.Discard, content.Head.Snapshot); err != nil {
			return format.Update{}, err
		}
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
func (d *Dir) Write(u format.Update) (err error) {
	if u.Head == nil {
		err = d.log.append(u)
	} else {
		err = d.replaceLog(u)
	}
	if err == nil {
		if d.synced.Records = d.log.records; u.Head != nil || len(u.Entries) > 0 {
			d.synced.Index, _ = u.Last()
		}
		err = d.noteSynced()
	}
	return d.writeError(err)
}

// Check is due about once a second. It notices a log that has gone while nothing is written.
func (d *Dir) Check() error { return cmp.Or(d.CheckLog(), d.writeError(d.flushSynced())) }

// CheckLog makes sure that the log's name still leads to what was written last. Writes to an
// open file succeed after it has been removed or replaced, and are lost when it is closed.
func (d *Dir) CheckLog() error {
	f, size, err := d.fs.Open(logName)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return d.damaged(logName, "was removed while the replica was running")
	} else if err != nil {
		return nil // A lack of descriptors says nothing about the log, and the next check follows soon.
	}
	defer f.Close()
	if !d.log.isIn(f, size) {
		return d.damaged(logName, "was replaced or changed while the replica was running")
	}
	return nil
}

func (d *Dir) replaceLog(content format.Update) error {
	f, err := d.fs.Create(newLogName)
	if err != nil {
		return err
	}
	d.synced.Generation++
	log, err := newLog(f, d.synced.Generation, content)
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
	if d.syncedFile != nil {
		err = errors.Join(err, d.flushSynced(), d.syncedFile.Close())
	}
	if d.incoming != nil {
		d.incoming.discard()
	}
	return errors.Join(err, d.fs.Close())
}

func (d *Dir) damaged(name, how string) error {
	return fmt.Errorf("%w: %s %s; %s; if not, see Restore", format.ErrDamaged, d.fs.Path(name), how, format.StartEmpty)
}

// salvageable is damaged for a log whose beginning is intact.
func (d *Dir) salvageable(content format.Update, how string) error {
	index, _ := content.Last()
	return fmt.Errorf("%w: %s %s, and is intact up to index %d; %s; if not, Salvage keeps the intact part",
		format.ErrDamaged, d.fs.Path(logName), how, index, format.StartEmpty)
}

func (d *Dir) removed() bool {
	_, err := d.fs.List()
	return errors.Is(err, fs.ErrNotExist)
}

func (d *Dir) writeError(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist) && d.removed():
		return d.damaged("", "was removed while the replica was running")
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("the disk of %s is full; make room without touching that directory, and open the replica again: %w", d.Path(), err)
	case errors.Is(err, syscall.EIO):
		return fmt.Errorf("the disk of %s has failed; repair or replace it, and open the replica again: %w", d.Path(), err)
	}
	return err
}
