// Package cpgwire holds the messages of a group's member. They stand apart
// from package cpg because package liveness joins a group too.
package cpgwire

import (
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wire"
)

// Service is the name of the daemon's socket.
const Service = "cpg"

// MaxName is the length of the longest group name.
const MaxName = 128

// CheckName returns an error unless name can be a group's.
func CheckName(name string) error {
	if name == "" || len(name) > MaxName {
		return errs.Invalid("the group name %.40q has %d bytes, and must have 1 to %d", name, len(name), MaxName)
	}
	return nil
}

// The ids of the replies.
const (
	JoinReply     = 0
	LeaveReply    = 1
	FinalizeReply = 12
)

const nameText = 8 // from a name's length to its bytes

// PutName stores a group's name at off.
func PutName(m wire.Message, off int, name string) {
	m.PutU32(off, uint32(len(name)))
	m.PutString(off+nameText, name)
}

// Name reads a group's name at off.
func Name(r *wire.Reader, off int) string {
	return string(r.Bytes(off+nameText, int(min(r.U32(off), MaxName))))
}

func memberRequest(id int32, size int, name string, pid uint32) wire.Message {
	const nameAt, pidAt = 16, 152
	m := wire.NewMessage(id, size)
	PutName(m, nameAt, name)
	m.PutU32(pidAt, pid)
	return m
}

// Join asks to join a group, and to be told the present ring.
func Join(name string, pid uint32) wire.Message {
	const id, size, flagsAt, withRing = 0, 168, 160, 1
	m := memberRequest(id, size, name, pid)
	m.PutU32(flagsAt, withRing)
	return m
}

// Leave asks to leave a group. The daemon removes whichever member it names.
func Leave(name string, pid uint32) wire.Message {
	const id, size = 1, 160
	return memberRequest(id, size, name, pid)
}

// Finalize stops the connection's events. It is accepted only while the daemon
// has room to tell the peers of the close that follows.
func Finalize() wire.Message {
	const id = 8
	return wire.NewMessage(id, wire.RequestHeaderSize)
}

const (
	guaranteeAt = 24
	agreed      = 2
)

// A Multicast is the head of a request that the message's bytes follow. It
// has no reply.
type Multicast wire.Message

// NewMulticast returns a head that can be used again and again.
func NewMulticast() Multicast {
	const id, size = 2, 40
	m := wire.NewMessage(id, size)
	m.PutU32(guaranteeAt, agreed)
	return Multicast(m)
}

// For prepares the head for a message of n bytes.
func (m Multicast) For(n int) []byte {
	const lengthAt = 32
	wire.Message(m).SetSize(len(m) + n)
	wire.Message(m).PutU32(lengthAt, uint32(n))
	return m
}

// A Part tells where in its message a fragment stands.
type Part uint32

// The parts of a fragmented message.
const (
	First Part = 1 + iota
	Continued
	Last
)

// FragmentHeadSize is the length of what Fragment returns.
const FragmentHeadSize = 56

// Fragment returns the head of a request that carries n of total bytes.
func Fragment(part Part, total, n int) wire.Message {
	const id, totalAt, lengthAt, partAt = 12, 32, 40, 48
	m := wire.NewMessage(id, FragmentHeadSize)
	m.SetSize(len(m) + n)
	m.PutU32(guaranteeAt, agreed)
	m.PutU32(totalAt, uint32(total))
	m.PutU32(lengthAt, uint32(n))
	m.PutU32(partAt, uint32(part))
	return m
}

// MarkerSize is the length of a marker: a first fragment that holds its whole
// message, and that no last one follows. It is ordered and echoed like any
// message, but no library shows it to its application.
const MarkerSize = 8

// Marker returns the request that sends a marker with the given number.
func Marker(number uint64) (head, body wire.Message) {
	body = make(wire.Message, MarkerSize)
	body.PutU64(0, number)
	return Fragment(First, MarkerSize, MarkerSize), body
}
