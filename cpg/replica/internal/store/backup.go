package store

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/syndtr/goleveldb/leveldb/journal"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

// A backup is backupMagic and then records in LevelDB's format, which have checksums:
// the head with the number of entries, each entry, and the snapshot's file.
const backupMagic = "replica backup\n"

// Backup writes the content of a log, and its snapshot. Any goroutine may call it.
func (d *Dir) Backup(w io.Writer, content format.Update) error {
	if _, err := io.WriteString(w, backupMagic); err != nil {
		return err
	}
	records := journal.NewWriter(w)
	add := func(body []byte) error {
		record, err := records.Next()
		if err == nil {
			_, err = record.Write(body)
		}
		return err
	}
	err := add(content.Head.Append(varint.AppendUints(nil, format.BackupVersion, uint64(len(content.Entries)))))
	for i := 0; i < len(content.Entries) && err == nil; i++ {
		err = add(format.Update{Entries: content.Entries[i : i+1]}.Append(nil))
	}
	if err == nil && content.Head.Snapshot.File != 0 {
		var file io.Writer
		if file, err = records.Next(); err == nil {
			err = d.copySnapshot(file, content.Head.Snapshot)
		}
	}
	if err != nil {
		return err
	}
	return records.Close()
}

// Restore fills an empty directory from a backup, as the only voter of a new cluster. After
// an error the directory is empty again.
func (d *Dir) Restore(r io.Reader, cluster uint64) error {
	names, err := d.fs.List()
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(names, func(name string) bool { return name != lostAndFound }); i >= 0 {
		return fmt.Errorf("a backup needs an empty directory, so move away the one that has %s: %w", d.fs.Path(names[i]), fs.ErrExist)
	}
	content, err := d.readBackup(r)
	if err == nil {
		content.Head.Node = 0
		err = d.recover(content, cluster)
	}
	if err != nil && content.Head != nil {
		for _, name := range []string{syncedName, logName, snapshotName(content.Head.Snapshot.File)} {
			_ = d.fs.Remove(name) // Most of them were never made.
		}
	}
	return err
}

// A backupReader keeps the error of its source, which the journal would take for damage.
type backupReader struct {
	source io.Reader
	err    error
}

func (b *backupReader) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		b.err = err
	}
	return n, err
}

// explain turns the error of reading a record into one for the user.
func (b *backupReader) explain(err error) error {
	switch {
	case b.err != nil:
		return fmt.Errorf("read the backup: %w", b.err)
	case errors.Is(err, format.ErrVersion):
		return fmt.Errorf("the backup: %w", err)
	}
	return fmt.Errorf("%w: the backup was cut short or changed; copy it again as binary data, or use another", format.ErrDamaged)
}

// readBackup returns the content of a backup's log, and stores its snapshot.
func (d *Dir) readBackup(r io.Reader) (content format.Update, _ error) {
	source := &backupReader{source: r}
	buffered := bufio.NewReader(source)
	if magic, _ := buffered.Peek(len(backupMagic)); string(magic) != backupMagic {
		if source.err != nil || len(magic) > 0 && bytes.HasPrefix([]byte(backupMagic), bytes.TrimSpace(magic)) {
			return content, source.explain(nil)
		}
		return content, fmt.Errorf("%w: this is no backup, or a compressed one: its first %d bytes are %q", ipc.ErrInvalid, len(magic), magic)
	}
	_, _ = buffered.Discard(len(backupMagic)) // They have been read.
	records := newJournalReader(buffered)
	record, err := nextRecord(records)
	if err != nil {
		return content, source.explain(err)
	}
	first := &varint.Decoder{Rest: record}
	_, count, head := format.ReadVersion(first, format.BackupVersion), first.Uint(), format.ReadHead(first)
	if first.Err != nil {
		return content, source.explain(first.Err)
	}
	for content.Head = head; uint64(len(content.Entries)) < count; {
		if record, err = nextRecord(records); err != nil || !replay(&content, record) {
			return content, source.explain(err)
		}
	}
	if s := head.Snapshot; s.File != 0 {
		if err := d.WriteSnapshot(&s, func(w io.Writer) error { copyRecord(w, records); return nil }); err != nil {
			return content, err
		}
		if s.Size != head.Snapshot.Size || s.Checksum != head.Snapshot.Checksum {
			return content, source.explain(nil)
		}
	}
	if _, err := records.Next(); source.err != nil {
		return content, source.explain(err)
	} else if !errors.Is(err, io.EOF) {
		return content, fmt.Errorf("%w: more data follows the backup, as when two were written to one file; give each a file of its own", format.ErrDamaged)
	}
	return content, nil
}

// copyRecord reports nothing itself. A failed read leaves the copy short, and a failed write
// fails again when it is flushed.
func copyRecord(w io.Writer, records *journal.Reader) {
	if record, err := records.Next(); err == nil {
		_, _ = io.Copy(w, record)
	}
}
