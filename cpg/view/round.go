package view

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

// A phase is how far a round has got.
type phase int

const (
	calling    phase = iota // the group has changed, and no call has come since
	voting                  // a call has named the round
	exchanging              // all have voted, and the view is announced
	running                 // all have handed over, and the view is installed
	abandoned               // this member has lost the quorum that it voted with
)

// A round is one attempt at a view, and then that view.
//
// Members cannot count changes to tell rounds apart, since they have seen
// different ones. But all see the same call first after a change, so that call
// names the round, and a packet with the name was sent after the change.
type round struct {
	name  uint64
	phase phase
	peers []peer // in the order of the group's members
	view  *View

	// This member's own part.
	callDue      bool
	seq          uint64
	votedQuorate bool
	handedOver   bool
	stateDue     bool
	state        []byte
	stateWritten int
}

// A peer is what a member has sent in a round.
type peer struct {
	vote
	seq      uint64 // of its next packet
	hasState bool
	state    []byte
	pieces   []byte // of the state or message that is under way
	total    uint32 // the length of that
}

// begin ends the round. The next has this name, or for 0 is yet to be called.
func (m *machine) begin(name uint64) {
	if m.round.phase == running {
		m.force(Event{Kind: Ended, View: m.installed})
	}
	m.round = round{callDue: true}
	if name != 0 {
		m.round = round{name: name, phase: voting, peers: make([]peer, len(m.members))}
	}
}

// receive takes a CPG message.
func (m *machine) receive(from cpg.Member, data []byte) {
	p, err := parsePacket(data)
	r, i := &m.round, slices.Index(m.members, from)
	switch {
	case err != nil, i < 0:
	case p.kind == callPacket:
		if r.name == 0 || r.name == p.supersedes() {
			m.begin(p.round)
		}
	case p.round != r.name, r.phase == abandoned:
	case p.seq != r.peers[i].seq:
		// The daemon has dropped a packet, and the sender will call a new round.
	default:
		err = m.accept(i, p)
	}
	if err != nil {
		err = fmt.Errorf("skipped a message from %v: %w", from, err)
		m.emit(Event{Kind: Foreign, From: Member{Member: from}, Data: bytes.Clone(data), Err: wrap("receive", err)})
	}
}

var errOutOfTurn = errors.New("it does not fit the sender's earlier packets")

// accept takes the next packet of member i.
func (m *machine) accept(i int, p packet) (err error) {
	r := &m.round
	from := &r.peers[i]
	switch {
	case p.kind == votePacket:
		from.vote = p.vote()
	case p.kind == statePacket && r.phase == exchanging && !from.hasState:
		from.state, from.hasState, err = m.assemble(i, p)
	case p.kind == piecePacket && r.phase == running:
		var message []byte
		var complete bool
		if message, complete, err = m.assemble(i, p); complete {
			m.emit(Event{Kind: Message, View: r.view, From: r.view.Members[i], Data: message})
			m.delivered(i)
		}
	case p.kind == packPacket && r.phase == running && from.pieces == nil:
		m.failure = m.sink.offerPack(m.epoch, r.view, r.view.Members[i], p.body)
		m.delivered(i)
	default:
		err = errOutOfTurn
	}
	if err != nil {
		return err
	}
	from.seq++
	switch {
	case r.phase == running || len(m.awaited()) > 0:
	case r.phase == voting:
		m.announce()
	default:
		m.install()
	}
	return nil
}

// assemble adds a piece from member i, and returns the whole if it was the last.
func (m *machine) assemble(i int, p packet) (whole []byte, complete bool, err error) {
	from := &m.round.peers[i]
	total, data := p.piece()
	size := len(from.pieces) + len(data)
	switch {
	case from.pieces != nil && total != from.total, uint64(size) > uint64(total):
		return nil, false, errOutOfTurn
	case uint64(total) > uint64(max(m.maxMessage, maxLoad)):
		m.failure = fmt.Errorf("%w: %v is sending %d bytes, and MaxMessageBytes is %d", ipc.ErrTooLarge, m.members[i], total, m.maxMessage)
		return nil, false, nil
	case from.pieces == nil || size > cap(from.pieces):
		// Memory follows what has arrived, not what the sender has promised.
		from.pieces = append(make([]byte, 0, min(int64(total), 4*int64(size))), from.pieces...)
	}
	from.pieces, from.total = append(from.pieces, data...), total
	if size < int(total) {
		return nil, false, nil
	}
	whole, from.pieces = from.pieces, nil
	return whole, true, nil
}

// delivered follows the delivery of a parcel from member i. If the queue has
// refused one of our own, that stays in the outbox and ends as unconfirmed.
func (m *machine) delivered(i int) {
	const prime = 0x100000001b3
	m.history = (m.history ^ m.history>>29 ^ uint64(i+1)) * prime
	if m.failure == nil && m.members[i] == m.self.Member {
		m.outbox.confirm()
	}
}

// awaited returns the members whose packets the round needs to get further.
func (m *machine) awaited() (members []cpg.Member) {
	r := &m.round
	if r.phase == calling || r.phase == abandoned {
		return []cpg.Member{m.self.Member} // whose own call would do
	}
	for i, p := range r.peers {
		if p.seq == 0 || r.phase == exchanging && !p.hasState {
			members = append(members, m.members[i])
		}
	}
	return members
}

// announce works out the view from the votes, and asks the program for its state.
func (m *machine) announce() {
	r := &m.round
	v := &View{Ring: m.ring, Nodes: m.nodes, Quorate: true}
	e := Event{Kind: Exchange, View: v, Left: m.left}
	for i, p := range r.peers {
		member := Member{m.members[i], p.incarnation}
		v.Members = append(v.Members, member)
		v.ID = max(v.ID, p.lastID+1)
		v.Quorate = v.Quorate && p.quorate
		if m.installed == nil || p.history != m.history {
			e.Joined = append(e.Joined, member)
		}
	}
	// No member can install the view before each has taken note of its id here.
	r.phase, r.view, m.lastID = exchanging, v, v.ID
	m.announced, m.left = slices.Clone(v.Members), nil

	// Our vote has come back, so all that we sent before it has, or was dropped.
	m.writeOff(slices.Concat(m.outbox.clear()))
	if !v.Quorate {
		m.distrust(fmt.Errorf("%w: %w", quorum.ErrInquorate, errPeerInquorate))
	}
	m.emit(e)
}

func (m *machine) install() {
	r := &m.round
	e := Event{Kind: Installed, View: r.view}
	for i := range r.peers {
		e.States = append(e.States, State{r.view.Members[i], r.peers[i].state})
		r.peers[i].state = nil
	}
	if m.emit(e); m.failure == nil {
		r.phase, m.installed, m.history, m.trusted = running, r.view, r.name, r.view.Quorate
	}
}
