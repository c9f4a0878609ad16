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
	"sync"
	"syscall"

	"github.com/go-corosync/corosync/cpg/replica/internal/store"
)

const sectorBytes = 512

// ErrPowerCut is what all changes return once the power is off.
var ErrPowerCut = errors.New("the power is off")

// A Disk is a [store.FS]. Set its fields before it is shared.
type Disk struct {
	// IgnoreSyncs makes a file's Sync do nothing.
	IgnoreSyncs bool
	// Capacity, if not zero, is how many bytes the files can have together.
	Capacity int

	mu                 sync.Mutex
	names, syncedNames map[string]*file
	// changesLeft is how many more changes succeed, or negative for all. The next gives failure.
	changesLeft int
	failure     error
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
func (d *Disk) FailAfter(changes int) {
	defer d.lock()()
	d.changesLeft, d.failure = changes, ErrPowerCut
}

// FailOnceAfter makes one change fail with EIO. If that is a sync, what it was to store can
// still be read, but no later sync stores it. Linux does the same.
func (d *Disk) FailOnceAfter(changes int) {
	defer d.lock()()
	d.changesLeft, d.failure = changes, syscall.EIO
}

// Failing reports whether a failure is still to come.
func (d *Disk) Failing() bool {
	defer d.lock()()
	return d.changesLeft >= 0
}

func (d *Disk) lock() (unlock func()) {
	d.mu.Lock()
	return d.mu.Unlock
}

// PowerCycle keeps each change that was not synced with a probability, and turns the power on.
func (d *Disk) PowerCycle(random *rand.Rand, keep float64) {
	after := d.AfterPowerCut(random, keep)
	defer d.lock()()
	for _, f := range after.names {
		f.disk = d
	}
	d.names, d.syncedNames, d.changesLeft = after.names, after.syncedNames, -1
}

// AfterPowerCut returns a copy of the disk as PowerCycle would leave it.
func (d *Disk) AfterPowerCut(random *rand.Rand, keep float64) *Disk {
	defer d.lock()()
	kept := func() bool { return random.Float64() < keep }
	all := slices.AppendSeq(slices.Collect(maps.Keys(d.names)), maps.Keys(d.syncedNames))
	slices.Sort(all)
	after := New()
	for _, name := range slices.Compact(all) {
		f := d.syncedNames[name]
		if kept() {
			f = d.names[name]
		}
		if f != nil {
			after.Set(name, f.afterPowerCut(kept))
		}
	}
	return after
}

func (f *file) afterPowerCut(kept func() bool) []byte {
	data := bytes.Clone(f.synced)
	if kept() {
		data = append(data, make([]byte, len(f.data)-len(data))...)
	}
	for start := 0; start < len(data); start += sectorBytes {
		if end := min(start+sectorBytes, len(data)); kept() {
			copy(data[start:end], f.data[start:end])
		}
	}
	return data
}

// Clone returns a copy of the files as they are now, all synced.
func (d *Disk) Clone() *Disk {
	defer d.lock()()
	clone := New()
	for name, f := range d.names {
		clone.Set(name, f.data)
	}
	return clone
}

// Synced returns what is certain to be left after a power cut. It is for reading at once.
func (d *Disk) Synced() *Disk {
	defer d.lock()()
	view := New()
	for name, f := range d.syncedNames {
		view.names[name] = &file{disk: view, data: f.synced}
	}
	return view
}

// Bytes returns a copy of a file's content.
func (d *Disk) Bytes(name string) []byte {
	defer d.lock()()
	return bytes.Clone(d.names[name].data)
}

// Set replaces a file durably.
func (d *Disk) Set(name string, data []byte) {
	defer d.lock()()
	d.names[name] = &file{disk: d, data: bytes.Clone(data), synced: bytes.Clone(data)}
	d.syncedNames = maps.Clone(d.names)
}

func (d *Disk) used() (size int) {
	for _, f := range d.names {
		size += len(f.data)
	}
	return size
}

// change does something, unless it is to fail.
func (d *Disk) change(do func()) error {
	if d.changesLeft == 0 {
		if !errors.Is(d.failure, ErrPowerCut) {
			d.changesLeft = -1
		}
		return d.failure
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
func (d *Disk) List() ([]string, error) {
	defer d.lock()()
	return slices.Sorted(maps.Keys(d.names)), nil
}

// Create is that of [store.FS].
func (d *Disk) Create(name string) (store.File, error) {
	defer d.lock()()
	f := &file{disk: d}
	return f, d.change(func() { d.names[name] = f })
}

// Open is that of [store.FS].
func (d *Disk) Open(name string) (store.File, int64, error) {
	defer d.lock()()
	if f := d.names[name]; f != nil {
		return f, int64(len(f.data)), nil
	}
	return nil, 0, fs.ErrNotExist
}

// Rename is that of [store.FS].
func (d *Disk) Rename(from, to string) error {
	defer d.lock()()
	return d.change(func() {
		d.names[to] = d.names[from]
		delete(d.names, from)
	})
}

// Remove is that of [store.FS].
func (d *Disk) Remove(name string) error {
	defer d.lock()()
	return d.change(func() { delete(d.names, name) })
}

// Sync is that of [store.FS].
func (d *Disk) Sync() error {
	defer d.lock()()
	return d.change(func() { d.syncedNames = maps.Clone(d.names) })
}

// Close is that of [store.FS].
func (d *Disk) Close() error { return nil }

func (f *file) Close() error { return nil }

func (f *file) ReadAt(p []byte, offset int64) (int, error) {
	defer f.disk.lock()()
	return bytes.NewReader(f.data).ReadAt(p, offset)
}

func (f *file) WriteAt(p []byte, offset int64) (n int, _ error) {
	defer f.disk.lock()()
	start, end := int(offset), int(offset)+len(p)
	growth := max(0, end-len(f.data))
	if f.disk.Capacity > 0 && growth > 0 && f.disk.used()+growth > f.disk.Capacity {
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
	defer f.disk.lock()()
	defer func() { f.dirty = nil }()
	return f.disk.change(func() {
		if f.disk.IgnoreSyncs {
			return
		}
		f.synced = append(f.synced, make([]byte, len(f.data)-len(f.synced))...)
		for _, r := range f.dirty {
			copy(f.synced[r[0]:r[1]], f.data[r[0]:])
		}
	})
}
