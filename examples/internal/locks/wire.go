package locks

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/examples/internal/fence"
	"github.com/go-corosync/corosync/ipc"
)

// The formats of states and messages, which docs/view-format.md specifies. Each is
// a sequence of varints, except for the bytes of names.
const version = 1

// The kinds of message.
const (
	acquireOp = iota + 1
	releaseOp
	fencedOp
	echoOp
)

// The flags of a claim, and those of a state.
const (
	sharedFlag, tryFlag, heldFlag = 1, 2, 4
	canFenceFlag, keptQuorumFlag  = 1, 2
)

// claimOverhead is the most that a claim takes beyond its name.
const claimOverhead = 40

func put(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, n)
	}
	return b
}

func flagIf(set bool, flag uint64) uint64 {
	if set {
		return flag
	}
	return 0
}

func putClaim(b []byte, c *claim) []byte {
	flags := flagIf(c.shared, sharedFlag) | flagIf(c.try, tryFlag) | flagIf(c.held, heldFlag)
	return append(put(b, c.id, flags, uint64(c.pid), c.ticket, c.token, uint64(len(c.name))), c.name...)
}

func acquireMessage(c *claim) []byte {
	return putClaim(put(make([]byte, 0, claimOverhead+len(c.name)), version, acquireOp), c)
}

func releaseMessage(id uint64) []byte { return put(nil, version, releaseOp, id) }

func echoMessage(id uint64) []byte { return put(nil, version, echoOp, id) }

func fencedMessage(a fence.Action) []byte {
	return put(nil, version, fencedOp, uint64(a.Node), uint64(a.Since))
}

// A state is what a member hands over.
type state struct {
	token      uint64
	clock      time.Time
	fenceState fence.State
	claims     []*claim
}

func (s *state) encode() []byte {
	l := &s.fenceState
	b := put(nil, version, version, s.token, uint64(max(s.clock.UnixMicro(), 0)))
	b = put(b, flagIf(l.CanFence, canFenceFlag)|flagIf(l.KeptQuorum, keptQuorumFlag), uint64(l.Stamp.Ring.Node), l.Stamp.Ring.Seq, uint64(l.Stamp.View))
	b = put(b, uint64(len(l.Configured)))
	for _, node := range l.Configured {
		b = put(b, uint64(node))
	}
	b = put(b, uint64(len(l.Suspects)))
	for _, m := range l.Suspects {
		b = put(b, uint64(m.Node), uint64(m.PID), m.Incarnation)
	}
	b = put(b, uint64(len(l.Pending)))
	for _, a := range l.Pending {
		b = put(b, uint64(a.Node), uint64(a.Since))
	}
	b = put(b, uint64(len(s.claims)))
	for _, c := range s.claims {
		b = putClaim(b, c)
	}
	return b
}

// A decoder reads zeros after its first failure, so that one check at the end
// is enough.
type decoder struct {
	rest []byte
	err  error
}

var errShort = errors.New("it is cut short")

func newDecoder(data []byte) decoder {
	d := decoder{rest: data}
	if v := d.number(); d.err == nil && v != version {
		d.fail(fmt.Errorf("it has version %d of the format, and this program knows only %d", v, version))
	}
	return d
}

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

// count reads the length of a list whose entries take at least a byte each.
func (d *decoder) count() int {
	n := d.number()
	if n > uint64(len(d.rest)) {
		d.fail(errShort)
		return 0
	}
	return int(n)
}

func (d *decoder) node() ipc.NodeID { return ipc.NodeID(d.number()) }

func (d *decoder) action() fence.Action {
	return fence.Action{Node: d.node(), Since: view.ID(d.number())}
}

func (d *decoder) claim(member int) *claim {
	c := &claim{key: key{member, d.number()}}
	flags := d.number()
	c.shared, c.try, c.held = flags&sharedFlag != 0, flags&tryFlag != 0, flags&heldFlag != 0
	c.pid, c.ticket, c.token = uint32(d.number()), d.number(), d.number()
	n := d.count()
	c.name, d.rest = string(d.rest[:n]), d.rest[n:]
	return c
}

func decodeList[T any](d *decoder, entry func() T) (list []T) {
	for n := d.count(); n > 0 && d.err == nil; n-- {
		list = append(list, entry())
	}
	return list
}

func decodeState(data []byte, member int) (state, error) {
	d := newDecoder(data)
	d.number() // the highest version that the member knows
	s := state{token: d.number(), clock: time.UnixMicro(int64(d.number()))}
	l, flags := &s.fenceState, d.number()
	l.CanFence, l.KeptQuorum = flags&canFenceFlag != 0, flags&keptQuorumFlag != 0
	l.Stamp = fence.Stamp{Ring: ipc.RingID{Node: d.node(), Seq: d.number()}, View: view.ID(d.number())}
	l.Configured = decodeList(&d, d.node)
	l.Suspects = decodeList(&d, func() (m view.Member) {
		m.Node, m.PID, m.Incarnation = d.node(), uint32(d.number()), d.number()
		return m
	})
	l.Pending = decodeList(&d, d.action)
	s.claims = decodeList(&d, func() *claim { return d.claim(member) })
	if d.err != nil {
		return state{}, d.err
	}
	return s, nil
}
