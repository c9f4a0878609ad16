package lock

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/go-corosync/corosync/cpg/lock/internal/fence"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
)

// This file has the format of messages, and the parts that states share with them.
// docs/view-format.md specifies it. All fields are varints, except for the bytes of
// names and values.

const version1, version2 = 1, 2

// The kinds of message. Those from acquireModeOp on belong to version 2.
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
	if c.needsVersion2() {
		return message{op: acquireModeOp, claim: c}
	}
	return message{op: acquireOp, claim: c}
}

func (c *claim) needsVersion2() bool { return c.mode != c.mode.inVersion1() || c.value != "" }

// version returns the lowest version of the format that has the message.
func (m *message) version() uint64 {
	if m.op >= acquireModeOp {
		return version2
	}
	return version1
}

func (m *message) append(b []byte) []byte {
	b = put(b, m.version(), m.op)
	switch m.op {
	case acquireOp:
		return putClaim(b, m.claim)
	case acquireModeOp:
		return putDetails(putClaim(b, m.claim), m.claim)
	case convertOp:
		return put(b, m.id, uint64(m.mode), m.serial)
	case fencedOp:
		return putAction(b, m.action)
	case relieveOp:
		return put(putAction(b, m.action), m.serial)
	}
	return put(b, m.id)
}

// decodeMessage reads a message from a member, in a view that uses a version.
func decodeMessage(data []byte, member int, version uint64) (m message, ok bool) {
	d := decoder{rest: data}
	declared := d.number()
	switch m.op = d.number(); m.op {
	case acquireOp, acquireModeOp:
		c := new(claim)
		d.claim(c, member)
		if m.op == acquireModeOp {
			d.details(c)
		}
		if c.held || c.ticket != 0 || c.want != 0 {
			return m, false
		}
		m.claim = c
	case releaseOp, echoOp:
		m.id = d.number()
	case convertOp:
		m.id, m.mode, m.serial = d.number(), d.mode(Null), d.number()
	case fencedOp:
		m.action = d.action()
	case relieveOp:
		m.action, m.serial = d.action(), d.number()
	default:
		return m, false
	}
	return m, d.err == nil && declared == m.version() && declared <= version
}

func put(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, n)
	}
	return b
}

func putString(b []byte, s string) []byte { return append(put(b, uint64(len(s))), s...) }

func putAction(b []byte, a fence.Action) []byte { return put(b, uint64(a.Node), uint64(a.Since)) }

func flagIf(set bool, flag uint64) uint64 {
	if set {
		return flag
	}
	return 0
}

// putClaim writes what version 1 knows of a claim.
func putClaim(b []byte, c *claim) []byte {
	flags := flagIf(c.mode.inVersion1() == Shared, sharedFlag) | flagIf(c.try, tryFlag) | flagIf(c.held, heldFlag)
	return putString(put(b, c.id, flags, uint64(c.pid), c.ticket, c.token), c.name)
}

// putDetails writes what version 2 adds to a claim.
func putDetails(b []byte, c *claim) []byte {
	return putString(put(b, uint64(c.mode), uint64(c.want), flagIf(c.lost, 1)), c.value)
}

// A decoder reads zeros after its first failure, so that one check at the end
// is enough.
type decoder struct {
	rest []byte
	err  error
}

var errShort = errors.New("it is cut short")

func (d *decoder) fail(err error) {
	if d.rest = nil; d.err == nil {
		d.err = err
	}
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.fail(errShort)
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// count reads the length of a list whose entries take at least size bytes each.
func (d *decoder) count(size int) int {
	n := d.number()
	if n > uint64(len(d.rest)/size) {
		d.fail(errShort)
		return 0
	}
	return int(n)
}

func (d *decoder) string() string {
	n := d.count(1)
	s := string(d.rest[:n])
	d.rest = d.rest[n:]
	return s
}

func (d *decoder) mode(lowest Mode) Mode {
	n := d.number()
	if n < uint64(lowest) || n > uint64(Exclusive) {
		d.fail(fmt.Errorf("there is no mode %d", n))
		return lowest
	}
	return Mode(n)
}

func (d *decoder) node() ipc.NodeID { return ipc.NodeID(d.number()) }

func (d *decoder) action() fence.Action {
	return fence.Action{Node: d.node(), Since: view.ID(d.number())}
}

func (d *decoder) claim(c *claim, member int) {
	c.key, c.mode = key{member, d.number()}, Exclusive
	flags := d.number()
	if flags&sharedFlag != 0 {
		c.mode = Shared
	}
	c.try, c.held = flags&tryFlag != 0, flags&heldFlag != 0
	c.pid, c.ticket, c.token, c.name = uint32(d.number()), d.number(), d.number(), d.string()
}

func (d *decoder) details(c *claim) {
	c.mode, c.want, c.lost, c.value = d.mode(Null), d.mode(0), d.number()&1 != 0, d.string()
	if c.want != 0 && !c.held {
		d.fail(errors.New("a claim that is not held is being converted"))
	}
}

func decodeList[T any](d *decoder, entry func() T) (list []T) {
	for n := d.count(1); n > 0 && d.err == nil; n-- {
		list = append(list, entry())
	}
	return list
}
