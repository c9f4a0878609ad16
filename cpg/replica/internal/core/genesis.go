package core

import (
	"fmt"
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/ipc"
)

// advanceGenesis takes the next step of a replica that has no active genesis. A hello
// tells only of a genesis that is stored, so it is both proposal and acknowledgement.
func (c *Core) advanceGenesis() {
	if c.head.Active {
		return
	}
	// Whatever this replica has acknowledged, it has neither voted nor stored an entry.
	// So it can follow any cluster that has begun.
	if p := c.findPeer(func(p *peer) bool {
		return p.hello.Active && (p.hello.Leading || p.hello.Genesis.Has(c.head.ID))
	}); p != nil {
		c.activate(p.hello.Genesis)
		return
	}
	if c.findPeer(func(p *peer) bool { return p.hello.Active }) != nil || c.unheard() {
		return
	}
	if c.cfg.Node == c.cfg.Voters[0] {
		c.proposeGenesis()
	} else if p := c.blankPeer(c.cfg.Voters[0]); p != nil && p.hello.Genesis.Has(c.head.ID) && p.hello.Genesis.Cluster != c.head.Genesis.Cluster {
		c.head.Genesis = p.hello.Genesis
		c.storeHead()
	}
}

// unheard reports whether a process in the group may have a history that it has not told
// of. That need not be one of the first voters, since voters can have been added.
func (c *Core) unheard() bool {
	n := &c.network
	return n.unreadable != cpg.Member{} || len(n.peers)+1 < n.members && n.listenTicks > 0
}

// blankPeer returns a replica on a node that would begin with the same voters as this one.
func (c *Core) blankPeer(node ipc.NodeID) *peer {
	return c.findPeer(func(p *peer) bool {
		return p.member.Node == node && !p.hello.Active && slices.Equal(p.hello.Voters, c.cfg.Voters)
	})
}

func (c *Core) proposeGenesis() {
	members := []format.Member{{Node: c.cfg.Node, ID: c.head.ID, Roles: format.Voter}}
	acknowledged := c.stored.Genesis.Cluster == c.head.Genesis.Cluster
	for _, node := range c.cfg.Voters[1:] {
		p := c.blankPeer(node)
		if p == nil {
			return
		}
		members = append(members, format.Member{Node: node, ID: p.id(), Roles: format.Voter})
		acknowledged = acknowledged && p.hello.Genesis.Cluster == c.head.Genesis.Cluster
	}
	switch {
	case !slices.Equal(members, c.head.Genesis.Members):
		c.head.Genesis = format.Genesis{Cluster: c.newID(), Members: members}
		c.storeHead()
	case acknowledged:
		c.activate(c.head.Genesis)
	}
}

func (c *Core) activate(g format.Genesis) {
	c.head.Genesis, c.head.Active, c.head.Snapshot = g, true, g.Snapshot()
	c.log.state = format.HardState{Term: c.head.Snapshot.Term, Commit: c.head.Snapshot.Index}
	c.storeHead()
}

func (c *Core) genesisStored() {
	c.network.helloDue = true
	if c.stored.Active {
		c.logf("joined cluster %016x", c.head.Genesis.Cluster)
		c.startRaft(format.Update{State: c.log.state})
	} else {
		c.advanceGenesis()
	}
}

// checkFirstVoters warns once if the nodes in Config.Voters are a minority of the present
// voters. The cluster would then outlive their disks, and with new disks they could begin
// a second cluster.
func (c *Core) checkFirstVoters() {
	if c.changes.warned || len(c.cfg.Voters) == 0 || !c.settled() {
		return
	}
	voters, first := c.roster.IDs(format.Voter), 0
	for _, id := range voters {
		if slices.Contains(c.cfg.Voters, c.roster.Member(id).Node) {
			first++
		}
	}
	if c.changes.warned = 2*first < len(voters); c.changes.warned {
		c.logf("Config.Voters is still %v; set it to the present voters on all nodes, or empty directories on those few can begin a second cluster", c.cfg.Voters)
	}
}

// heardOtherCluster ends this replica if its history has been given up, if so many of
// its voters follow another that it can never have a majority, or if a larger one runs.
func (c *Core) heardOtherCluster(p *peer) {
	if slices.Contains(p.hello.Genesis.Replaces, c.head.Genesis.Cluster) {
		c.End(fmt.Errorf("%w: its cluster was given up for the one that node %d has recovered; move the directory away, open the replica, and call AddVoter",
			format.ErrForeign, p.member.Node))
		return
	}
	if slices.Contains(c.head.Genesis.Replaces, p.header.Cluster) {
		return // The peer ends when it hears this replica.
	}
	// A replica that is replaying its log, or has not been made a voter yet, has an old roster.
	if c.log.handed < c.log.state.Commit || !c.roster.Member(c.head.ID).Votes() || c.peer(c.soft.Lead) != nil {
		return
	}
	voters, lost := c.roster.IDs(format.Voter), 0
	for _, id := range voters {
		if !c.present(id) && slices.Contains(c.foreignNodes(), c.roster.Member(id).Node) {
			lost++
		}
	}
	if lost > len(voters)/2 || p.hello.Leading && c.replicasOf(p.header.Cluster) > len(voters) {
		c.End(fmt.Errorf("%w: it is of another cluster than those on nodes %v; if theirs has the state to keep, "+
			"move the directory away and open the replica again, and if this one has, stop them and call Recover", format.ErrForeign, c.foreignNodes()))
	}
}

func (c *Core) replicasOf(cluster uint64) (count int) {
	for _, p := range c.network.peers {
		if p.header.Cluster == cluster {
			count++
		}
	}
	return count
}

// foreignNodes returns those whose replica has another history than this one.
func (c *Core) foreignNodes() (nodes []ipc.NodeID) {
	for _, p := range c.network.peers {
		if p.hello.Active && !c.ours(p.header) {
			nodes = append(nodes, p.member.Node)
		}
	}
	return sorted(nodes)
}

func sorted(nodes []ipc.NodeID) []ipc.NodeID {
	slices.Sort(nodes)
	return slices.Compact(nodes)
}
