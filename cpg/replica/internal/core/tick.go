package core

import (
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
)

const (
	// TicksPerSecond is how often Tick is called.
	TicksPerSecond = 10
	// ElectionTicks is how many counted ticks a replica may be silent before the others go
	// on without it. After overdueTicks, they ask it for a hello.
	ElectionTicks, overdueTicks = 10, 2
)

// Tick tells that a tenth of a second has passed.
//
// Timeouts run on counted ticks, each of which sends a hello. Every message keeps corosync's
// token going round for a while, so an idle replica counts only one tick in a second.
func (c *Core) Tick() {
	c.tickChanges()
	if c.leaderlessTicks++; c.hasLeader() {
		c.leaderlessTicks = 0
	}
	if c.ticks++; c.ticks%TicksPerSecond == 0 {
		c.checkFiles()
		c.reportProblems()
	}
	// Followers wait a little longer, so that the leader's hello sets them off, and all send at once.
	n := &c.network
	if n.idleTicks++; n.idleTicks >= TicksPerSecond+2 || n.idleTicks >= TicksPerSecond && c.leading() || c.busy() {
		c.countTick()
	}
}

// wake makes the next tick count.
func (c *Core) wake() { c.network.idleTicks = 2 * TicksPerSecond }

// busy reports whether anything depends on a timeout or on a heartbeat.
func (c *Core) busy() bool {
	n, k, s := &c.network, &c.calls, &c.snapshots
	switch {
	case n.echoed < n.awaited, n.stalledTicks > 0, c.listening(), len(c.overdue()) > 0:
		return true
	case c.raft == nil:
		return false
	case len(k.queued)+len(k.batches)+len(k.changing)+len(k.reads.waiting)+len(k.reads.asked)+len(k.reads.confirmed) > 0:
		return true
	case s.fetch != nil, c.votes() && c.hasLeader() != c.hasMajority():
		return true
	case c.hasLeader() && c.log.applied < c.log.lastIndex(), c.log.current != nil, n.announced != c.log.applied:
		return true
	case !c.leading():
		return false
	}
	behind := false
	c.raft.WithProgress(func(id uint64, _ raft.ProgressType, pr tracker.Progress) {
		behind = behind || c.present(id) && (pr.Match < c.log.lastIndex() || pr.IsLearner)
	})
	return behind
}

// countTick does nothing until the last counted tick's hello has come back. While corosync
// forms a ring nobody is heard, so that time must not count.
func (c *Core) countTick() {
	n := &c.network
	n.idleTicks = 0
	if !n.connected {
		return
	}
	if n.echoed < n.awaited {
		n.stalledTicks++
		n.helloDue = n.helloDue || n.stalledTicks%ElectionTicks == 0 // It may have been dropped.
		return
	}
	n.stalledTicks = 0
	c.announce()
	c.agePeers()
	if c.raft == nil {
		c.advanceGenesis()
	} else if !c.giveWay() {
		c.tickElection()
		c.tickCalls()
		c.tickTransfers()
	}
}

// announce sends a hello, which must come back before the next tick counts.
func (c *Core) announce() { c.network.awaited, c.network.helloDue = c.network.sent+1, true }

// giveWay ends a replica that has the wrong state or cluster, and reports whether it does. It
// runs only at counted ticks, so the others have heard what this replica knew.
func (c *Core) giveWay() bool {
	if err := c.outvoted(); err != nil {
		c.End(err)
	} else if rival, err := c.superseded(); err != nil && c.refusal == nil {
		// A recovered replica would lead alone when it is next started first, and end the others.
		if rival.Is(format.Established) && len(c.head.Genesis.Replaces) > 0 && len(c.roster.Members) == 1 {
			c.refusal, c.head.Refused = err, true
			c.storeHead()
		} else {
			c.End(err)
		}
	}
	return c.err != nil || c.refusal != nil
}
