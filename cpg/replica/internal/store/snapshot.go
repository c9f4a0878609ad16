package store

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
)

const (
	bufferBytes = 64 << 10
	// syncBytes bounds what a snapshot leaves unsynced, since a sync of the log can
	// have to wait for all of that.
	syncBytes = 1 << 20
)

type snapshotWriter struct {
	fs           FS
	id           uint64
	file         File
	size, synced int64
	checksum     uint32
}

func (d *Dir) createSnapshot(id uint64) (*snapshotWriter, error) {
	f, err := d.fs.Create(snapshotName(id))
	if err != nil {
		return nil, err
	}
	return &snapshotWriter{fs: d.fs, id: id, file: f}, nil
}

func (w *snapshotWriter) Write(data []byte) (written int, _ error) {
	for piece := range slices.Chunk(data, syncBytes) {
		n, err := w.file.WriteAt(piece, w.size)
		written, w.size, w.checksum = written+n, w.size+int64(n), format.Checksum(w.checksum, piece[:n])
		if err == nil && w.size-w.synced >= syncBytes {
			err, w.synced = w.file.Sync(), w.size
		}
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// finish makes the file and its name durable.
func (w *snapshotWriter) finish() error {
	return errors.Join(w.file.Sync(), w.file.Close(), w.fs.Sync())
}

// discard gives back the room of an unfinished file. If it fails, Begin does that.
func (w *snapshotWriter) discard() { _, _ = w.file.Close(), w.fs.Remove(snapshotName(w.id)) }

// WriteSnapshot has write fill the file of s, and sets the size and checksum in s.
func (d *Dir) WriteSnapshot(s *format.Snapshot, write func(io.Writer) error) error {
	w, err := d.createSnapshot(s.File)
	if err != nil {
		return d.writeError(err)
	}
	buffered := bufio.NewWriterSize(w, bufferBytes)
	if err = write(buffered); err == nil {
		err = buffered.Flush()
	}
	if err == nil {
		err = w.finish()
	}
	if err != nil {
		w.discard()
	}
	s.Size, s.Checksum = w.size, w.checksum
	return d.writeError(err)
}

// ReadSnapshot passes the file of s to read. Load or the transfer has checked it.
func (d *Dir) ReadSnapshot(s format.Snapshot, read func(*bufio.Reader) error) error {
	f, size, err := d.fs.Open(snapshotName(s.File))
	if err != nil {
		return err
	}
	defer f.Close()
	return read(bufio.NewReaderSize(io.NewSectionReader(f, 0, size), bufferBytes))
}

type checksummer struct{ sum uint32 }

func (c *checksummer) Write(data []byte) (int, error) {
	c.sum = format.Checksum(c.sum, data)
	return len(data), nil
}

// copySnapshot writes the file of s to w, and checks it on the way.
func (d *Dir) copySnapshot(w io.Writer, s format.Snapshot) error {
	var (
		check checksummer
		size  int64
	)
	err := d.ReadSnapshot(s, func(r *bufio.Reader) (err error) {
		size, err = r.WriteTo(io.MultiWriter(&check, w))
		return err
	})
	switch {
	case errors.Is(err, fs.ErrNotExist) && size == 0:
		return d.damaged(snapshotName(s.File), "is missing")
	case err == nil && (size != s.Size || check.sum != s.Checksum):
		return d.damaged(snapshotName(s.File), "does not match its checksum")
	}
	return err
}

// An Action is what an [Op] does to a snapshot file.
type Action int

const (
	// Read fills the chunk's Data. It leaves that nil if the file is unreadable.
	Read Action = iota
	// Write adds the chunk to a file, which the chunk at offset 0 creates.
	Write
	// Finish is Write for the last chunk. It makes the file durable.
	Finish
	// Remove removes the file.
	Remove
)

// An Op is a step of a transfer, or the removal of a snapshot.
type Op struct {
	Action Action
	Chunk  format.Chunk
	// For is the replica that has asked for a Read.
	For uint64
}

// Do carries out an operation.
func (d *Dir) Do(op *Op) error {
	switch op.Action {
	case Read:
		op.Chunk.Data = d.readChunk(op.Chunk)
		return nil
	case Remove:
		if d.incoming != nil && d.incoming.id == op.Chunk.File {
			_ = d.incoming.file.Close()
			d.incoming = nil
		}
		if err := d.fs.Remove(snapshotName(op.Chunk.File)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	default:
		return d.writeError(d.writeChunk(op))
	}
}

func (d *Dir) readChunk(c format.Chunk) []byte {
	f, _, err := d.fs.Open(snapshotName(c.File))
	if err != nil {
		return nil
	}
	defer f.Close()
	data := make([]byte, c.Size)
	if n, _ := f.ReadAt(data, c.Offset); n < len(data) {
		return nil
	}
	return data
}

func (d *Dir) writeChunk(op *Op) (err error) {
	if op.Chunk.Offset == 0 {
		if d.incoming != nil {
			d.incoming.discard()
		}
		if d.incoming, err = d.createSnapshot(op.Chunk.File); err != nil {
			return err
		}
	}
	if _, err := d.incoming.Write(op.Chunk.Data); err != nil || op.Action != Finish {
		return err
	}
	if err := d.incoming.finish(); err != nil {
		return err
	}
	d.incoming = nil
	return nil
}
