package view

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

// A simCluster is a model of corosync with machines on it. Every queue between a
// daemon, a machine and a program advances by itself, at random.
type simCluster struct {
	rng   *rand.Rand
	procs []*proc
	rings []*ring
	sent  int

	excluding bool // The members have ExcludeAfter set.

	// After a discarded leave or join, a node's list of the group is wrong until the next ring.
	ghosts, unlisted map[ipc.NodeID][]cpg.Member

	verdicts map[verdict]bool // all that corosync has given
	seqs     map[uint64]bool  // all ring sequences so far
	breach   error            // the first that only the whole cluster shows
	reached  map[string]int   // how often the schedule has reached each rare case
}

type verdict struct {
	ring    ipc.RingID
	quorate bool
}

type ring struct {
	id      ipc.RingID
	nodes   []ipc.NodeID
	quorate bool
}

// A proc is a process, and its connection to a daemon.
type proc struct {
	cpg.Member
	machine   machine
	epoch     ipc.Epoch
	joined    bool
	stalled   bool
	frozen    bool               // The whole process is stopped.
	hung      bool               // The program takes no events, but the library runs.
	away      bool               // The process has ended, and is not started again yet.
	toDiscard map[ipc.NodeID]int // how many more of a node's messages the daemon discards

	requests [][]byte
	events   []cpg.Event
	states   []quorum.State

	// The program's side.
	stream    []Event
	taken     int
	view      ID
	accepted  map[string]ID
	queueFull bool // the queue is full
}

func newSimCluster(seed uint64) *simCluster {
	w := &simCluster{
		rng:    rand.New(rand.NewPCG(seed, 0)),
		ghosts: map[ipc.NodeID][]cpg.Member{}, unlisted: map[ipc.NodeID][]cpg.Member{},
		verdicts: map[verdict]bool{}, seqs: map[uint64]bool{4: true}, reached: map[string]int{},
	}
	r := &ring{id: ipc.RingID{Node: 1, Seq: 4}, quorate: true}
	for node := range ipc.NodeID(1 + w.rng.IntN(5)) {
		r.nodes = append(r.nodes, node+1)
		for pid := range 1 + w.rng.Uint32N(5)/4 {
			p := &proc{Member: cpg.Member{Node: node + 1, PID: pid}, accepted: map[string]ID{}}
			p.machine = machine{sink: p, maxMessage: 1 << 20}
			w.procs = append(w.procs, p)
		}
	}
	w.rings = []*ring{r}
	w.sendQuorum(r)
	return w
}

func (r *ring) state() quorum.State {
	s := quorum.State{Status: quorum.Inquorate, Ring: r.id, Members: r.nodes}
	if r.quorate {
		s.Status = quorum.Quorate
	}
	return s
}

func (p *proc) push(e Event) error {
	if p.queueFull {
		return ipc.ErrSlowConsumer
	}
	p.force(e, false)
	return nil
}

func (p *proc) pushPack(epoch ipc.Epoch, v *View, from Member, body []byte) error {
	if p.queueFull {
		return ipc.ErrSlowConsumer
	}
	p.force(Event{Kind: Message, Epoch: epoch, View: v, From: from, Data: bytes.Clone(body)}, true)
	return nil
}

func (p *proc) force(e Event, packed bool) {
	for _, e.Data = range (&batch{e.Data, !packed}).messages(nil) {
		p.stream = append(p.stream, e)
	}
}

func (w *simCluster) ringOf(p *proc) *ring {
	return w.rings[slices.IndexFunc(w.rings, func(r *ring) bool { return slices.Contains(r.nodes, p.Node) })]
}

// group returns the group's members on some nodes.
func (w *simCluster) group(nodes []ipc.NodeID) (procs []*proc, members []cpg.Member) {
	for _, p := range w.procs {
		if p.joined && slices.Contains(nodes, p.Node) {
			procs, members = append(procs, p), append(members, p.Member)
		}
	}
	return procs, members
}

func (w *simCluster) broadcast(nodes []ipc.NodeID, e cpg.Event) {
	procs, members := w.group(nodes)
	if e.Kind == cpg.MembersChanged {
		e.Members = members
	}
	for _, p := range procs {
		if e.Kind == cpg.Message && p.toDiscard[e.From.Node] > 0 {
			p.toDiscard[e.From.Node]--
		} else {
			p.events = append(p.events, e)
		}
	}
}

// listed returns the group as the daemon of a node lists it.
func (w *simCluster) listed(node ipc.NodeID, r *ring) []cpg.Member {
	_, members := w.group(r.nodes)
	members = append(without(members, w.unlisted[node]), w.ghosts[node]...)
	slices.SortFunc(members, compareProcesses)
	return members
}

// report tells the ring that p has joined or gone. The daemons of some nodes discard
// that, and one whose list is right already says nothing.
func (w *simCluster) report(p *proc, discarding []ipc.NodeID) {
	r, one := w.ringOf(p), []cpg.Member{p.Member}
	e, cured, caused := cpg.Event{Kind: cpg.MembersChanged, Joined: changes(one, cpg.ReasonJoin)}, w.ghosts, w.unlisted
	if !p.joined {
		e, cured, caused = cpg.Event{Kind: cpg.MembersChanged, Left: changes(one, cpg.ReasonProcDown)}, w.unlisted, w.ghosts
	}
	for _, node := range r.nodes {
		switch {
		case slices.Contains(cured[node], p.Member):
			cured[node] = without(cured[node], one)
		case slices.Contains(discarding, node):
			caused[node] = append(caused[node], p.Member)
		default:
			w.tellNode(node, r, e)
		}
	}
}

func (w *simCluster) tellNode(node ipc.NodeID, r *ring, e cpg.Event) {
	e.Members = w.listed(node, r)
	procs, _ := w.group([]ipc.NodeID{node})
	for _, p := range procs {
		p.events = append(p.events, e)
	}
}

// correctList is how a daemon mends its list when it leaves a ring.
func (w *simCluster) correctList(node ipc.NodeID, r *ring) {
	if ghosts := w.ghosts[node]; ghosts != nil {
		delete(w.ghosts, node)
		w.tellNode(node, r, cpg.Event{Kind: cpg.MembersChanged, Left: changes(ghosts, cpg.ReasonProcDown)})
	}
	if unlisted := w.unlisted[node]; unlisted != nil {
		delete(w.unlisted, node)
		w.tellNode(node, r, cpg.Event{Kind: cpg.MembersChanged, Joined: changes(unlisted, cpg.ReasonNodeUp)})
	}
}

func changes(members []cpg.Member, reason cpg.Reason) (list []cpg.Change) {
	for _, m := range members {
		list = append(list, cpg.Change{Member: m, Reason: reason})
	}
	return list
}

func (w *simCluster) join(p *proc, discarding ...ipc.NodeID) {
	if p.joined || len(p.events) > 0 || p.frozen || p.hung || p.away {
		return
	}
	r := w.ringOf(p)
	p.joined, p.queueFull, p.stalled, p.requests = true, false, false, nil
	p.epoch++
	p.machine.connect(p.epoch, Member{p.Member, w.rng.Uint64()})
	w.report(p, discarding)
	p.events = append(p.events, cpg.Event{Kind: cpg.RingChanged, Ring: r.id, Nodes: r.nodes})
}

// crash ends a membership, of which the process may have seen only a part.
func (w *simCluster) crash(p *proc, discarding ...ipc.NodeID) {
	if p.joined {
		p.joined = false
		p.events = append(p.events[:w.rng.IntN(len(p.events)+1)], cpg.Event{Kind: cpg.Disconnected, Err: ipc.ErrDisconnected})
		w.report(p, discarding)
	}
}

// order delivers the oldest request of p on some nodes.
func (w *simCluster) order(p *proc, nodes []ipc.NodeID) bool {
	if !p.joined || len(p.requests) == 0 {
		return false
	}
	w.broadcast(nodes, cpg.Event{Kind: cpg.Message, From: p.Member, Data: p.requests[0]})
	p.requests = p.requests[1:]
	return true
}

func (w *simCluster) drop(p *proc) {
	if p.joined && len(p.requests) > 0 {
		p.events = append(p.events, cpg.Event{Kind: cpg.Lost, Data: p.requests[0]})
		p.requests = p.requests[1:]
	}
}

// regroup forms up to n new rings, from any old ones.
func (w *simCluster) regroup(n int) {
	var seq uint64
	var all []ipc.NodeID
	for _, r := range w.rings {
		seq, all = max(seq, r.id.Seq), append(all, r.nodes...)
	}
	for seq += 4; w.seqs[seq]; {
		seq++
	}
	w.seqs[seq] = true
	slices.Sort(all)
	sides := make([][]ipc.NodeID, n)
	for _, node := range all {
		i := w.rng.IntN(n)
		sides[i] = append(sides[i], node)
	}
	var rings []*ring
	for _, side := range slices.DeleteFunc(sides, func(s []ipc.NodeID) bool { return s == nil }) {
		r := &ring{ipc.RingID{Node: side[0], Seq: seq}, side, 2*len(side) > len(all)}
		if w.rng.IntN(6) == 0 {
			r.quorate = !r.quorate // as a quorum device can decide
		}
		rings = append(rings, r)
		for _, old := range w.rings {
			w.transit(old, r)
		}
		w.broadcast(side, cpg.Event{Kind: cpg.RingChanged, Ring: r.id, Nodes: side})
		w.sendQuorum(r)
	}
	// A daemon can discard the first messages of a node that it has merged with.
	for _, p := range w.procs {
		p.toDiscard = map[ipc.NodeID]int{}
		if node := all[w.rng.IntN(len(all))]; w.rng.IntN(3) == 0 && !slices.Contains(w.ringOf(p).nodes, node) {
			p.toDiscard[node] = 1 + w.rng.IntN(3)
		}
	}
	w.rings = rings
}

// mergeAndDiscard forms one ring, in which a node discards the leave or the join of p if
// it has just merged with p's node.
func (w *simCluster) mergeAndDiscard(p *proc) {
	before := w.ringOf(p).nodes
	w.regroup(1)
	var discarding []ipc.NodeID
	for _, node := range w.rings[0].nodes {
		if !slices.Contains(before, node) && w.rng.IntN(3) > 0 {
			discarding = append(discarding, node)
		}
	}
	switch {
	case discarding == nil:
	case p.joined:
		w.crash(p, discarding...)
		p.away = w.rng.IntN(3) > 0
		w.reached["a discarded leave"]++
	default:
		w.join(p, discarding...)
	}
}

// restartAll restarts all daemons without their stored ring sequences.
func (w *simCluster) restartAll() {
	for _, p := range w.procs {
		w.crash(p)
		p.states = append(p.states, quorum.State{Err: ipc.ErrDisconnected})
	}
	before := w.rings[0].id.Seq
	for _, r := range w.rings {
		r.id.Seq = 0
	}
	if w.regroup(1 + w.rng.IntN(2)); w.rings[0].id.Seq < before {
		w.reached["a falling ring sequence"]++
	}
}

// transit sends the membership changes to the nodes that pass from one ring to
// another.
func (w *simCluster) transit(from, to *ring) {
	only := func(nodes, other []ipc.NodeID, in bool) []ipc.NodeID {
		return slices.DeleteFunc(slices.Clone(nodes), func(n ipc.NodeID) bool { return slices.Contains(other, n) != in })
	}
	remaining := only(from.nodes, to.nodes, true)
	procs, _ := w.group(remaining)
	for _, p := range procs {
		for w.rng.IntN(2) == 0 && w.order(p, remaining) { // what the others never get
		}
	}
	for _, node := range remaining {
		w.correctList(node, from)
	}
	if _, gone := w.group(only(from.nodes, to.nodes, false)); gone != nil {
		w.broadcast(remaining, cpg.Event{Kind: cpg.MembersChanged, Left: changes(gone, cpg.ReasonNodeDown)})
	}
	if _, come := w.group(only(to.nodes, from.nodes, false)); come != nil {
		_, members := w.group(to.nodes)
		for _, p := range procs {
			p.events = append(p.events, cpg.Event{Kind: cpg.MembersChanged, Members: members, Joined: changes(come, cpg.ReasonNodeUp)})
		}
	}
}

func (w *simCluster) sendQuorum(r *ring) {
	w.verdicts[verdict{r.id, r.quorate}] = true
	for _, p := range w.procs {
		if slices.Contains(r.nodes, p.Node) {
			p.states = append(p.states, r.state())
		}
	}
}

func (w *simCluster) toggleStall(p *proc) {
	if !p.joined {
		return
	}
	kind := cpg.Resumed
	if p.stalled = !p.stalled; p.stalled {
		kind = cpg.Stalled
	}
	p.events = append(p.events, cpg.Event{Kind: kind})
}

func (w *simCluster) observe(p *proc) bool {
	if len(p.events) == 0 {
		return false
	}
	e := p.events[0]
	if p.events = p.events[1:]; e.Kind == cpg.Disconnected {
		p.machine.disconnect(e.Err)
	} else if p.machine.observe(&e); p.machine.failure != nil {
		w.crash(p)
	}
	w.checkOneViewAtATime(p)
	return true
}

// checkOneViewAtATime compares the members of a ring that have read all its events.
func (w *simCluster) checkOneViewAtATime(p *proc) {
	current := func(q *proc) bool { return q.joined && len(q.events) == 0 && q.machine.live() }
	for _, q := range w.procs {
		a, b := &q.machine, &p.machine
		switch {
		case !current(p), !current(q), a.ring != b.ring, a.round.phase != running:
		case b.round.phase == running && a.round.name != b.round.name:
			w.breach = cmp.Or(w.breach, fmt.Errorf("%v and %v run at the same time", a.installed, b.installed))
		case b.mayAct && b.round.name == a.round.name && slices.Contains(a.installed.Excluded, p.Member):
			w.breach = cmp.Or(w.breach, fmt.Errorf("%v still acts, though it is left out of %v", p.Member, a.installed))
		}
	}
}

func (p *proc) observeQuorum() bool {
	if len(p.states) == 0 {
		return false
	}
	p.machine.observeQuorum(p.states[0])
	p.states = p.states[1:]
	return true
}

func (p *proc) transmit() bool {
	b := p.machine.write(nil)
	if b != nil {
		p.requests = append(p.requests, b)
	}
	return b != nil
}

// stateOf is what a member hands over for a view.
func stateOf(m Member, v *View) []byte {
	switch label := fmt.Appendf(nil, "%x in %v", m.Incarnation, v); (m.Incarnation + uint64(v.ID)) % 16 {
	case 0:
		return []byte{}
	case 1:
		return append(label, make([]byte, 2*maxPayload-len(label))...)
	default:
		return label
	}
}

// take lets the program take an event.
func (p *proc) take() bool {
	if p.taken == len(p.stream) || p.hung {
		return false
	}
	e := p.stream[p.taken]
	p.taken++
	switch e.Kind {
	case Installed:
		p.view = e.View.ID
	case Exchange:
		self := e.View.Members[slices.IndexFunc(e.View.Members, func(m Member) bool { return m.Member == p.Member })]
		if err := p.machine.handOver(e.View.ID, stateOf(self, e.View)); err != nil {
			panic(err)
		}
	}
	return true
}

// send sends a message whose label sorts behind all earlier ones.
func (w *simCluster) send(p *proc) {
	w.sent++
	message := fmt.Appendf(nil, "%0*d", labelSize, w.sent)
	if w.rng.IntN(40) == 0 {
		message = append(message, make([]byte, w.rng.IntN(3*maxPayload))...)
	}
	if !p.frozen && p.machine.checkMessage(p.view, message) == nil && !p.machine.outbox.full() {
		p.machine.outbox.add(message)
		p.accepted[label(message)] = p.view
	}
}

const labelSize = 8

func label(message []byte) string { return fmt.Sprintf("%s+%d", message[:labelSize], len(message)) }

// advance moves one of the queues of p, and reports whether it was not empty.
func (w *simCluster) advance(p *proc, queue int) bool {
	if p.frozen && queue != 3 {
		return false
	}
	switch queue {
	case 0:
		return w.observe(p)
	case 1:
		return p.observeQuorum()
	case 2:
		return p.transmit()
	case 3:
		return w.order(p, w.ringOf(p).nodes)
	}
	return p.take()
}

const queues = 5

func (w *simCluster) fault(p *proc) {
	switch w.rng.IntN(20) {
	case 0, 1:
		w.regroup(1)
	case 2, 3:
		w.regroup(2 + w.rng.IntN(2))
	case 4:
		w.crash(p)
	case 5, 6, 7:
		w.drop(p)
	case 8:
		r := w.ringOf(p)
		r.quorate = !r.quorate
		w.sendQuorum(r)
	case 9:
		p.states = append(p.states, quorum.State{Err: errors.New("the quorum connection broke")}, w.ringOf(p).state())
	case 10:
		w.toggleStall(p)
	case 11:
		p.queueFull = true
	case 12:
		w.tick(p)
		w.tick(p)
	case 13, 14:
		p.frozen = !p.frozen
	case 15:
		p.hung = !p.hung
	case 16:
		p.frozen, p.hung, p.away = false, false, false
	case 17, 18:
		w.mergeAndDiscard(p)
	case 19:
		w.restartAll()
	}
}

func (w *simCluster) tick(p *proc) {
	if !p.frozen {
		p.machine.tick()
	}
	if p.machine.failure != nil {
		w.crash(p)
	}
}

func (w *simCluster) probe(p *proc) {
	if w.excluding && !p.frozen {
		p.machine.probe()
	}
}

// run takes random steps. The rate of faults changes every 200 steps, so that they
// hit every phase.
func (w *simCluster) run(steps int) {
	for odds := 0; steps > 0; steps-- {
		if steps%200 == 0 {
			odds = 8 << w.rng.IntN(7)
		}
		switch p := w.procs[w.rng.IntN(len(w.procs))]; {
		case w.rng.IntN(cmp.Or(odds, 64)*len(w.procs)) == 0:
			w.fault(p)
		case w.rng.IntN(30) == 0:
			if w.join(p); p.stalled {
				w.toggleStall(p)
			}
		case w.rng.IntN(12) == 0:
			w.send(p)
		case w.rng.IntN(4) == 0:
			w.probe(p)
		default:
			for queue := w.rng.IntN(queues); w.advance(p, queue) && w.rng.IntN(4) > 0; {
			}
		}
	}
}

// runUntilIdle runs without faults until nothing moves and all are in a view, and
// reports whether that happened.
func (w *simCluster) runUntilIdle() bool { return w.runUntilViews(w.procs) }

// runUntilViews is runUntilIdle that asks for a view only on some processes.
func (w *simCluster) runUntilViews(procs []*proc) bool {
	for range 10_000 {
		moved := false
		for _, p := range w.procs {
			if p.queueFull = false; p.stalled {
				w.toggleStall(p)
			}
			w.join(p)
			for queue := range queues {
				moved = w.advance(p, queue) || moved
			}
		}
		switch {
		case moved:
		case !slices.ContainsFunc(procs, func(p *proc) bool { return p.machine.changing() }):
			return true
		default:
			// The members' clocks are not in step.
			p := w.procs[w.rng.IntN(len(w.procs))]
			w.tick(p)
			w.probe(p)
		}
	}
	return false
}

// String describes each process, for the message of a failed test.
func (w *simCluster) String() string {
	var b []byte
	for _, p := range w.procs {
		m := &p.machine
		b = fmt.Appendf(b, "\n%v: ring %v, frozen %t, hung %t, away %t; round %x, phase %d, lists %v, leaves out %v, awaits %v",
			p.Member, w.ringOf(p).id, p.frozen, p.hung, p.away, m.round.name, m.round.phase, m.members, m.excluded, m.unanswered())
	}
	return string(b)
}
