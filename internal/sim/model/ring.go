package model

import (
	"cmp"
	"slices"

	"github.com/go-corosync/corosync/ipc"
)

// seqStep is by how much corosync raises the sequence number for a new ring.
const seqStep = 4

// regroup gives each set of daemons that can talk a ring, unless it has one.
// Where some of a set's nodes do not reach each other, lower ids come first.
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
		if slices.ContainsFunc(set, func(d *daemon) bool { return d.ring != set[0].ring || !slices.Equal(d.members, set) }) {
			form(set)
		}
		scheduled = rest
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
		d.syncGroups(t)
		d.syncQuorum(t, infos)
	}
}

func ids(daemons []*daemon) []ipc.NodeID {
	list := make([]ipc.NodeID, len(daemons))
	for i, d := range daemons {
		list[i] = d.id
	}
	return list
}
