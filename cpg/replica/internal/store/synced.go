package store

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
)

// synced is what a small file beside the log says of it: how far it has been synced. That
// tells damage at the log's end from a torn write, whatever the damage has hit.
//
// The file is written after each sync of the log, so it never claims too much. It is synced
// itself only by Check and Close, since a second sync would double a command's latency.
type synced struct {
	// Generation counts the directory's logs.
	Generation uint64
	// Records is how many the log has, and Index is that of its last entry.
	Records, Index uint64
}

func (s synced) bytes() []byte {
	b := binary.LittleEndian.AppendUint64(nil, format.LogVersion)
	for _, n := range []uint64{s.Generation, s.Records, s.Index} {
		b = binary.LittleEndian.AppendUint64(b, n)
	}
	return binary.LittleEndian.AppendUint32(b, format.Checksum(0, b))
}

// readSynced returns zero if the file claims nothing. It is missing in the first format,
// and can be empty after a power cut.
func (d *Dir) readSynced() (synced, error) {
	data, err := d.readFile(syncedName)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(data) < len(synced{}.bytes()) {
		return synced{}, nil
	} else if err != nil {
		return synced{}, err
	}
	field := func(i int) uint64 { return binary.LittleEndian.Uint64(data[8*i:]) }
	if s := (synced{field(1), field(2), field(3)}); slices.Equal(s.bytes(), data) {
		return s, nil
	}
	return synced{}, nil
}

func (d *Dir) readFile(name string) ([]byte, error) {
	f, size, err := d.fs.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, size)
	_, err = io.ReadFull(io.NewSectionReader(f, 0, size), data)
	return data, err
}

// noteSynced follows each sync of the log.
func (d *Dir) noteSynced() error {
	if d.syncedFile == nil {
		f, err := d.fs.Create(syncedName)
		if err != nil {
			return err
		}
		d.syncedFile = f
		if err := d.fs.Sync(); err != nil {
			return err
		}
	}
	d.dirty = true
	_, err := d.syncedFile.WriteAt(d.synced.bytes(), 0)
	return err
}

func (d *Dir) flushSynced() error {
	if !d.dirty {
		return nil
	}
	d.dirty = false
	return d.syncedFile.Sync()
}
