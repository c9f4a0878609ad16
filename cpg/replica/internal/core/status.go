package core

import (
	"fmt"
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/ipc"
)

// Status is replica.Status, which explains the fields.
type Status struct {
	Node, Leader                                ipc.NodeID
	Voting                                      bool
	Voters, Missing, Learners, Lagging, Foreign []ipc.NodeID
	Committed, Applied                          uint64
	FetchedBytes, FetchTotalBytes               int64
}

// Status returns what this replica knows now.
func (c *Core) Status() Status {
	s := Status{Node: c.cfg.Node, Committed: c.log.state.Commit, Applied: c.log.applied}
	if c.raft == nil {
		s.Voters = slices.Clone(c.cfg.Voters)
		s.Missing = slices.DeleteFunc(slices.Clone(s.Voters), func(node ipc.NodeID) bool {
			return node == c.cfg.Node || c.findPeer(func(p *peer) bool { return p.member.Node == node }) != nil
		})
		return s
	}
	if p := c.peer(c.soft.Lead); p != nil {
		s.Leader = p.member.Node
	} else if c.leading() && c.network.connected {
		s.Leader = c.cfg.Node
	}
	for _, m := range c.roster.Members {
		applied := c.log.applied
		if p := c.peer(m.ID); p != nil {
			applied = p.hello.Applied
		}
		if c.present(m.ID) && applied < c.changes.commits[0] {
			s.Lagging = append(s.Lagging, m.Node)
		}
		switch {
		case m.Roles&format.Learner != 0:
			s.Learners = append(s.Learners, m.Node)
		case m.Roles&format.Voter != 0:
			s.Voters = append(s.Voters, m.Node)
			if !c.present(m.ID) {
				s.Missing = append(s.Missing, m.Node)
			}
		}
	}
	s.Voters, s.Missing, s.Learners, s.Lagging = sorted(s.Voters), sorted(s.Missing), sorted(s.Learners), sorted(s.Lagging)
	s.Voting, s.Foreign = c.roster.Member(c.head.ID).Votes(), c.foreignNodes()
	if c.err != nil {
		s.Leader, s.Voting = 0, false
	} else if f := c.snapshots.fetch; f != nil {
		s.FetchedBytes, s.FetchTotalBytes = f.written, f.source.Size
	}
	return s
}

// obstacle says what a call is waiting for.
func (c *Core) obstacle(call *Call) string {
	s := c.Status()
	text := c.mainObstacle(call, s)
	if len(s.Missing) > 0 {
		text += fmt.Sprintf("; of the voters %v, %v are missing", s.Voters, s.Missing)
	}
	replaced := slices.DeleteFunc(slices.Clone(s.Missing), func(node ipc.NodeID) bool {
		return node != c.cfg.Node && c.findPeer(func(p *peer) bool { return p.member.Node == node }) == nil
	})
	if len(replaced) > 0 && s.Leader == 0 {
		text += fmt.Sprintf("; nodes %v have new directories, which only a majority can let vote, so see Recover if that is gone for good", replaced)
	}
	if len(s.Foreign) > 0 {
		text += fmt.Sprintf("; the replicas on nodes %v have directories of another cluster", s.Foreign)
	}
	if m := c.network.unreadable; m != (cpg.Member{}) {
		text += fmt.Sprintf("; process %v is of a later release, whose messages this one cannot read", m)
	}
	return text
}

func (c *Core) mainObstacle(call *Call, s Status) string {
	other := c.findPeer(func(p *peer) bool { return !p.hello.Active && !slices.Equal(p.hello.Voters, c.cfg.Voters) })
	leader := c.findPeer(func(p *peer) bool { return p.hello.Leading })
	sameNode := c.findPeer(func(p *peer) bool { return p.member.Node == c.cfg.Node })
	switch {
	case !c.network.connected:
		return "waiting for corosync"
	case c.network.stalledTicks > 1:
		return "waiting for corosync to pass messages on"
	case c.raft == nil && c.findPeer(func(p *peer) bool { return p.hello.Active }) != nil:
		return "this replica is empty, and waits for the others to have a leader"
	case c.raft == nil && other != nil:
		return fmt.Sprintf("the first start needs the same Voters on all nodes, but node %d has %v and this one %v", other.member.Node, other.hello.Voters, c.cfg.Voters)
	case c.raft == nil && len(s.Missing) == 0 && c.unheard():
		return "the first start waits to hear all processes in the group"
	case c.raft == nil:
		return "the first start waits for all voters"
	case !s.Voting && sameNode != nil:
		return fmt.Sprintf("process %v has a replica of this name on this node too, and only one can vote", sameNode.member)
	case s.FetchTotalBytes > 0:
		return fmt.Sprintf("this replica has fetched %d of a snapshot's %d bytes", s.FetchedBytes, s.FetchTotalBytes)
	case s.Leader == 0 && leader != nil && !s.Voting && call.Kind != AddVoter:
		return fmt.Sprintf("node %d leads, but has not taken this replica in; a new node needs AddVoter", leader.member.Node)
	case s.Leader == 0 && leader == nil:
		return "there is no leader"
	case call.Kind == AddVoter && !slices.Contains(s.Voters, call.Node):
		return fmt.Sprintf("waiting for a replica on node %d to run and catch up", call.Node)
	case call.Kind == RemoveVoter && slices.Contains(s.Voters, call.Node):
		return "waiting for a majority of the voters that would remain"
	case s.Applied < c.log.handed:
		return "waiting for the Machine"
	default:
		return "waiting for a majority"
	}
}
