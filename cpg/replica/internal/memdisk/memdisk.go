// Package memdisk is a directory in memory for tests. A power cut makes it forget some
// of what was not synced, sector by sector and name by name.
package memdisk

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"

	"github.com/go-corosync/corosync/cpg/replica/internal/store"
)

const sectorBytes = 512

// ErrPowerCut is what all changes return once the power is off.
var ErrPowerCut = errors.New("the power is off")

// A Disk is a [store.FS] for one goroutine.
type Disk struct {
	// IgnoreSyncs makes a file's Sync do nothing.
	IgnoreSyncs bool
	// Capacity, if not zero, is how many bytes the files can have together.
	Capacity int

	names, syncedNames map[string]*file
	// changesLeft is how many more changes succeed, or negative for all.
	changesLeft int
}

type file struct {
	disk         *Disk
	data, synced []byte
	// dirty has the ranges of data that differ from synced.
	dirty [][2]int
}

// New returns an empty disk.
func New() *Disk { return &Disk{names: map[string]*file{}, changesLeft: -1} }

// FailAfter makes the power fail after this many writes, syncs and changes of names.
func (d *Disk) FailAfter(changes int) { d.changesLeft = changes }

// PowerCycle keeps each change that was not synced with a probability, and turns the power on.
func (d *Disk) PowerCycle(random *rand.Rand, keep float64) {
	kept := func() bool { return random.Float64() < keep }
	all := slices.AppendSeq(slices.Collect(maps.Keys(d.names)), maps.Keys(d.syncedNames))
	slices.Sort(all)
	names := map[string]*file{}
	for _, name := range slices.Compact(all) {
		f := d.syncedNames[name]
		if kept() {
			f = d.names[name]
		}
		if f != nil {
			names[name] = f.afterPowerCut(kept)
		}
	}
	d.names, d.syncedNames, d.changesLeft = names, maps.Clone(names), -1
}

func (f *file) afterPowerCut(kept func() bool) *file {
	data := bytes.Clone(f.synced)
	if kept() {
		data = append(data, make([]byte, len(f.data)-len(data))...)
	}
	for start := 0; start < len(data); start += sectorBytes {
		if end := min(start+sectorBytes, len(data)); kept() {
			copy(data[start:end], f.data[start:end])
		}
	}
	return &file{disk: f.disk, data: data, synced: bytes.Clone(data)}
}

// Clone returns a copy of the files as they are now, all synced.
func (d *Disk) Clone() *Disk {
	clone := New()
	for name, f := range d.names {
		clone.Set(name, f.data)
	}
	return clone
}

// Bytes returns a copy of a file's content.
func (d *Disk) Bytes(name string) []byte { return bytes.Clone(d.names[name].data) }

// Set replaces a file durably.
func (d *Disk) Set(name string, data []byte) {
	d.names[name] = &file{disk: d, data: bytes.Clone(data), synced: bytes.Clone(data)}
	d.syncedNames = maps.Clone(d.names)
}

// Used returns the size of all files.
func (d *Disk) Used() (size int) {
	for _, f := range d.names {
		size += len(f.data)
	}
	return size
}

// change does something, unless the power is off.
func (d *Disk) change(do func()) error {
	if d.changesLeft == 0 {
		return ErrPowerCut
	}
	if d.changesLeft > 0 {
		d.changesLeft--
	}
	do()
	return nil
}

// Path is that of [store.FS].
func (d *Disk) Path(name string) string { return "/memory/" + name }

// List is that of [store.FS].
func (d *Disk) List() ([]string, error) { return slices.Sorted(maps.Keys(d.names)), nil }

// Create is that of [store.FS].
func (d *Disk) Create(name string) (store.File, error) {
	f := &file{disk: d}
	return f, d.change(func() { d.names[name] = f })
}

// Open is that of [store.FS].
func (d *Disk) Open(name string) (store.File, int64, error) {
	if f := d.names[name]; f != nil {
		return f, int64(len(f.data)), nil
	}
	return nil, 0, fs.ErrNotExist
}

// Rename is that of [store.FS].
func (d *Disk) Rename(from, to string) error {
	return d.change(func() {
		d.names[to] = d.names[from]
		delete(d.names, from)
	})
}

// Remove is that of [store.FS].
func (d *Disk) Remove(name string) error { return d.change(func() { delete(d.names, name) }) }

// Sync is that of [store.FS].
func (d *Disk) Sync() error { return d.change(func() { d.syncedNames = maps.Clone(d.names) }) }

// Close is that of [store.FS].
func (d *Disk) Close() error { return nil }

func (f *file) Close() error { return nil }

func (f *file) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(f.data).ReadAt(p, offset)
}

func (f *file) WriteAt(p []byte, offset int64) (n int, _ error) {
	start, end := int(offset), int(offset)+len(p)
	growth := max(0, end-len(f.data))
	if f.disk.Capacity > 0 && growth > 0 && f.disk.Used()+growth > f.disk.Capacity {
		return 0, syscall.ENOSPC
	}
	err := f.disk.change(func() {
		f.data = append(f.data, make([]byte, growth)...)
		f.dirty = append(f.dirty, [2]int{start, end})
		n = copy(f.data[start:], p)
	})
	return n, err
}

func (f *file) Sync() error {
	return f.disk.change(func() {
		if f.disk.IgnoreSyncs {
			return
		}
		f.synced = append(f.synced, make([]byte, len(f.data)-len(f.synced))...)
		for _, r := range f.dirty {
			copy(f.synced[r[0]:r[1]], f.data[r[0]:])
		}
		f.dirty = nil
	})
}
