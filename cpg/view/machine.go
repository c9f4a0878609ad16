package view

import (
	"cmp"
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

// A sink takes a machine's events. A packed event stands for one event for each
// message in its Data.
type sink interface {
	// push queues an event, or refuses it because the queue is full.
	push(e Event) error
	// pushPack is push for a packed Message. It copies body.
	pushPack(epoch ipc.Epoch, v *View, from Member, body []byte) error
	// force queues an event that the program must not miss.
	force(e Event, packed bool)
}

// A machine is one member's side of the protocol. It is a plain value, without
// I/O, locks or a clock. Its inputs are the group's events, the node's quorum
// states, and the program's state and messages. Its outputs are the sink's
// events and the packets that write returns.
type machine struct {
	sink            sink
	maxMessage      int
	allowNoProvider bool

	lastID     ID
	rejoinedIn ipc.RingID   // the ring in which askAgain last ended an epoch
	quorum     quorum.State // the latest state, which can be ahead of the group's events or behind them
	outbox     outbox

	membership
}

// A membership is the part of a machine that lasts for one epoch.
type membership struct {
	epoch   ipc.Epoch // It is 0 between two epochs.
	self    Member
	calls   uint64
	retries int // how many votes tick has started again since the last view

	members []cpg.Member
	ring    ipc.RingID
	nodes   []ipc.NodeID
	stalled bool

	excluded  []cpg.Member        // those of members that the next round leaves out
	silence   map[cpg.Member]int  // how many probes each process has let pass
	unaware   map[cpg.Member]bool // the processes whose last vote in this ring did not list this member
	tooOld    []cpg.Member        // those of members with which there can be no view
	probeDue  bool
	probeName uint64 // of the probe that is on its way, or 0
	heartbeat []byte // the end of the body of the heartbeat that is due, or nil

	round     round
	installed *View  // the latest view, in which the outbox's messages were sent
	history   uint64 // a digest of that view and of what it has delivered
	mayAct    bool   // The program may act for the cluster.

	announced []Member     // the members of the last Exchange that have not gone
	leftOut   []Member     // the members that were reported with ReasonExcluded, and have not gone
	left      []Departure  // for the next Exchange
	vanished  []cpg.Member // the other processes that have gone without a leave, and are not back

	// failure is why this member cannot follow the group any longer. The
	// machine's owner must then end the epoch.
	failure error
}

func (m *machine) emit(e Event) {
	e.Epoch = m.epoch
	if m.failure == nil {
		m.failure = m.sink.push(e)
	}
}

func (m *machine) force(e Event) {
	e.Epoch = m.epoch
	m.sink.force(e, false)
}

// live reports whether the machine takes part in the group.
func (m *machine) live() bool { return m.epoch != 0 && m.failure == nil }

// connect begins an epoch.
func (m *machine) connect(epoch ipc.Epoch, self Member) {
	m.membership = membership{epoch: epoch, self: self, silence: map[cpg.Member]int{}, unaware: map[cpg.Member]bool{}}
	m.force(Event{Kind: Connected, From: self})
}

// disconnect ends the epoch.
func (m *machine) disconnect(cause error) {
	m.loseQuorum(cause)
	if m.round.phase == running {
		m.force(Event{Kind: Ended, View: m.installed})
	}
	e := Event{Kind: Disconnected, Err: wrap("connection", cause)}
	inflight, waiting := m.outbox.clear()
	for _, p := range inflight {
		e.Unconfirmed = p.messages(e.Unconfirmed)
	}
	m.reportLost(waiting)
	m.force(e)
	m.membership = membership{}
}

// reportLost reports batches that no member has.
func (m *machine) reportLost(batches []*batch) {
	for _, p := range batches {
		m.sink.force(Event{Kind: Lost, Epoch: m.epoch, View: m.installed, Data: p.data}, !p.large)
	}
}

// observe takes an event of the group from within an epoch. It keeps none of
// the memory of e.Data.
func (m *machine) observe(e *cpg.Event) {
	if !m.live() {
		return
	}
	switch e.Kind {
	case cpg.Message:
		m.receive(e.From, e.Data)
	case cpg.MembersChanged:
		m.membersChanged(e)
	case cpg.RingChanged:
		m.ring, m.nodes = e.Ring, slices.Sorted(slices.Values(e.Nodes))
		clear(m.unaware)
		m.begin(0)
	case cpg.Stalled:
		m.stalled = true
		m.withdrawQuorum(cmp.Or(e.Err, ipc.ErrStalled))
	case cpg.Resumed:
		m.stalled = false
		m.recheckQuorum()
	case cpg.Lost:
		m.packetDropped(e.Data)
	}
}

// membersChanged takes a change of the group's processes.
func (m *machine) membersChanged(e *cpg.Event) {
	r := &m.round
	m.members = e.Members
	m.excluded, m.vanished = within(m.excluded, m.members), without(m.vanished, m.members)
	m.tooOld = within(m.tooOld, m.members)
	for _, c := range e.Left {
		delete(m.silence, c.Member)
		delete(m.unaware, c.Member)
		m.noteDeparture(c)
	}
	// A node that lists a ghost is not told when a process joins under that pid, so not all
	// members need see this change. A view that leaves someone out therefore ends at a call,
	// which all do see. Only the loss of one of its own members ends it at once.
	if r.phase == running && r.view.Excluded != nil && without(r.members, m.members) == nil {
		m.restartRound()
	} else {
		m.begin(0)
	}
}

// packetDropped takes a packet of this member that the daemon has dropped. The others
// ignore what follows a gap, so this member calls a new round.
func (m *machine) packetDropped(data []byte) {
	p, err := parsePacket(data)
	switch {
	case err != nil:
	case p.kind == callPacket && p.round == m.probeName:
		m.probeName = 0
	case p.kind != callPacket && p.round == m.round.name,
		p.kind == callPacket && (m.round.name == 0 || m.round.name == p.supersedes() || m.round.supersedeAny):
		m.round.callDue = true
	}
}

// observeQuorum takes a state of this node's quorum.
func (m *machine) observeQuorum(s quorum.State) {
	m.quorum = s
	switch {
	case !m.live():
	case s.Status == quorum.Unknown:
		m.withdrawQuorum(s.Err)
	case s.Status == quorum.Inquorate:
		m.withdrawQuorum(m.inquorate())
	default:
		m.recheckQuorum()
	}
}

// recheckQuorum calls a new round if this member has gained quorum since its vote.
func (m *machine) recheckQuorum() {
	if r := &m.round; r.seq > 0 && !r.votedQuorate && m.knowsVerdict() && m.quorum.Status == quorum.Quorate {
		r.callDue = true
	}
}

// knowsVerdict reports whether the quorum state is about the group's ring.
func (m *machine) knowsVerdict() bool {
	q := &m.quorum
	switch {
	case m.stalled, q.Status == quorum.Unknown, m.nodes == nil:
		return false
	case m.allowNoProvider && q.Status == quorum.Quorate && q.Ring.Seq == 0:
		return true // Before corosync 3.1, a daemon without a provider gives one verdict for all rings.
	}
	// Before corosync 3.1 the state's ring has no node.
	return q.Ring.Seq == m.ring.Seq && slices.Equal(q.Members, m.nodes)
}

// withdrawQuorum stops the program and takes back a vote that said quorate.
func (m *machine) withdrawQuorum(cause error) {
	m.loseQuorum(cause)
	if m.round.votedQuorate {
		m.abandonRound()
	}
}

// loseQuorum tells the program to stop acting, if it is allowed to act.
func (m *machine) loseQuorum(cause error) {
	if m.mayAct {
		m.mayAct = false
		m.force(Event{Kind: QuorumLost, Err: wrap("quorum", cause)})
	}
}

// changing reports whether the group is between two views.
func (m *machine) changing() bool { return m.live() && m.round.phase != running }
