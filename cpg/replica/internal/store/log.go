package store

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/syndtr/goleveldb/leveldb/journal"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/internal/varint"
)

// The log is a sequence of records in LevelDB's format, which finds a bad record but
// cannot tell a torn write from damage. So each record begins with a mark: the file's
// random salt, and how many records had been synced when it was written. A bad record
// is damage if any mark counts it as synced, or if the file "synced" does.
//
// The file always ends in zeros that were synced before a record came near them. That
// spares most syncs a change of the file's size.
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
	// last is the beginning of what was written last, at lastOffset. It has a checksum.
	last       []byte
	lastOffset int64

	salt            [saltBytes]byte
	records, synced uint64
	body            []byte // is reused
}

// newLog writes and syncs a whole log. Its name must not count before that.
func newLog(f File, generation uint64, content format.Update) (*logWriter, error) {
	w := &logWriter{file: f}
	w.journal = journal.NewWriter(&w.pending)
	rand.Read(w.salt[:])
	records := uint64(len(content.Entries)) + 2
	w.add(varint.AppendUints(content.Head.Append(varint.AppendUints([]byte(logMagic), format.LogVersion)), generation, records))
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
	if err := w.flush(); err != nil {
		return nil, err
	}
	w.size = w.offset
	return w, w.grow(w.offset + trailingZeros)
}

func (w *logWriter) append(u format.Update) error {
	w.synced = w.records
	w.addUpdate(u)
	if need := w.offset + int64(w.pending.Len()) + trailingZeros; need > w.size {
		if err := w.grow(need); err != nil {
			return err
		}
	}
	if err := w.flush(); err != nil {
		return err
	}
	return w.file.Sync()
}

// isIn reports whether a file is the one that w writes.
func (w *logWriter) isIn(f File, size int64) bool {
	found := make([]byte, len(w.last))
	n, _ := f.ReadAt(found, w.lastOffset)
	return size == w.size && bytes.Equal(found[:n], w.last)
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
	data := w.pending.Bytes()
	w.last, w.lastOffset = append(w.last[:0], data[:min(len(data), headOffset+markBytes)]...), w.offset
	n, err := w.file.WriteAt(data, w.offset)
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
	data, err := d.readFile(logName)
	if err != nil {
		return content, err
	}
	records := intactRecords(data)
	if len(records) == 0 || !bytes.HasPrefix(records[0], []byte(logMagic)) {
		return content, d.damaged(logName, "does not begin as a replica's log does")
	}
	first := &varint.Decoder{Rest: records[0][len(logMagic):]}
	if format.ReadVersion(first, format.LogVersion) == 1 {
		first.Rest = append(first.Rest, 0, 0, 0, 0, 0, 0) // It lacks two digests, the checkpoints, Refused, and the two numbers below.
	}
	head, generation, count := format.ReadHead(first), first.Uint(), first.Uint()
	if errors.Is(first.Err, format.ErrVersion) {
		return content, fmt.Errorf("%s: %w", d.fs.Path(logName), first.Err)
	} else if first.Err != nil {
		return content, d.damaged(logName, "has a malformed head")
	}
	content.Head = head
	if generation > d.synced.Generation { // A crash has come between the new log and the note of it.
		d.synced = synced{Generation: generation}
	}
	for _, record := range records[1:] {
		if len(record) > 0 && !replay(&content, record) {
			return content, d.salvageable(content, "has a record that does not follow from those before it")
		}
	}
	switch last, _ := content.Last(); {
	case generation < d.synced.Generation:
		return content, d.salvageable(content, "is an old copy")
	case max(count, d.synced.Records, syncedRecords(data)) > uint64(len(records)):
		return content, d.salvageable(content, "has lost writes that had been synced")
	case !bytes.HasSuffix(data, zeros[:trailingZeros]):
		return content, d.salvageable(content, "was cut short")
	case content.State.Commit > last:
		return content, d.salvageable(content, "lacks committed entries")
	}
	return content, nil
}

func newJournalReader(r io.Reader) *journal.Reader {
	const strict, checksums = true, true
	return journal.NewReader(r, nil, strict, checksums)
}

func nextRecord(records *journal.Reader) ([]byte, error) {
	next, err := records.Next()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(next)
}

// intactRecords returns the records before the first bad one, without their marks.
func intactRecords(data []byte) (records [][]byte) {
	for reader := newJournalReader(bytes.NewReader(data)); ; {
		record, err := nextRecord(reader)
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
	d := &varint.Decoder{Rest: record}
	u := format.ReadUpdate(d)
	if d.Err != nil {
		return false
	}
	content.State = u.State
	for _, e := range u.Entries {
		kept := e.GetIndex() - (content.Head.Snapshot.Index + 1)
		if kept > uint64(len(content.Entries)) {
			return false
		}
		content.Entries = append(content.Entries[:kept], e)
	}
	return true
}
