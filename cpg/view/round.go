package view

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
)

// A phase is how far a round has got.
type phase int

const (
	calling    phase = iota // the group has changed, and no call has come since
	voting                  // a call has named the round
	exchanging              // all have voted, and the view is announced
	running                 // all have handed over, and the view is installed
	abandoned               // this member will not install the round's view
)

// A round is one attempt at a view, and then that view.
//
// Members have seen different changes, so they cannot number the rounds by counting
// them. But after a change they all see the same call first, so that call names the
// round. A packet that has the name must have been sent after the change.
type round struct {
	name     uint64
	phase    phase
	members  []cpg.Member // the processes that take part,
	excluded []cpg.Member // and the rest of the group
	roster   uint64
	peers    []peer // in the order of members
	view     *View

	ticks int

	// This member's own part.
	callDue      bool
	supersedeAny bool // Its call is to supersede any round, and not just this one.
	seq          uint64
	votedQuorate bool
	handedOver   bool
	stateDue     bool
	state        []byte
	stateWritten int
}

// A peer is what a member has sent in a round.
type peer struct {
	vote     // It counts only if it has the round's roster, and seq is then above 0.
	voted    bool
	seq      uint64 // the number of its next packet
	hasState bool
	state    []byte
	pieces   []byte // what has arrived of a state or a long message
	total    uint32 // the full length of that
}

// begin ends the round, and begins the one with this name. A name of 0 means that the
// next round has yet to be called.
func (m *machine) begin(name uint64) {
	if m.round.phase == running {
		m.force(Event{Kind: Ended, View: m.installed})
		// A message that has not come back by now comes after the view's end on all members.
		m.reportLost(slices.Concat(m.outbox.clear()))
	}
	m.round = round{callDue: true}
	if name != 0 {
		members := without(m.members, m.excluded)
		m.round = round{
			name: name, phase: voting, members: members, excluded: m.excluded,
			roster: roster(m.ring, members), peers: make([]peer, len(members)),
		}
	}
}

// restartRound calls a round that all members enter, whichever one they are in.
func (m *machine) restartRound() { m.round.callDue, m.round.supersedeAny = true, true }

// abandonRound calls a new round, and keeps this one from installing its view.
func (m *machine) abandonRound() {
	r := &m.round
	r.callDue = true
	if r.phase != running {
		r.phase = abandoned
	}
}

// receive takes a CPG message.
func (m *machine) receive(from cpg.Member, data []byte) {
	p, err := parsePacket(data)
	switch {
	case err != nil, !slices.Contains(m.members, from):
	case p.kind == callPacket:
		m.receiveCall(from, p)
	default:
		err = m.receiveInRound(from, p)
	}
	if err != nil {
		err = fmt.Errorf("skipped a message from %v: %w", from, err)
		m.emit(Event{Kind: Foreign, From: Member{Member: from}, Data: bytes.Clone(data), Err: wrap("receive", err)})
	}
}

func (m *machine) receiveCall(from cpg.Member, p packet) {
	if r := &m.round; r.name == 0 || r.name == p.supersedes() || p.supersedes() == anyRound {
		excluded := p.excludes()
		m.exclude(excluded)
		m.begin(p.round)
		m.checkExcluded(from, excluded)
	}
	if from == m.self.Member && p.round == m.probeName {
		m.probeReturned()
	}
	m.receiveHeartbeat(from, p)
}

// receiveInRound takes any packet but a call.
func (m *machine) receiveInRound(from cpg.Member, p packet) error {
	r := &m.round
	if p.kind == votePacket || p.kind == statePacket {
		delete(m.silence, from)
	}
	if p.kind == votePacket {
		v, _ := p.vote()
		if p.tooOld() {
			m.refuse(Member{from, v.incarnation}, v.history != 0)
			return nil
		}
		m.tooOld = without(m.tooOld, []cpg.Member{from})
		m.noteListing(from, v)
		if p.round == r.name {
			m.followExclusions(from, v)
		}
	}
	i := slices.Index(r.members, from)
	switch {
	case p.round != r.name, i < 0, r.phase == abandoned, m.failure != nil:
		return nil
	case p.seq != r.peers[i].seq, r.phase == voting && p.kind == statePacket:
		return nil // A packet is missing. Its sender calls a new round, or else tick does.
	}
	return m.accept(i, p)
}

var errOutOfTurn = errors.New("it does not fit the sender's earlier packets")

// accept takes the next packet of member i.
func (m *machine) accept(i int, p packet) (err error) {
	r := &m.round
	from := &r.peers[i]
	switch {
	case p.kind == votePacket:
		from.vote, _ = p.vote()
		from.voted = true
		if from.roster != r.roster {
			return nil
		}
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
		m.failure = m.sink.pushPack(m.epoch, r.view, r.view.Members[i], p.body)
		m.delivered(i)
	default:
		err = errOutOfTurn
	}
	if err != nil {
		return err
	}
	from.seq++
	switch {
	case r.phase == running || slices.ContainsFunc(r.peers, r.lacks):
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
	case uint64(total) > uint64(max(m.maxMessage, maxPayload)):
		m.failure = fmt.Errorf("%w: %v is sending %d bytes, and MaxMessageBytes is %d", ipc.ErrTooLarge, m.round.members[i], total, m.maxMessage)
		return nil, false, nil
	case from.pieces == nil || size > cap(from.pieces):
		// The buffer grows with the bytes that have arrived, so that a false total allocates little.
		from.pieces = append(make([]byte, 0, min(int64(total), 4*int64(size))), from.pieces...)
	}
	from.pieces, from.total = append(from.pieces, data...), total
	if size < int(total) {
		return nil, false, nil
	}
	whole, from.pieces = from.pieces, nil
	return whole, true, nil
}

// delivered records the delivery of a batch from member i. If the queue has refused one
// of this member's own, that stays in the outbox and ends as unconfirmed.
func (m *machine) delivered(i int) {
	const prime = 0x100000001b3
	m.history = (m.history ^ m.history>>29 ^ uint64(i+1)) * prime
	if m.failure == nil && m.round.members[i] == m.self.Member {
		m.outbox.confirm()
	}
}

// lacks reports whether the present phase still needs something from p.
func (r *round) lacks(p peer) bool { return p.seq == 0 || r.phase == exchanging && !p.hasState }

// unanswered returns the processes that have not sent what the present phase asks for.
// A vote with another roster is an answer, although it does not count.
func (m *machine) unanswered() (members []cpg.Member) {
	r := &m.round
	if r.phase == calling || r.phase == abandoned {
		return []cpg.Member{m.self.Member} // Its own call would begin the next round.
	}
	for i, p := range r.peers {
		if !p.voted || r.phase == exchanging && !p.hasState {
			members = append(members, r.members[i])
		}
	}
	return members
}
