package schedules

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/core"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

// This file is the model of corosync.

// A node is a machine with its daemon.
type node struct {
	id     ipc.NodeID
	rate   float64 // of its clock
	booted time.Duration
	off    bool
	dir    *core.Saved

	side     int           // Nodes on one side reach each other.
	notices  time.Duration // how long after a break it has a new ring
	dead     bool          // The daemon is not running.
	pausedAt time.Duration
	stalled  bool
	hasToken bool          // The daemon has woken with its old ring's token.
	lossy    time.Duration // Until then the ring goes on, but no other node gets what this one sends.
	deaf     bool          // Until its next ring it passes the token on, but neither gets nor sends a message.

	ring     *ring
	seq      uint64
	listed   []cpg.Member
	outgoing []packet
	held     []packet // They are behind one that this node is missing.
	formAt   time.Duration
}

type ring struct {
	id       ipc.RingID
	nodes    []*node
	quorate  bool
	formedAt time.Duration
	brokenAt time.Duration
}

// A packet is a message, or with a reason a join or a departure.
type packet struct {
	from   cpg.Member
	data   []byte
	reason cpg.Reason
	at     time.Duration
	common bool // Only a deaf node has missed it.
}

func (r *ring) ids() (ids []ipc.NodeID) {
	for _, n := range r.nodes {
		ids = append(ids, n.id)
	}
	return ids
}

func (r *ring) state() quorum.State {
	s := quorum.State{Status: quorum.Inquorate, Ring: r.id, Members: r.ids()}
	if r.quorate {
		s.Status = quorum.Quorate
	}
	return s
}

func (n *node) runs() bool { return !n.off && !n.dead && n.pausedAt == 0 }

// works reports whether the token goes round.
func (r *ring) works() bool {
	return !slices.ContainsFunc(r.nodes, func(n *node) bool { return n.ring != r || !n.runs() || n.side != r.nodes[0].side })
}

func (w *world) tell(n *node, e cpg.Event) {
	for _, p := range w.procs {
		if p.node == n && p.link == joined {
			p.events = append(p.events, e)
		}
	}
}

func (w *world) tellQuorum(n *node, s quorum.State) {
	for _, p := range w.procs {
		if p.node == n && p.link != apart {
			p.states = append(p.states, s)
		}
	}
}

func (w *world) setListed(n *node, members []cpg.Member, reason cpg.Reason) {
	slices.SortFunc(members, func(a, b cpg.Member) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.PID, b.PID)) })
	changes := func(list, other []cpg.Member) (missing []cpg.Change) {
		for _, m := range list {
			if !slices.Contains(other, m) {
				missing = append(missing, cpg.Change{Member: m, Reason: reason})
			}
		}
		return missing
	}
	e := cpg.Event{Kind: cpg.MembersChanged, Members: members, Joined: changes(members, n.listed), Left: changes(n.listed, members)}
	if n.listed = members; e.Joined != nil || e.Left != nil {
		w.tell(n, e)
	}
}

func (w *world) deliver(n *node, k packet) {
	others := func() []cpg.Member {
		return slices.DeleteFunc(slices.Clone(n.listed), func(m cpg.Member) bool { return m == k.from })
	}
	switch k.reason {
	case 0:
		w.tell(n, cpg.Event{Kind: cpg.Message, From: k.from, Data: k.data})
	case cpg.ReasonJoin:
		i := slices.IndexFunc(w.procs, func(p *proc) bool { return p.node == n && p.Member == k.from && p.link == joining })
		if i >= 0 {
			w.procs[i].connect()
		}
		if w.setListed(n, append(others(), k.from), k.reason); i >= 0 {
			w.procs[i].events = append(w.procs[i].events, cpg.Event{Kind: cpg.RingChanged, Ring: n.ring.id, Nodes: n.ring.ids()})
		}
	default:
		w.setListed(n, others(), k.reason)
	}
}

// transmit is a node's turn with the token.
func (w *world) transmit(n *node) {
	r := n.ring
	if len(n.outgoing) == 0 || n.deaf || !n.runs() || !r.works() && !n.hasToken {
		return
	}
	for _, k := range n.outgoing {
		for _, to := range r.nodes {
			switch {
			case to != n && !r.works():
			case to.deaf:
				missed := k
				missed.common = n.lossy == 0
				to.held = append(to.held, missed)
			case len(to.held) > 0, to != n && n.lossy != 0:
				to.held = append(to.held, k)
			default:
				w.deliver(to, k)
			}
		}
	}
	n.outgoing, n.hasToken = nil, false
}

func (w *world) stepDaemon(n *node) {
	const stallTimeout = 2 * time.Second
	if n.pausedAt != 0 && !n.stalled && w.now-n.pausedAt > stallTimeout {
		n.stalled = true
		w.tell(n, cpg.Event{Kind: cpg.Stalled, Err: ipc.ErrStalled})
		w.tellQuorum(n, quorum.State{Err: ipc.ErrStalled})
	}
	if n.lossy != 0 && w.now >= n.lossy { // The others give up on it.
		n.lossy, n.side = 0, 100+int(n.id)
		for _, o := range w.nodes {
			if o != n {
				o.notices = 200 * time.Millisecond
			}
		}
	}
	if n.ring == nil {
		return
	}
	if n.ring.works() {
		n.ring.brokenAt = 0
	} else if n.ring.brokenAt == 0 {
		n.ring.brokenAt = w.now
	}
	var reachable []*node
	for _, o := range w.nodes {
		if o.runs() && o.side == n.side {
			reachable = append(reachable, o)
		}
	}
	switch {
	case !n.runs(), reachable[0] != n, n.ring.brokenAt == 0 && len(n.held) == 0 && slices.Equal(reachable, n.ring.nodes):
		n.formAt = 0
	case n.ring.brokenAt == 0 && slices.Equal(reachable, n.ring.nodes) && slices.ContainsFunc(reachable, func(o *node) bool { return o.lossy != 0 || o.deaf }):
	case n.formAt == 0 && n.ring.brokenAt != 0:
		n.formAt = max(n.ring.brokenAt+n.notices, w.now+200*time.Millisecond)
	case n.formAt == 0:
		n.formAt = w.now + w.between(200*time.Millisecond, 1500*time.Millisecond)
	case w.now >= n.formAt:
		w.form(reachable)
	}
}

// form makes a new ring. Nodes that come from one ring first deliver what they have of it,
// even if something from the other side is missing before that.
func (w *world) form(nodes []*node) {
	r := &ring{nodes: nodes, quorate: 2*len(nodes) > len(w.nodes), formedAt: w.now}
	var all []cpg.Member
	last := map[*ring][]packet{}
	for _, n := range nodes {
		r.id = ipc.RingID{Node: nodes[0].id, Seq: max(r.id.Seq, n.seq+4)}
		for n.ring != nil && len(n.outgoing) > 0 && n.outgoing[0].at <= n.ring.brokenAt+5*step {
			last[n.ring], n.outgoing = append(last[n.ring], n.outgoing[0]), n.outgoing[1:]
		}
	}
	for _, n := range nodes {
		apart := func(m cpg.Member) bool {
			return !slices.ContainsFunc(nodes, func(o *node) bool { return o.id == m.Node && o.ring == n.ring })
		}
		recovers := slices.ContainsFunc(nodes, func(o *node) bool { return o.ring == n.ring && !o.deaf })
		for _, k := range slices.Concat(n.held, last[n.ring]) {
			if !apart(k.from) || k.common && recovers {
				w.deliver(n, k)
			}
		}
		w.setListed(n, slices.DeleteFunc(slices.Clone(n.listed), apart), cpg.ReasonNodeDown)
		all = append(all, slices.DeleteFunc(slices.Clone(n.listed), func(m cpg.Member) bool { return m.Node != n.id })...)
	}
	for _, n := range nodes {
		n.ring, n.seq, n.held, n.formAt, n.hasToken, n.deaf, n.notices = r, r.id.Seq, nil, 0, false, false, outage
		w.setListed(n, slices.Clone(all), cpg.ReasonNodeUp)
		w.tell(n, cpg.Event{Kind: cpg.RingChanged, Ring: r.id, Nodes: r.ids()})
		w.tellQuorum(n, r.state())
	}
	w.logf("ring %v has the nodes %v", r.id, r.ids())
}

// partition gives each group a side of its own. Without groups it heals the network.
func (w *world) partition(groups ...[]ipc.NodeID) {
	w.logf("partition %v", groups)
	for _, n := range w.nodes {
		n.side = 1 + slices.IndexFunc(groups, func(g []ipc.NodeID) bool { return slices.Contains(g, n.id) })
	}
}

// cutOneWay cuts a node off so that it notices only after a time.
func (w *world) cutOneWay(n *node, notices time.Duration) {
	w.partition([]ipc.NodeID{n.id})
	n.notices = notices
}

func (w *world) pause(n *node) {
	if n.runs() {
		w.logf("daemon %d pauses", n.id)
		n.pausedAt = w.now
	}
}

func (w *world) resume(n *node) {
	if n.pausedAt != 0 {
		w.logf("daemon %d resumes", n.id)
		if n.pausedAt, n.hasToken = 0, true; n.stalled {
			w.tell(n, cpg.Event{Kind: cpg.Resumed})
			w.tellQuorum(n, n.ring.state())
		}
		n.stalled = false
	}
}

func (w *world) killDaemon(n *node) {
	w.logf("daemon %d dies", n.id)
	for _, p := range w.procs {
		if p.node == n {
			p.hangUp(ipc.ErrDisconnected)
		}
	}
	n.dead, n.pausedAt, n.stalled, n.deaf, n.lossy, n.ring, n.listed, n.outgoing, n.held = true, 0, false, false, 0, nil, nil, nil, nil
}

func (w *world) startDaemon(n *node) {
	if n.off {
		n.off, n.booted = false, w.now
	}
	if n.dead {
		n.dead = false
		w.form([]*node{n})
	}
}

// powerOff ends all work on a node, and the record of its boot.
func (w *world) powerOff(n *node) {
	for _, p := range slices.Clone(w.procs) {
		if p.node == n {
			p.crash()
		}
	}
	w.killDaemon(n)
	w.work = slices.DeleteFunc(w.work, func(h *holder) bool { return h.proc.node == n })
	if n.off = true; n.dir != nil {
		n.dir.Record = n.dir.Due
	}
}
