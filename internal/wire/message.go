package wire

import "encoding/binary"

// The headers that all messages begin with.
const (
	RequestHeaderSize = 16
	ReplyHeaderSize   = 24 // of events too

	headerID     = 0
	headerSize   = 8
	headerStatus = 16 // not in requests
)

// ID returns the id in the message's header.
func (r *Reader) ID() int32 { return r.I32(headerID) }

// Size returns the length that the message's header claims.
func (r *Reader) Size() int32 { return r.I32(headerSize) }

// Status returns the error field of a reply's header.
func (r *Reader) Status() int32 { return r.I32(headerStatus) }

// A Message is a message being written. Its methods panic on a field that lies
// outside it, since layouts are constants of the program.
type Message []byte

// NewMessage returns a zero-filled message whose header holds id and size.
func NewMessage(id int32, size int) Message {
	m := make(Message, size)
	m.PutI32(headerID, id)
	m.SetSize(size)
	return m
}

// SetSize sets the length in the header, for a message whose tail is kept
// in another slice.
func (m Message) SetSize(size int) { m.PutI32(headerSize, int32(size)) }

// SetStatus sets the error field of a reply's header.
func (m Message) SetStatus(status int32) { m.PutI32(headerStatus, status) }

// PutU16 stores v at off.
func (m Message) PutU16(off int, v uint16) { binary.NativeEndian.PutUint16(m[off:], v) }

// PutU32 stores v at off.
func (m Message) PutU32(off int, v uint32) { binary.NativeEndian.PutUint32(m[off:], v) }

// PutI32 stores v at off.
func (m Message) PutI32(off int, v int32) { m.PutU32(off, uint32(v)) }

// PutU64 stores v at off.
func (m Message) PutU64(off int, v uint64) { binary.NativeEndian.PutUint64(m[off:], v) }

// PutString stores the bytes of s at off.
func (m Message) PutString(off int, s string) { copy(m[off:off+len(s)], s) }
