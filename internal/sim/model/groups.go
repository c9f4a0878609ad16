package model

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// A member is a process in a group.
type member struct {
	node ipc.NodeID
	pid  uint32
}

func (m member) compare(other member) int {
	return cmp.Or(cmp.Compare(m.node, other.node), cmp.Compare(m.pid, other.pid))
}

// A reason says why members come or go.
type reason uint32

const (
	noReason reason = iota
	reasonJoin
	reasonLeave
	reasonNodeDown
	reasonNodeUp
	reasonProcDown
)

const addressSize = 24

func putMembers(m wire.Message, off int, members []member, why reason) {
	const nodeAt, pidAt, reasonAt = 0, 8, 16
	for i, member := range members {
		at := off + i*addressSize
		m.PutU32(at+nodeAt, uint32(member.node))
		m.PutU32(at+pidAt, member.pid)
		m.PutU32(at+reasonAt, uint32(why))
	}
}

// DropGroupChanges has the daemon discard the next count joins and leaves that
// other nodes send.
func (n *Node) DropGroupChanges(count int) { n.daemon.toDiscard = count }

// deliverChange hands a join or leave on this node to all members of the ring. A
// daemon ignores the join of a process that it has in the group already.
func (d *daemon) deliverChange(name string, m member, why reason) {
	for _, peer := range d.members {
		switch {
		case peer != d && countDown(&peer.toDiscard):
			peer.logf("discarded a join or leave of node %d in group %q, as the test has asked", d.id, name)
		case why != reasonJoin || !slices.Contains(peer.groups[name], m):
			peer.changeGroup(name, []member{m}, why)
		}
	}
}

// changeGroup adds or removes members, and tells this daemon's clients.
func (d *daemon) changeGroup(name string, changed []member, why reason) {
	const membersAt, joinedAt, leftAt, listsAt = 160, 168, 176, 184
	members := slices.DeleteFunc(d.groups[name], func(m member) bool { return slices.Contains(changed, m) })
	changedAt := leftAt
	if why == reasonJoin || why == reasonNodeUp {
		members, changedAt = append(members, changed...), joinedAt
		slices.SortFunc(members, member.compare)
	}
	if d.groups[name] = members; len(members) == 0 {
		delete(d.groups, name)
	}

	m := newMessage(cpgwire.MembersEvent, listsAt+(len(members)+len(changed))*addressSize)
	cpgwire.PutName(m, eventGroupAt, name)
	m.PutU32(membersAt, uint32(len(members)))
	m.PutU32(changedAt, uint32(len(changed)))
	putMembers(m, listsAt, members, noReason)
	putMembers(m, listsAt+len(members)*addressSize, changed, why)
	for _, c := range d.clients {
		if c.listensTo(name) {
			c.cpg.interrupted = true
			c.event(m)
		}
	}
}

// membersOn returns the groups' members on one node, as this daemon knows them.
func (d *daemon) membersOn(node ipc.NodeID) iter.Seq2[string, member] {
	return func(yield func(string, member) bool) {
		for _, name := range slices.Sorted(maps.Keys(d.groups)) {
			for _, m := range slices.Clone(d.groups[name]) {
				if m.node == node && !yield(name, m) {
					return
				}
			}
		}
	}
}

// changeGroups is changeGroup for several groups, in the order of their names.
func (d *daemon) changeGroups(changed map[string][]member, why reason) {
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		d.changeGroup(name, changed[name], why)
	}
}

// syncGroups brings the groups into line with a new ring. Every node is believed
// about its own processes, which also repairs a discarded join or leave.
func (d *daemon) syncGroups(t transition) {
	down, up := map[string][]member{}, map[string][]member{}
	for _, gone := range t.left {
		for name, m := range d.membersOn(gone.id) {
			down[name] = append(down[name], m)
		}
	}
	d.changeGroups(down, reasonNodeDown)
	for _, peer := range d.members {
		for name, m := range peer.membersOn(peer.id) {
			if !slices.Contains(d.groups[name], m) {
				up[name] = append(up[name], m)
			}
		}
	}
	d.changeGroups(up, reasonNodeUp)
	for _, peer := range d.members {
		for name, m := range d.membersOn(peer.id) {
			if !slices.Contains(peer.groups[name], m) {
				d.changeGroup(name, []member{m}, reasonProcDown)
			}
		}
	}

	m := d.ringEvent()
	for c := range d.clientsOf(CPG) {
		if !c.cpg.finalized {
			c.event(m)
		}
	}
}

func (d *daemon) ringEvent() wire.Message {
	const size, nodeAt, seqAt, countAt, nodesAt = 48, 24, 32, 40, 44
	m := newMessage(cpgwire.RingEvent, size+4*len(d.members))
	m.PutU32(nodeAt, uint32(d.ring.Node))
	m.PutU64(seqAt, d.ring.Seq)
	m.PutU32(countAt, uint32(len(d.members)))
	putNodes(m, nodesAt, ids(d.members))
	return m
}
