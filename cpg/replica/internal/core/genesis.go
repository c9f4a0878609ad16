package core

import (
	"fmt"
	"io/fs"
	"log/slog"
	"slices"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/ipc"
)

// This file begins a cluster. When all voters are blank and name the same voters, the one
// on the lowest node stores a genesis: a random cluster id and each node's replica id. The
// others store it, and repeat it in their hellos. Then the lowest makes it active. A blank
// replica adopts an active genesis that has its id, or that of a leader. An active one
// never takes another. No genesis is made while another release is in the group.

// advanceGenesis takes the next step of a replica that has no active genesis. A hello
// tells only of a genesis that is stored, so it is both proposal and acknowledgement.
func (c *Core) advanceGenesis() {
	if c.head.Active {
		return
	}
	// Whatever this replica has acknowledged, it has neither voted nor stored an entry.
	// So it can follow any cluster that has begun.
	if p := c.findPeer(func(p *peer) bool {
		return p.hello.Is(format.Active) && (p.hello.Is(format.Leading) || p.hello.Genesis.Has(c.head.ID))
	}); p != nil {
		c.activate(p.hello.Genesis)
		return
	}
	if c.findPeer(func(p *peer) bool { return p.hello.Is(format.Active) }) != nil || c.unheard() {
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
	return len(c.network.unreadable) > 0 || c.listening()
}

// blankPeer returns a replica on a node that would begin with the same voters as this one.
func (c *Core) blankPeer(node ipc.NodeID) *peer {
	return c.findPeer(func(p *peer) bool {
		return p.member.Node == node && !p.hello.Is(format.Active) && slices.Equal(p.hello.Voters, c.cfg.Voters)
	})
}

func (c *Core) proposeGenesis() {
	if !c.mayBegin() {
		return
	}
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
	c.founder = g.Has(c.head.ID)
	c.log.state = format.HardState{Term: c.head.Snapshot.Term, Commit: c.head.Snapshot.Index}
	c.storeHead()
}

func (c *Core) genesisStored() {
	c.network.helloDue = true
	if c.stored.Active {
		c.logf(slog.LevelInfo, "joined cluster %016x", c.head.Genesis.Cluster)
		c.startRaft(format.Update{State: c.log.state})
	} else {
		c.advanceGenesis()
	}
}

// mayBegin reports whether empty directories on all of Config.Voters mean a first start.
func (c *Core) mayBegin() bool {
	return c.cfg.AllNodes || c.bootstrapping() || c.findPeer(func(p *peer) bool { return p.hello.Is(format.Bootstrap) }) != nil
}

func (c *Core) bootstrapping() bool {
	return slices.ContainsFunc(c.calls.changing, func(call *Call) bool { return call.Kind == Bootstrap && !call.finished })
}

func (c *Core) bootstrapError() error {
	switch {
	case c.head.Active && !c.founder:
		return fmt.Errorf("the cluster has begun before, and Bootstrap is for its very first start only: %w", fs.ErrExist)
	case !slices.Contains(c.cfg.Voters, c.cfg.Node):
		return fmt.Errorf("%w: node %d is not among the Voters %v", ipc.ErrInvalid, c.cfg.Node, c.cfg.Voters)
	}
	return nil
}
