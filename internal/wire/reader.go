// Package wire reads and writes the fields of corosync's IPC messages. Offsets
// count from the first byte of the message, and numbers are in host byte order.
package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrMalformed marks bytes from the daemon that break the protocol.
var ErrMalformed = errors.New("malformed data from the daemon")

// Malformed returns an error that wraps [ErrMalformed].
func Malformed(what string) error { return fmt.Errorf("%w: %s", ErrMalformed, what) }

// A Reader takes fields out of one message. A field that lies outside the
// message reads as zero and sets [Reader.Err], so a decoder checks once, at
// its end.
type Reader struct {
	msg []byte
	err error
}

// NewReader returns a Reader of msg, which it does not copy.
func NewReader(msg []byte) Reader { return Reader{msg: msg} }

// Err returns the first failure, which wraps [ErrMalformed].
func (r *Reader) Err() error { return r.err }

// Bytes returns the n bytes at off, without copying them, or nil.
func (r *Reader) Bytes(off, n int) []byte {
	if off < 0 || n < 0 || n > len(r.msg)-off {
		r.fail(off, uint64(n))
		return nil
	}
	return r.msg[off : off+n : off+n]
}

func (r *Reader) fail(off int, n uint64) {
	if r.err == nil {
		r.err = Malformed(fmt.Sprintf("a message of %d bytes should have %d bytes at offset %d", len(r.msg), n, off))
	}
}

// Reject sets [Reader.Err] for a field whose value is impossible.
func (r *Reader) Reject(what string) {
	if r.err == nil {
		r.err = Malformed(what)
	}
}

var zeros [8]byte

func (r *Reader) number(off, n int) []byte {
	if b := r.Bytes(off, n); b != nil {
		return b
	}
	return zeros[:]
}

// U8 returns the byte at off.
func (r *Reader) U8(off int) uint8 { return r.number(off, 1)[0] }

// U32 returns the 32-bit number at off.
func (r *Reader) U32(off int) uint32 { return binary.NativeEndian.Uint32(r.number(off, 4)) }

// I32 returns the signed 32-bit number at off.
func (r *Reader) I32(off int) int32 { return int32(r.U32(off)) }

// U64 returns the 64-bit number at off.
func (r *Reader) U64(off int) uint64 { return binary.NativeEndian.Uint64(r.number(off, 8)) }

// String returns the text in the n-byte array at off, up to its first NUL.
func (r *Reader) String(off, n int) string {
	text, _, _ := bytes.Cut(r.Bytes(off, n), zeros[:1])
	return string(text)
}

// Count returns n if the message holds n elements of the given size from off,
// and else 0. Every count from the daemon passes through it before it sizes
// an allocation or a loop.
func (r *Reader) Count(n uint64, off, size int) int {
	if off < 0 || off > len(r.msg) || n > uint64((len(r.msg)-off)/size) {
		r.fail(off, n*uint64(size))
		return 0
	}
	return int(n)
}

// U32s returns the array of n 32-bit numbers at off.
func U32s[T ~uint32](r *Reader, n uint32, off int) []T {
	out := make([]T, r.Count(uint64(n), off, 4))
	for i := range out {
		out[i] = T(r.U32(off + 4*i))
	}
	return out
}
