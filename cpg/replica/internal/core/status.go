package core

import (
	"slices"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/ipc"
)

// Status is replica.Status, which explains the fields.
type Status struct {
	Node                                                               ipc.NodeID
	Connected, Stalled                                                 bool
	Leader                                                             ipc.NodeID
	Voting                                                             bool
	Voters, Missing, Unreachable, Learners, Lagging, Foreign, Diverged []ipc.NodeID
	Committed, Applied                                                 uint64
	FetchedBytes, FetchTotalBytes                                      int64
}

// Status returns what this replica knows now.
func (c *Core) Status() Status {
	n := &c.network
	s := Status{
		Node: c.cfg.Node, Connected: n.connected, Stalled: n.connected && n.stalledTicks >= ElectionTicks/2,
		Voting: c.votes(), Voters: slices.Clone(c.cfg.Voters), Committed: c.log.state.Commit, Applied: c.log.applied,
	}
	if c.raft != nil {
		s.Voters, s.Learners = c.roster.Nodes(format.Voter), c.roster.Nodes(format.Learner)
		s.Foreign, s.Diverged = c.foreignNodes(), sorted(slices.Clone(n.diverged))
	}
	if c.leading() && n.connected {
		s.Leader = c.cfg.Node
	} else if p := c.leader(); p != nil {
		if s.Leader = p.member.Node; !s.Voting { // Its own roster can be very old.
			s.Voters = slices.Clone(p.hello.Voters)
		}
	}
	for _, node := range s.Voters {
		if c.heardOn(node) {
			continue
		}
		if s.Missing = append(s.Missing, node); len(n.ring) > 0 && !slices.Contains(n.ring, node) {
			s.Unreachable = append(s.Unreachable, node)
		}
	}
	for _, m := range c.roster.Members {
		applied := c.log.applied
		if p := c.peer(m.ID); p != nil {
			applied = p.hello.Applied
		}
		if c.present(m.ID) && applied < c.changes.commits[0] {
			s.Lagging = sorted(append(s.Lagging, m.Node))
		}
	}
	if c.err != nil {
		s.Connected, s.Stalled, s.Leader, s.Voting = false, false, 0, false
	} else if f := c.snapshots.fetch; f != nil {
		s.FetchedBytes, s.FetchTotalBytes = f.written, f.source.Size
	}
	return s
}

// leader returns the other replica that leads. One that is no member hears only its hellos.
func (c *Core) leader() *peer {
	if c.votes() {
		return c.peer(c.soft.Lead)
	}
	return c.findPeer(func(p *peer) bool { return c.ours(p.header) && p.hello.Is(format.Leading) })
}

// heardOn reports whether the replica that has a node's vote is heard. Before the first start, any is.
func (c *Core) heardOn(node ipc.NodeID) bool {
	switch {
	case c.votes():
		return c.present(c.roster.On(node, format.Voter).ID)
	case node == c.cfg.Node:
		return c.raft == nil
	}
	return c.findPeer(func(p *peer) bool {
		return p.member.Node == node && (c.raft == nil || c.ours(p.header) && p.hello.Is(format.Voting))
	}) != nil
}

func sorted(nodes []ipc.NodeID) []ipc.NodeID {
	if len(nodes) == 0 {
		return nil
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// Stats is the part of replica.Stats that the Core counts.
type Stats struct {
	Commands, Resends, LeaderChanges uint64
	Snapshots, SnapshotBytes         uint64
	Fetches, FetchedBytes            uint64
	LogBytes, BacklogBytes           int64
}

// Stats returns the totals of this run, and the present sizes.
func (c *Core) Stats() Stats {
	s := c.stats
	s.LogBytes, s.BacklogBytes = c.snapshots.grown, c.log.backlog
	return s
}
