package core

import (
	"fmt"
	"log/slog"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
	"google.golang.org/protobuf/proto"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

// This file changes the voters. A caller's hellos name the nodes to add or remove until it
// has seen the change committed. A replica with a new directory becomes a learner if its
// node is a voter whose old id is not heard. When it has caught up, one joint change swaps
// the two, and the old id is retired.

// changes is what the leader needs to change the roster, one step at a time.
type changes struct {
	// due has the leader look for something to change.
	due bool
	// proposed is the index of the last proposal, and term the term that it was made in.
	proposed, term uint64
	// commits are the commit indexes at the last ticks, oldest first.
	commits [ElectionTicks]uint64
}

func (c *Core) tickChanges() {
	commits := &c.changes.commits
	copy(commits[:], commits[1:])
	commits[len(commits)-1], c.changes.due = c.log.state.Commit, true
}

func (c *Core) setRoster(r format.Roster) {
	c.roster, c.changes.due = r, true
	c.reviewChanges()
}

func (c *Core) applyChange(e *pb.Entry) {
	change := new(pb.ConfChangeV2)
	must(proto.Unmarshal(e.GetData(), change))
	node := varint.Decoder{Rest: change.GetContext()}
	c.setRoster(c.roster.Changed(e.GetIndex(), c.raft.ApplyConfChange(change), ipc.NodeID(node.Uint())))
	// After a restart, the old roster could make this replica wait for one that is gone.
	c.log.next.needed = true
	if !c.roster.Joint() {
		c.logf(slog.LevelInfo, "the voters are %v, and catching up are %v", c.roster.Nodes(format.Voter), c.roster.Nodes(format.Learner))
	}
}

// changeRoster makes the leader propose the next change, and reports whether it has looked for one.
func (c *Core) changeRoster() bool {
	if !c.changes.due || !c.leading() || !c.settled() {
		return false
	}
	c.changes.due = false
	// Raft leaves a joint configuration by itself, but after a failed try only at the next entry.
	if c.roster.Joint() && c.log.handed == c.log.lastIndex() {
		return c.raft.ProposeConfChange(&pb.ConfChangeV2{}) == nil
	}
	if c.roster.Joint() || c.changes.term == c.log.state.Term && c.changes.proposed > c.log.handed {
		return false
	}
	add, remove := c.wantedChanges()
	for _, p := range c.network.peers {
		switch {
		case !c.ours(p.header), slices.Contains(c.roster.Retired, p.id()):
		case c.roster.Member(p.id()).Roles == 0: // It gets no log yet, and can only ask for additions.
			add = append(add, p.hello.Add...)
		case p.hello.Commit >= c.roster.Index: // An older request may have been met, and undone since.
			add, remove = append(add, p.hello.Add...), append(remove, p.hello.Remove...)
		}
	}
	c.notifyRetired()
	node, steps := c.nextChange(add, remove)
	if len(steps) > 0 && c.raft.ProposeConfChange(&pb.ConfChangeV2{Changes: steps, Context: varint.AppendUints(nil, uint64(node))}) == nil {
		c.changes.proposed, c.changes.term = c.log.lastIndex()+1, c.log.state.Term
	}
	return true
}

// notifyRetired tells former members to end, once this replica can never need them again.
func (c *Core) notifyRetired() {
	for _, id := range c.roster.Retired {
		if p := c.peer(id); p != nil && c.log.storedCommit >= c.roster.Index {
			c.send(format.KindRetired, id, varint.AppendUints(nil, c.roster.On(p.member.Node, format.Voter).ID))
		}
	}
}

var errNodeRemoved = fmt.Errorf("%w; to take part again, move the directory away, open the replica, and call AddVoter", format.ErrRemoved)

// receiveRetired takes the leader's notice that this replica is a former member.
func (c *Core) receiveRetired(body []byte) {
	d := varint.Decoder{Rest: body}
	switch successor := d.Uint(); {
	case d.Err != nil:
	case successor == raft.None:
		c.End(errNodeRemoved)
	default:
		c.End(fmt.Errorf("%w: another directory has this node's vote; open that one, or else an empty one", format.ErrRemoved))
	}
}

func confChange(kind pb.ConfChangeType, id uint64) []*pb.ConfChangeSingle {
	return []*pb.ConfChangeSingle{{Type: &kind, NodeId: &id}}
}

func (c *Core) nextChange(add, remove []ipc.NodeID) (ipc.NodeID, []*pb.ConfChangeSingle) {
	for _, node := range remove {
		if m := c.removable(node); m.ID == c.head.ID {
			c.transferLead(0) // A leader that removes itself can leave the last voter without news of that.
		} else if m.Roles != 0 {
			return node, confChange(pb.ConfChangeRemoveNode, m.ID)
		}
	}
	for _, p := range c.network.peers {
		node := p.member.Node
		if !c.ours(p.header) || slices.Contains(c.roster.Retired, p.id()) || slices.Contains(remove, node) {
			continue
		}
		voter, learner := c.roster.On(node, format.Voter), c.roster.On(node, format.Learner)
		switch {
		case voter.Roles != 0 && c.present(voter.ID): // A replica that runs is never replaced.
		case learner.ID == p.id():
			if !c.caughtUp(p) {
				continue
			}
			steps := confChange(pb.ConfChangeAddNode, p.id())
			if voter.Roles != 0 {
				steps = append(steps, confChange(pb.ConfChangeRemoveNode, voter.ID)...)
			}
			return node, steps
		case learner.Roles != 0:
			if !c.present(learner.ID) {
				return node, confChange(pb.ConfChangeRemoveNode, learner.ID)
			}
		case voter.Roles != 0 || slices.Contains(add, node):
			return node, confChange(pb.ConfChangeAddLearnerNode, p.id())
		}
	}
	return 0, nil
}

// removable returns the member of a node that can go next. A voter can go only if
// most of the others are present.
func (c *Core) removable(node ipc.NodeID) format.Member {
	if learner := c.roster.On(node, format.Learner); learner.Roles != 0 {
		return learner
	}
	voter := c.roster.On(node, format.Voter)
	others := slices.DeleteFunc(c.roster.IDs(format.Voter), func(id uint64) bool { return id == voter.ID })
	if !c.mostPresent(others) {
		return format.Member{}
	}
	return voter
}

// caughtUp reports whether a learner has restored its state, and has the log as it
// was committed a tick ago.
func (c *Core) caughtUp(p *peer) (yes bool) {
	recent := c.changes.commits[ElectionTicks-2]
	c.raft.WithProgress(func(id uint64, _ raft.ProgressType, pr tracker.Progress) {
		yes = yes || id == p.id() && pr.Match >= recent && p.hello.Applied >= c.roster.Index
	})
	return yes
}
