// Package format holds the values that replicas store and exchange, and their bytes.
// docs/replica-format.md describes them.
package format

import (
	"encoding/binary"
	"errors"
	"math"

	"go.etcd.io/raft/v3"
)

// Version is that of all formats: frames, batches, the log and snapshots.
const Version = 1

var (
	// ErrMalformed means that bytes do not have the layout that their place calls for.
	ErrMalformed = errors.New("malformed data")
	// ErrVersion means that bytes are in a format that this release does not know.
	ErrVersion = errors.New("a later release wrote it, so upgrade this program")
)

// Package replica exports and explains these errors.
var (
	ErrDamaged = errors.New("the replica's directory is damaged")
	ErrForeign = errors.New("the directory is not this replica's")
	ErrRemoved = errors.New("the replica was removed from its cluster")
)

// StartEmpty is the cure for a directory that cannot be used any more.
const StartEmpty = "if a majority of the voters is left without it, move the directory away and open the replica again, which then fetches their state"

// AppendUints appends each number as a varint.
func AppendUints(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, n)
	}
	return b
}

// AppendBytes appends the length of data, and data.
func AppendBytes(b, data []byte) []byte { return append(AppendUints(b, uint64(len(data))), data...) }

// AppendList appends the number of items, and each item.
func AppendList[T any](b []byte, items []T, appendItem func([]byte, T) []byte) []byte {
	b = AppendUints(b, uint64(len(items)))
	for _, item := range items {
		b = appendItem(b, item)
	}
	return b
}

func appendUint[T ~uint32 | ~uint64](b []byte, n T) []byte { return AppendUints(b, uint64(n)) }

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// A Decoder reads fields. After the first that is bad, all are zero and Err is set.
type Decoder struct {
	Rest []byte
	Err  error
}

func (d *Decoder) fail() { d.Rest, d.Err = nil, ErrMalformed }

// Uint reads a varint.
func (d *Decoder) Uint() uint64 {
	n, size := binary.Uvarint(d.Rest)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.Rest = d.Rest[size:]
	return n
}

func (d *Decoder) atMost(limit uint64) uint64 {
	n := d.Uint()
	if n > limit {
		d.fail()
		return 0
	}
	return n
}

// IsID reports whether a number can be a replica's id. Raft keeps 0 and the two highest for itself.
func IsID(n uint64) bool { return n != raft.None && !raft.IsLocalMsgTarget(n) }

func (d *Decoder) id() uint64 {
	n := d.Uint()
	if !IsID(n) {
		d.fail()
	}
	return n
}

func (d *Decoder) uint32() uint32 { return uint32(d.atMost(math.MaxUint32)) }
func (d *Decoder) int64() int64   { return int64(d.atMost(math.MaxInt64)) }
func (d *Decoder) bool() bool     { return d.atMost(1) == 1 }

// length reads a count of things that each take a byte or more.
func (d *Decoder) length() int {
	n := d.Uint()
	if n > uint64(len(d.Rest)) {
		d.fail()
		return 0
	}
	return int(n)
}

// Bytes reads what AppendBytes wrote, without copying it.
func (d *Decoder) Bytes() []byte {
	n := d.length()
	data := d.Rest[:n:n]
	d.Rest = d.Rest[n:]
	return data
}

// List reads what AppendList wrote.
func List[T any](d *Decoder, item func(*Decoder) T) []T {
	n := d.length()
	if n == 0 {
		return nil
	}
	items := make([]T, 0, min(n, 4096))
	for len(items) < n && d.Err == nil {
		items = append(items, item(d))
	}
	return items
}
