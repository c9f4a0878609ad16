package lock

import (
	"errors"
	"fmt"

	"github.com/go-corosync/corosync/cpg/lock/internal/fence"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

// This file has the format of messages, and the parts that states share with them.
// docs/view-format.md specifies it. All fields are varints, except for the bytes of
// names and values.

// A state begins with the version of its layout, and then has that of the protocol.
const stateVersion, protocolVersion = 1, 2

// The kinds of message.
const (
	acquireOp = iota + 1
	releaseOp
	fencedOp
	echoOp
	acquireModeOp
	convertOp
	relieveOp
)

// The flags of a claim.
const sharedFlag, tryFlag, heldFlag = 1, 2, 4

// A message is what a member sends within a view. Its kind says which fields are set.
type message struct {
	op     uint64
	claim  *claim       // for the two kinds of acquire
	id     uint64       // for release, echo and convert
	mode   Mode         // for convert
	serial uint64       // for convert; for relieve, the turn that is over
	action fence.Action // for fenced and relieve
}

func acquireMessage(c *claim) message {
	if c.needsDetails() {
		return message{op: acquireModeOp, claim: c}
	}
	return message{op: acquireOp, claim: c}
}

// needsDetails reports whether a claim's flags cannot express what it asks for.
func (c *claim) needsDetails() bool { return c.mode != Shared && c.mode != Exclusive || c.value != "" }

// version returns the number that a message of this kind begins with.
func (m *message) version() uint64 {
	if m.op >= acquireModeOp {
		return 2
	}
	return 1
}

func (m *message) append(b []byte) []byte {
	b = varint.AppendUints(b, m.version(), m.op)
	switch m.op {
	case acquireOp:
		return appendClaim(b, m.claim)
	case acquireModeOp:
		return appendDetails(appendClaim(b, m.claim), m.claim)
	case convertOp:
		return varint.AppendUints(b, m.id, uint64(m.mode), m.serial)
	case fencedOp:
		return appendAction(b, m.action)
	case relieveOp:
		return varint.AppendUints(appendAction(b, m.action), m.serial)
	}
	return varint.AppendUints(b, m.id)
}

// decodeMessage reads a message from a member.
func decodeMessage(data []byte, member int) (m message, ok bool) {
	d := &varint.Decoder{Rest: data}
	version := d.Uint()
	switch m.op = d.Uint(); m.op {
	case acquireOp, acquireModeOp:
		c := new(claim)
		readClaim(d, c, member)
		if m.op == acquireModeOp {
			readDetails(d, c)
		}
		if c.held || c.ticket != 0 || c.want != 0 {
			return m, false
		}
		m.claim = c
	case releaseOp, echoOp:
		m.id = d.Uint()
	case convertOp:
		m.id, m.mode, m.serial = d.Uint(), readMode(d, Null), d.Uint()
	case fencedOp:
		m.action = readAction(d)
	case relieveOp:
		m.action, m.serial = readAction(d), d.Uint()
	default:
		return m, false
	}
	return m, d.Err == nil && version == m.version()
}

func appendAction(b []byte, a fence.Action) []byte {
	return varint.AppendUints(b, uint64(a.Node), uint64(a.Since))
}

func appendClaim(b []byte, c *claim) []byte {
	flags := varint.Bit(Shared.covers(c.mode))*sharedFlag | varint.Bit(c.try)*tryFlag | varint.Bit(c.held)*heldFlag
	return varint.AppendBytes(varint.AppendUints(b, c.id, flags, uint64(c.pid), c.ticket, c.token), c.name)
}

func appendDetails(b []byte, c *claim) []byte {
	return varint.AppendBytes(varint.AppendUints(b, uint64(c.mode), uint64(c.want), varint.Bit(c.lost)), c.value)
}

func readMode(d *varint.Decoder, lowest Mode) Mode {
	n := d.Uint()
	if n < uint64(lowest) || n > uint64(Exclusive) {
		d.Fail(fmt.Errorf("there is no mode %d", n))
		return lowest
	}
	return Mode(n)
}

func readNode(d *varint.Decoder) ipc.NodeID { return ipc.NodeID(d.Uint32()) }

func readAction(d *varint.Decoder) fence.Action {
	return fence.Action{Node: readNode(d), Since: view.ID(d.Uint())}
}

func readClaim(d *varint.Decoder, c *claim, member int) {
	c.key, c.mode = key{member, d.Uint()}, Exclusive
	flags := d.Uint()
	if flags&sharedFlag != 0 {
		c.mode = Shared
	}
	c.try, c.held = flags&tryFlag != 0, flags&heldFlag != 0
	c.pid, c.ticket, c.token, c.name = d.Uint32(), d.Uint(), d.Uint(), string(d.Bytes())
}

func readDetails(d *varint.Decoder, c *claim) {
	c.mode, c.want, c.lost, c.value = readMode(d, Null), readMode(d, 0), d.Uint()&1 != 0, string(d.Bytes())
	if c.want != 0 && !c.held {
		d.Fail(errors.New("a claim that is not held is being converted"))
	}
}
