package model

import (
	"cmp"
	"slices"

	"github.com/go-corosync/corosync/ipc"
)

// seqStep is by how much corosync raises the sequence number for a new ring.
const seqStep = 4

// regroup gives each set of daemons that can talk a ring, unless it has one.
// Where some of a set's nodes do not reach each other, lower ids come first. One
// daemon that looks for a new ring makes its whole set notice a partition.
func (c *Cluster) regroup() {
	var scheduled []*daemon
	for _, n := range c.nodes {
		if n.Scheduled() {
			scheduled = append(scheduled, n.daemon)
		}
	}
	slices.SortFunc(scheduled, func(a, b *daemon) int { return cmp.Compare(a.id, b.id) })

	for len(scheduled) > 0 {
		var set, rest []*daemon
		for _, d := range scheduled {
			if slices.ContainsFunc(set, func(other *daemon) bool { return !c.reaches(d.Node, other.Node) }) {
				rest = append(rest, d)
			} else {
				set = append(set, d)
			}
		}
		switch {
		case !slices.ContainsFunc(set, func(d *daemon) bool { return d.ring != set[0].ring || !slices.Equal(d.members, set) }):
			resume(set)
		case slices.ContainsFunc(set, func(d *daemon) bool { return !d.unnoticed }):
			form(set)
		}
		scheduled = rest
	}
	for _, n := range c.nodes {
		n.sendQueued()
	}
}

// resume lets a ring that is whole go on with what it was waiting to do.
func resume(members []*daemon) {
	held := slices.ContainsFunc(members, func(d *daemon) bool { return d.holdVerdict && d.votes != nil })
	for _, d := range members {
		d.unnoticed = false
		if d.syncing && !held {
			d.syncing = false
			d.announceVerdict()
		}
	}
}

// multicast calls deliver, which acts on the members that the ring has by then. A
// split ring passes no token, so there the call waits for a ring that works.
func (d *daemon) multicast(deliver func()) {
	if d.unnoticed || len(d.sendQueue) > 0 {
		d.sendQueue = append(d.sendQueue, deliver)
		return
	}
	deliver()
}

// sendQueued sends what has waited, once the ring works and has its verdict. Any
// of it can end a daemon, and so change the ring again.
func (n *Node) sendQueued() {
	d := n.daemon
	for n.Scheduled() && !d.unnoticed && !d.syncing && len(d.sendQueue) > 0 {
		deliver := d.sendQueue[0]
		d.sendQueue = d.sendQueue[1:]
		deliver()
	}
}

// A transition is a membership change as one daemon sees it. A node that has
// been in another ring meanwhile has both left and joined.
type transition struct{ joined, left []*daemon }

// form makes a new ring of members, which are sorted by id.
func form(members []*daemon) {
	ring := ipc.RingID{Node: members[0].id}
	transitions := make([]transition, len(members))
	var infos []nodeInfo
	for i, d := range members {
		ring.Seq = max(ring.Seq, d.lastSeq+seqStep)
		stays := func(other *daemon) bool {
			return other.ring == d.ring && slices.Contains(d.members, other) && slices.Contains(members, other)
		}
		transitions[i] = transition{
			joined: slices.DeleteFunc(slices.Clone(members), stays),
			left:   slices.DeleteFunc(slices.Clone(d.members), stays),
		}
		if d.votes != nil {
			infos = append(infos, d.votes.nodeInfo())
		}
	}

	for i, d := range members {
		t := transitions[i]
		d.ring, d.lastSeq, d.members = ring, ring.Seq, members
		d.logf("ring %v has the members %v; joined %v, left %v", ring, ids(members), ids(t.joined), ids(t.left))
		d.publishMembers(t)
		d.syncing = true
		d.syncGroups(t)
		d.syncQuorum(t, infos)
	}
	resume(members)
}

func ids(daemons []*daemon) []ipc.NodeID {
	list := make([]ipc.NodeID, len(daemons))
	for i, d := range daemons {
		list[i] = d.id
	}
	return list
}
