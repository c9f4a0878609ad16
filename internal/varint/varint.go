// Package varint writes and reads the fields of our own formats: unsigned varints,
// and byte strings and lists that begin with their length.
package varint

import (
	"encoding/binary"
	"errors"
	"math"
)

// ErrMalformed means that bytes do not have the layout that their place calls for.
var ErrMalformed = errors.New("malformed data")

// AppendUints appends each number as a varint.
func AppendUints(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, n)
	}
	return b
}

// AppendUint appends one number. It suits [AppendList].
func AppendUint[T ~uint32 | ~uint64](b []byte, n T) []byte {
	return binary.AppendUvarint(b, uint64(n))
}

// AppendBytes appends the length of data, and data.
func AppendBytes[T ~[]byte | ~string](b []byte, data T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(data))), data...)
}

// AppendList appends the number of items, and each item.
func AppendList[T any](b []byte, items []T, appendItem func([]byte, T) []byte) []byte {
	b = AppendUints(b, uint64(len(items)))
	for _, item := range items {
		b = appendItem(b, item)
	}
	return b
}

// Bit returns the number that [Decoder.Bool] reads.
func Bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// A Decoder reads fields. After the first that is bad, all are zero and Err is set,
// so one check at the end is enough.
type Decoder struct {
	Rest []byte
	Err  error
}

// Fail ends the reading. Err keeps the first cause.
func (d *Decoder) Fail(cause error) {
	if d.Rest = nil; d.Err == nil {
		d.Err = cause
	}
}

// Uint reads a varint.
func (d *Decoder) Uint() uint64 {
	n, size := binary.Uvarint(d.Rest)
	if size <= 0 {
		d.Fail(ErrMalformed)
		return 0
	}
	d.Rest = d.Rest[size:]
	return n
}

// AtMost reads a varint, and fails if it is above limit.
func (d *Decoder) AtMost(limit uint64) uint64 {
	n := d.Uint()
	if n > limit {
		d.Fail(ErrMalformed)
		return 0
	}
	return n
}

// Uint32 reads a varint that must fit 32 bits.
func (d *Decoder) Uint32() uint32 { return uint32(d.AtMost(math.MaxUint32)) }

// Int64 reads a varint that must fit 63 bits.
func (d *Decoder) Int64() int64 { return int64(d.AtMost(math.MaxInt64)) }

// Bool reads a varint that must be 0 or 1.
func (d *Decoder) Bool() bool { return d.AtMost(1) == 1 }

// Count reads the number of things that follow, of which each takes at least size
// bytes. So a false count cannot make the caller allocate much.
func (d *Decoder) Count(size int) int {
	n := d.Uint()
	if n > uint64(len(d.Rest)/size) {
		d.Fail(ErrMalformed)
		return 0
	}
	return int(n)
}

// Bytes reads what [AppendBytes] wrote, without copying it.
func (d *Decoder) Bytes() []byte {
	// This runs for each message of a view, so it saves the calls of Count and Uint.
	n, size := binary.Uvarint(d.Rest)
	if size <= 0 || n > uint64(len(d.Rest)-size) {
		d.Fail(ErrMalformed)
		return nil
	}
	end := size + int(n)
	data := d.Rest[size:end:end]
	d.Rest = d.Rest[end:]
	return data
}

// List reads what [AppendList] wrote. An empty list is nil.
func List[T any](d *Decoder, item func(*Decoder) T) []T {
	n := d.Count(1)
	if n == 0 {
		return nil
	}
	items := make([]T, 0, min(n, 4096))
	for len(items) < n && d.Err == nil {
		items = append(items, item(d))
	}
	return items
}
