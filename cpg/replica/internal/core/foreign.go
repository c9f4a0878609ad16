package core

import (
	"fmt"
	"log/slog"
	"slices"

	"go.etcd.io/raft/v3"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/ipc"
)

// Two clusters of one name never merge, and must not both take commands. This file decides
// which gives way. Nothing is deleted, so an operator can still choose the other.
//
// A recovered replica gives way at its first start to any voter of another cluster. An old
// one gives way to the cluster that has replaced it, if it is starting or has had no
// leader for a minute. Any voter gives way to the leader of another cluster with at least
// as many voters.

// establishedTicks is how long a cluster counts as working after it has had a leader. That
// covers elections, and restarts that take its majority for a moment.
const establishedTicks = 60 * TicksPerSecond

func (c *Core) hadLeaderLately() bool { return c.hasLeader() || c.leaderlessTicks < establishedTicks }

// established also takes the word of the cluster's other replicas.
func (c *Core) established() bool {
	return c.hadLeaderLately() || c.findPeer(func(p *peer) bool { return c.ours(p.header) && p.hello.Is(format.Established) }) != nil
}

// recovered reports whether this replica's cluster comes from Recover, and has never had a leader.
func (c *Core) recovered() bool {
	g := c.head.Genesis
	return len(g.Replaces) > 0 && g.Has(c.head.ID) && c.log.state.Vote == raft.None && len(c.roster.Members) == 1
}

func (c *Core) foreign(p *peer) bool { return p.hello.Is(format.Active) && !c.ours(p.header) }

// noteForeign takes the first hello of another cluster's replica.
func (c *Core) noteForeign(p *peer) {
	c.network.foreign = append(c.network.foreign, p.member.Node)
	c.logf(slog.LevelWarn, "node %d has another cluster of this name, with a history of its own", p.member.Node)
	c.announce()
}

// foreignNodes has those that are heard, and the voters whose last replica was foreign.
func (c *Core) foreignNodes() []ipc.NodeID {
	nodes := slices.DeleteFunc(slices.Clone(c.network.foreign), func(node ipc.NodeID) bool { return c.roster.On(node, format.Voter).Roles == 0 })
	for _, p := range c.network.peers {
		if c.foreign(p) {
			nodes = append(nodes, p.member.Node)
		}
	}
	return sorted(nodes)
}

// superseded returns an error if this replica must give way to another cluster, and the hello of that.
func (c *Core) superseded() (format.Hello, error) {
	if text := c.unreadableText(); text != "" && c.recovered() {
		return format.Hello{}, fmt.Errorf("%w: it was recovered or restored, but %s; stop all replicas first", format.ErrForeign, text)
	}
	for _, p := range c.network.peers {
		if cause := c.yieldsTo(p); cause != "" {
			return p.hello, fmt.Errorf("%w: %s", format.ErrForeign, cause)
		}
	}
	return format.Hello{}, nil
}

const rejoin = "move the directory away, open the replica, and call AddVoter"

func (c *Core) yieldsTo(p *peer) (cause string) {
	if !c.foreign(p) {
		return ""
	}
	ours, theirs, node := c.head.Genesis, p.hello.Genesis, p.member.Node
	replaced := slices.Contains(theirs.Replaces, ours.Cluster)
	// A replica that is replaying its log, or has not been made a voter yet, has an old roster.
	outnumbered := p.hello.Is(format.Leading) && c.votes() && c.log.handed >= c.log.state.Commit &&
		len(p.hello.Voters) >= len(c.roster.IDs(format.Voter))
	switch {
	case replaced && !p.hello.Is(format.Recovered) && (outnumbered || !c.established() && !c.listening()):
		return fmt.Sprintf("its cluster was given up for the one that node %d has recovered; to join that, %s; if this one has the state to keep, stop that one first", node, rejoin)
	case !outnumbered && (!c.recovered() || !p.hello.Is(format.Voting)):
		return ""
	case slices.Contains(ours.Replaces, theirs.Cluster) && p.hello.Is(format.Established):
		return fmt.Sprintf("it was recovered or restored, but the old cluster is still working on node %d; to join that, and lose what was written here, %s; to replace it, stop all its replicas, and call Recover again", node, rejoin)
	case slices.Contains(ours.Replaces, theirs.Cluster):
		return fmt.Sprintf("it was recovered or restored, but node %d still runs a replica of the old cluster; stop all of those first", node)
	case slices.ContainsFunc(ours.Replaces, func(old uint64) bool { return slices.Contains(theirs.Replaces, old) }):
		return fmt.Sprintf("Recover or Restore was called on node %d too, and is for one node only; keep one directory, and on each other node %s", node, rejoin)
	default:
		return fmt.Sprintf("it is of another cluster than the one on node %d; if that has the state to keep, %s; if this has, stop the other's replicas", node, rejoin)
	}
}
