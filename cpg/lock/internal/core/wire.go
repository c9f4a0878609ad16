package core

import (
	"errors"
	"fmt"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/table"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

// This file has the format of renewals, states and messages, which docs/view-format.md
// specifies. All fields are varints, except for the bytes of names and values.

// version begins each of them.
const version = 3

// The kinds of message.
const (
	acquireOp = iota + 1
	releaseOp
	convertOp
	barrierOp
	silentOp
	expiredOp
	dueOp
	fencedOp
	passOp
)

// maxTime bounds the times that a peer can announce, so that no sum of them overflows.
const maxTime = 10 * 365 * 24 * time.Hour

// A renewal is what a member sends as its heartbeat.
type renewal struct {
	process, number uint64
	Terms
	acks []ack
	// woke is set for the first after a pause, whose acknowledgements may be old.
	woke   bool
	window time.Duration
}

// An ack names the last renewal that was heard from a peer.
type ack struct{ incarnation, number uint64 }

// A state is what a member hands over.
type state struct {
	process uint64
	Terms
	unbroken bool
	token    uint64
	clock    time.Time
	nodes    []ipc.NodeID
	lineage  uint64
	last     viewName
	suspects []*suspect
	fences   []fence
	record   Record
	frozen   []cpg.Member
	claims   []table.Claim
	blocks   []namedBlock
	longest  Terms
}

type namedBlock struct {
	name string
	table.Block
}

// A message is what a member sends within a view.
type message struct {
	op     uint64
	id     uint64       // a claim's id, an incarnation, or for pass a node
	claim  *table.Claim // for acquire
	mode   table.Mode   // for convert
	serial uint64       // for convert; for pass, the fencer
	block  *table.Block // for release and convert, if they write
}

func readVersion(d *varint.Decoder) {
	switch v := d.Uint(); {
	case d.Err != nil:
	case v < version:
		d.Fail(errors.New("the release there is too old to share locks with this one; stop or upgrade it"))
	case v > version:
		d.Fail(fmt.Errorf("it has version %d of the format, so this node needs an upgrade", v))
	}
}

func (r *renewal) encode() []byte {
	b := appendTerms(varint.AppendUints(nil, version, r.process, r.number), r.Terms)
	b = varint.AppendList(b, r.acks, func(b []byte, a ack) []byte { return varint.AppendUints(b, a.incarnation, a.number) })
	return varint.AppendUints(b, varint.Bit(r.woke), uint64(r.window))
}

func decodeRenewal(data []byte) (renewal, error) {
	d := &varint.Decoder{Rest: data}
	readVersion(d)
	r := renewal{process: d.Uint(), number: d.Uint(), Terms: readTerms(d)}
	r.acks = varint.List(d, func(d *varint.Decoder) ack { return ack{d.Uint(), d.Uint()} })
	r.woke, r.window = d.Bool(), readTime(d)
	return r, d.Err
}

func (m *message) append(b []byte) []byte {
	b = varint.AppendUints(b, version, m.op)
	if m.op == acquireOp {
		return appendClaim(b, *m.claim)
	}
	b = varint.AppendUints(b, m.id, uint64(m.mode), m.serial, varint.Bit(m.block != nil))
	if m.block != nil {
		b = appendBlock(b, *m.block)
	}
	return b
}

func decodeMessage(data []byte, owner int) (m message, _ error) {
	d := &varint.Decoder{Rest: data}
	readVersion(d)
	if m.op = d.AtMost(passOp); m.op == acquireOp {
		c := readClaim(d, owner)
		if m.id, m.claim = c.ID, &c; c.Held || c.Ticket != 0 {
			d.Fail(varint.ErrMalformed)
		}
		return m, d.Err
	}
	m.id, m.mode, m.serial = d.Uint(), readMode(d), d.Uint()
	if d.Bool() {
		b := readBlock(d)
		m.block = &b
	}
	if m.op == 0 || m.op == convertOp && m.mode == 0 {
		d.Fail(varint.ErrMalformed)
	}
	return m, d.Err
}

func (s *state) encode() []byte {
	b := make([]byte, 0, 256+RequestOverhead*len(s.claims))
	b = appendTerms(varint.AppendUints(b, version, s.process), s.Terms)
	b = varint.AppendUints(b, varint.Bit(s.unbroken), s.token, uint64(max(s.clock.UnixMicro(), 0)))
	b = varint.AppendUints(b, s.lineage, uint64(s.last.ring.Node), s.last.ring.Seq, uint64(s.last.id))
	b = varint.AppendList(b, s.nodes, varint.AppendUint)
	b = varint.AppendList(b, s.suspects, func(b []byte, s *suspect) []byte {
		b = varint.AppendUints(appendProcess(b, s.Member.Member), s.Incarnation, s.process, uint64(s.flags))
		return varint.AppendList(appendTerms(b, s.Terms), s.claims, appendClaim)
	})
	b = varint.AppendList(b, s.fences, func(b []byte, f fence) []byte {
		return varint.AppendList(varint.AppendUints(b, uint64(f.node), f.fencer), f.failed, varint.AppendUint)
	})
	b = varint.AppendList(varint.AppendUints(b, s.record.Lineage), s.record.Holders, func(b []byte, h Holder) []byte {
		b = appendTerms(varint.AppendUints(b, uint64(h.Node), h.Process, h.Incarnation), h.Terms)
		return varint.AppendUints(b, varint.Bit(h.Own), varint.Bit(h.FenceDue))
	})
	b = varint.AppendList(varint.AppendList(b, s.frozen, appendProcess), s.claims, appendClaim)
	b = varint.AppendList(b, s.blocks, func(b []byte, n namedBlock) []byte { return appendBlock(varint.AppendBytes(b, n.name), n.Block) })
	return appendTerms(b, s.longest)
}

func decodeState(data []byte, owner int) (state, error) {
	d := &varint.Decoder{Rest: data}
	readVersion(d)
	s := state{process: d.Uint(), Terms: readTerms(d), unbroken: d.Bool(), token: d.Uint(), clock: time.UnixMicro(d.Int64())}
	s.lineage, s.last = d.Uint(), viewName{ipc.RingID{Node: readNode(d), Seq: d.Uint()}, view.ID(d.Uint())}
	s.nodes = varint.List(d, readNode)
	s.suspects = varint.List(d, func(d *varint.Decoder) *suspect {
		s := &suspect{Member: view.Member{Member: readProcess(d), Incarnation: d.Uint()}, process: d.Uint(), flags: suspectFlags(d.Uint())}
		s.Terms, s.claims = readTerms(d), readClaims(d, 0)
		return s
	})
	s.fences = varint.List(d, func(d *varint.Decoder) fence {
		return fence{readNode(d), d.Uint(), varint.List(d, (*varint.Decoder).Uint)}
	})
	s.record.Lineage = d.Uint()
	s.record.Holders = varint.List(d, func(d *varint.Decoder) Holder {
		return Holder{readNode(d), d.Uint(), d.Uint(), readTerms(d), d.Bool(), d.Bool()}
	})
	s.frozen, s.claims = varint.List(d, readProcess), readClaims(d, owner)
	s.blocks = varint.List(d, func(d *varint.Decoder) namedBlock { return namedBlock{string(d.Bytes()), readBlock(d)} })
	if s.longest = readTerms(d); s.process == 0 {
		d.Fail(varint.ErrMalformed)
	}
	if d.Err != nil {
		return state{}, d.Err
	}
	return s, nil
}

func appendTerms(b []byte, t Terms) []byte {
	return varint.AppendUints(b, uint64(t.Lease), uint64(t.StopTime), uint64(t.GuardDelay), varint.Bit(t.Guard), varint.Bit(t.Fence), varint.Bit(t.SharesLease), t.Dir)
}

func readTerms(d *varint.Decoder) Terms {
	return Terms{readTime(d), readTime(d), readTime(d), d.Bool(), d.Bool(), d.Bool(), d.Uint()}
}

func readTime(d *varint.Decoder) time.Duration { return time.Duration(d.AtMost(uint64(maxTime))) }

func appendProcess(b []byte, p cpg.Member) []byte {
	return varint.AppendUints(b, uint64(p.Node), uint64(p.PID))
}

func readProcess(d *varint.Decoder) cpg.Member { return cpg.Member{Node: readNode(d), PID: d.Uint32()} }
func readNode(d *varint.Decoder) ipc.NodeID    { return ipc.NodeID(d.Uint32()) }
func readMode(d *varint.Decoder) table.Mode    { return table.Mode(d.AtMost(uint64(table.Exclusive))) }

func appendBlock(b []byte, block table.Block) []byte {
	return varint.AppendUints(varint.AppendBytes(b, block.Value), varint.Bit(block.Invalid), block.Version)
}

func readBlock(d *varint.Decoder) table.Block {
	return table.Block{Value: string(d.Bytes()), Invalid: d.Bool(), Version: d.Uint()}
}

// The flags of a claim.
const tryFlag, heldFlag, lostFlag = 1, 2, 4

func appendClaim(b []byte, c table.Claim) []byte {
	flags := varint.Bit(c.Try)*tryFlag | varint.Bit(c.Held)*heldFlag | varint.Bit(c.Lost)*lostFlag
	b = varint.AppendUints(b, c.ID, flags, uint64(c.Mode), uint64(c.Want), uint64(c.PID), c.Ticket, c.Token)
	return varint.AppendBytes(varint.AppendBytes(b, c.Name), c.Value)
}

func readClaim(d *varint.Decoder, owner int) (c table.Claim) {
	c.Key = table.Key{Owner: owner, ID: d.Uint()}
	flags := d.Uint()
	c.Try, c.Held, c.Lost = flags&tryFlag != 0, flags&heldFlag != 0, flags&lostFlag != 0
	c.Mode, c.Want, c.PID, c.Ticket, c.Token = readMode(d), readMode(d), d.Uint32(), d.Uint(), d.Uint()
	c.Name, c.Value = string(d.Bytes()), string(d.Bytes())
	if c.Mode == 0 || !c.Held && (c.Want != 0 || c.Lost) {
		d.Fail(varint.ErrMalformed)
	}
	return c
}

func readClaims(d *varint.Decoder, owner int) []table.Claim {
	const shortestClaim = 9
	claims := make([]table.Claim, d.Count(shortestClaim))
	for i := range claims {
		claims[i] = readClaim(d, owner)
	}
	return claims
}
