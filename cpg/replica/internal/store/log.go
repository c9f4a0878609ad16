package store

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/syndtr/goleveldb/leveldb/journal"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
)

// The log is a sequence of records in LevelDB's format, which finds a bad record but
// cannot tell a torn write from damage. So each record begins with a mark: the file's
// random salt, and how many records had been synced when it was written. A bad record
// is damage if any mark counts it as synced. A record that is only a mark follows each
// sync, so that this holds for the last update too.
//
// The file always ends in zeros that were synced before a record came near them. That
// shows a file that was cut short, and spares most syncs a change of the file's size.
const (
	logMagic = "replica log\n"

	saltBytes = 8
	markBytes = saltBytes + 8

	// headOffset is where the first record's content begins, after LevelDB's header.
	headOffset = 7

	trailingZeros        = 64
	minGrowth, maxGrowth = 4 << 10, 1 << 20
)

var zeros [maxGrowth]byte

type logWriter struct {
	file    File
	journal *journal.Writer
	// pending has the bytes that go to offset next.
	pending      bytes.Buffer
	offset, size int64

	salt            [saltBytes]byte
	records, synced uint64
	body            []byte // is reused
}

// newLog writes and syncs a whole log. Its name must not count before that.
func newLog(f File, content format.Update) (*logWriter, error) {
	w := &logWriter{file: f}
	w.journal = journal.NewWriter(&w.pending)
	rand.Read(w.salt[:])
	w.add(content.Head.Append(format.AppendUints([]byte(logMagic), format.Version)))
	// One record for each entry bounds the memory that a long log needs here.
	for i := range content.Entries {
		w.addUpdate(format.Update{Entries: content.Entries[i : i+1]})
		if w.pending.Len() >= maxGrowth {
			if err := w.flush(); err != nil {
				return nil, err
			}
		}
	}
	w.addUpdate(format.Update{State: content.State})
	w.synced = w.records
	w.add(nil)
	if err := w.flush(); err != nil {
		return nil, err
	}
	w.size = w.offset
	return w, w.grow(w.offset + trailingZeros)
}

func (w *logWriter) append(u format.Update) error {
	w.addUpdate(u)
	// There must also be room for the mark that follows the sync, with its headers.
	if need := w.offset + int64(w.pending.Len()) + 3*markBytes + trailingZeros; need > w.size {
		if err := w.grow(need); err != nil {
			return err
		}
	}
	if err := w.flush(); err != nil {
		return err
	}
	if err := w.file.Sync(); err != nil {
		return err
	}
	w.synced = w.records
	w.add(nil)
	return w.flush()
}

func (w *logWriter) addUpdate(u format.Update) {
	w.body = u.Append(w.body[:0])
	w.add(w.body)
}

// add cannot fail, since the journal writes to memory.
func (w *logWriter) add(body []byte) {
	record, _ := w.journal.Next()
	_, _ = record.Write(binary.LittleEndian.AppendUint64(w.salt[:], w.synced))
	_, _ = record.Write(body)
	_ = w.journal.Flush()
	w.records++
}

func (w *logWriter) flush() error {
	n, err := w.file.WriteAt(w.pending.Bytes(), w.offset)
	w.offset += int64(n)
	w.pending.Reset()
	return err
}

// grow adds zeros until the file is well over the size that is needed, and syncs it.
func (w *logWriter) grow(need int64) error {
	for end := need + min(max(need, minGrowth), maxGrowth); w.size < end; {
		n, err := w.file.WriteAt(zeros[:min(end-w.size, maxGrowth)], w.size)
		if err != nil {
			return err
		}
		w.size += int64(n)
	}
	return w.file.Sync()
}

func (d *Dir) readLog() (content format.Update, _ error) {
	f, size, err := d.fs.Open(logName)
	if err != nil {
		return content, err
	}
	defer f.Close()
	data := make([]byte, size)
	if _, err := io.ReadFull(io.NewSectionReader(f, 0, size), data); err != nil {
		return content, err
	}
	records := intactRecords(data)
	if len(records) == 0 || !bytes.HasPrefix(records[0], []byte(logMagic)) {
		return content, d.damaged(logName, "does not begin as a replica's log does")
	}
	head := format.Decoder{Rest: records[0][len(logMagic):]}
	if version := head.Uint(); version != format.Version {
		return content, fmt.Errorf("%s has format %d: %w", d.fs.Path(logName), version, format.ErrVersion)
	}
	switch content.Head = head.Head(); {
	case head.Err != nil:
		return content, d.damaged(logName, "has a malformed head")
	case !bytes.HasSuffix(data, zeros[:trailingZeros]):
		return content, d.damaged(logName, "was cut short")
	case syncedRecords(data) > uint64(len(records)):
		return content, d.damaged(logName, fmt.Sprintf("is unreadable from record %d on, which had been synced", len(records)))
	}
	for i, record := range records[1:] {
		if len(record) > 0 && !replay(&content, record) {
			return content, d.damaged(logName, fmt.Sprintf("has a record %d that does not follow from those before it", i+1))
		}
	}
	if content.State.Commit > content.Head.Snapshot.Index+uint64(len(content.Entries)) {
		return content, d.damaged(logName, "lacks committed entries")
	}
	return content, nil
}

// intactRecords returns the records before the first bad one, without their marks.
func intactRecords(data []byte) (records [][]byte) {
	const strict, checksums = true, true
	for reader := journal.NewReader(bytes.NewReader(data), nil, strict, checksums); ; {
		next, err := reader.Next()
		if err != nil {
			return records
		}
		record, err := io.ReadAll(next)
		if err != nil || len(record) < markBytes {
			return records
		}
		records = append(records, record[markBytes:])
	}
}

// syncedRecords returns the highest count in any mark of a log whose head is intact.
// A torn mark can only count too few, since what is missing from it is zero.
func syncedRecords(data []byte) (count uint64) {
	const blockBytes = 32 << 10
	salt := data[headOffset:][:saltBytes]
	// LevelDB's header at the start of each block can split a mark, which is then skipped.
	for block := range slices.Chunk(data, blockBytes) {
		for {
			_, rest, found := bytes.Cut(block, salt)
			if !found || len(rest) < markBytes-saltBytes {
				break
			}
			count, block = max(count, binary.LittleEndian.Uint64(rest)), rest
		}
	}
	return count
}

// replay adds an update to content, and reports whether it fits.
func replay(content *format.Update, record []byte) bool {
	d := format.Decoder{Rest: record}
	u := d.Update()
	content.State = u.State
	for _, e := range u.Entries {
		kept := e.GetIndex() - (content.Head.Snapshot.Index + 1)
		if kept > uint64(len(content.Entries)) {
			return false
		}
		content.Entries = append(content.Entries[:kept], e)
	}
	return d.Err == nil
}
