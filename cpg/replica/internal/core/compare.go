package core

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/ipc"
)

const otherResults = "the Machines have given other results for the same commands, as with a clock, the order of a map, or two releases of the program"

// A comparison is what the digests in a peer's hellos have shown. They cover all of a
// history, so agreement at an index means agreement before it too.
type comparison struct {
	// pending is a position that this replica has yet to reach.
	pending format.Position
	// agreed is the highest index with equal digests. differs is the first index above that
	// with others, or zero, and cause says why.
	agreed, differs uint64
	cause           string
}

// compare follows a peer's hello, and each step of the Machine.
func (c *Core) compare(p *peer) {
	claims := []format.Position{p.pending, p.hello.Checked}
	p.pending = format.Position{}
	for _, theirs := range claims {
		switch own := c.log.position(theirs.Index); {
		case theirs.Index > c.log.applied:
			p.pending = theirs
			return
		case own.Index <= p.agreed:
		case own == theirs:
			if p.agreed = own.Index; p.differs <= p.agreed { // One of the two has taken a snapshot's state.
				p.differs = 0
			}
		case p.differs == 0:
			if p.differs, p.cause = own.Index, otherResults; own.Log != theirs.Log {
				p.cause = rolledBack
			}
			c.announce()
			c.wake()
		}
	}
}

func (c *Core) compareAll() {
	for _, p := range c.network.peers {
		if c.ours(p.header) {
			c.compare(p)
		}
	}
	c.nameOddPeers()
}

// votersThat returns the nodes of the other voters that are heard, and meet a condition.
func (c *Core) votersThat(meet func(*peer) bool) (nodes []ipc.NodeID) {
	for _, m := range c.roster.Members {
		if p := c.peer(m.ID); p != nil && m.Roles&format.Voter != 0 && meet(p) {
			nodes = append(nodes, m.Node)
		}
	}
	return sorted(nodes)
}

// confirmed reports whether a majority had this replica's state at an index.
func (c *Core) confirmed(index uint64) bool {
	count := len(c.votersThat(func(p *peer) bool { return p.agreed >= index }))
	if c.roster.Member(c.head.ID).Roles&format.Voter != 0 {
		count++
	}
	return count >= c.majority()
}

// dispute returns a voter whose state differs from this replica's, while no majority has
// shown which is right. Until then this replica serves nothing, and takes no snapshot.
func (c *Core) dispute() *peer {
	return c.findPeer(func(p *peer) bool {
		return p.differs != 0 && c.roster.Member(p.id()).Votes() && !c.confirmed(p.differs)
	})
}

// inDoubt reports whether the state at an index must not be handed on yet. A copy of a wrong
// state would count as a second opinion, so a voter that can check it first is waited for.
func (c *Core) inDoubt(index uint64) bool {
	return !c.confirmed(index) && len(c.votersThat(func(p *peer) bool {
		canCheck := p.hello.Commit+1 >= c.log.firstIndex() && !p.hello.Is(format.Backlogged)
		return p.agreed < index && (p.differs != 0 || canCheck)
	})) > 0
}

// outvoted returns an error if so many voters differ that no majority can have this state.
func (c *Core) outvoted() error {
	p := c.dispute()
	if p == nil {
		return nil
	}
	others := c.votersThat(func(p *peer) bool { return p.differs != 0 })
	if len(c.roster.IDs(format.Voter))-len(others) >= c.majority() {
		return nil
	}
	return fmt.Errorf("%w: by index %d, node %d has another than nodes %v; %s; correct that, and if this error comes again and the others go on, "+
		"move the directory away and open the replica again", format.ErrDiverged, p.differs, c.cfg.Node, others, p.cause)
}

func (c *Core) nameOddPeers() {
	for _, p := range c.network.peers {
		if p.differs != 0 && c.confirmed(p.differs) {
			c.noteOdd(p.member.Node, p.cause)
		}
	}
}

// noteOdd remembers a node until its next replica is heard, since the odd one ends at once.
func (c *Core) noteOdd(node ipc.NodeID, cause string) {
	if !slices.Contains(c.network.diverged, node) {
		c.network.diverged = append(c.network.diverged, node)
		c.logf(slog.LevelError, "the state on node %d differs from the majority's; %s", node, cause)
	}
}
