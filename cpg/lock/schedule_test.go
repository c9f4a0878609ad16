package lock

import (
	"flag"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
)

var schedules = flag.Uint64("schedules", 200, "how many random schedules the model runs")

// step lets something happen at random.
func (c *cluster) step(partitions bool) {
	n := c.nodes[c.rng.IntN(len(c.nodes))]
	switch dice := c.rng.IntN(800); {
	case dice < 12 && partitions:
		sides := 1 + c.rng.IntN(3)
		c.split(func(*node) int { return c.rng.IntN(sides) })
	case dice == 12 && partitions:
		c.forgetRings()
	case dice == 13:
		c.restartThoseThatAnswer()
	case dice == 14 && c.dirs && c.fencing:
		c.crashAllAndKeepTheHolders()
	case dice < 19:
		c.busySpell(partitions)
	case dice == 799 && c.fencing:
		c.strandAHolderBeforeOneWitness()
	case n.machine == nil:
		if dice < 120 {
			c.start(n)
		}
	case n.frozen:
		if dice < 30 {
			c.disconnect(n)
		}
	case !n.connected:
		if dice < 30 {
			c.connect(n)
		}
	case dice < 40:
		c.fault(n, partitions)
	case dice < 44:
		c.meetAStranger(n)
	case dice < 90 && !n.delivering:
		c.form(n, everybody)
	case dice < 130:
		c.fence(n)
	case dice < 140:
		for _, a := range n.dueFences() {
			n.fenceFailed(a)
		}
		n.tick()
	case dice < 200 && c.dirs:
		c.write(n)
	case dice < 420:
		c.act(n)
	default:
		n.collect()
		c.order(n, everybody)
	}
}

// busySpell lets the cluster recover, and has its clients work for a while. It can end
// in a partition, while their messages are on their way.
func (c *cluster) busySpell(partitions bool) {
	if partitions {
		c.split(func(*node) int { return 0 })
	}
	c.runUntilIdle()
	for _, n := range c.nodes {
		c.start(n)
	}
	c.runUntilIdle()
	for range 150 {
		switch n := c.nodes[c.rng.IntN(len(c.nodes))]; {
		case !n.answers():
		case c.rng.IntN(2) == 0:
			c.act(n)
		default:
			c.write(n)
			n.collect()
			for c.order(n, everybody) && c.rng.IntN(4) > 0 {
			}
		}
		c.checkDeadlocks()
	}
	if partitions {
		c.split(func(*node) int { return c.rng.IntN(2) })
	}
}

// checkDeadlocks checks that no table has two conversions that wait for each other.
func (c *cluster) checkDeadlocks() {
	for _, n := range c.nodes {
		if !n.answers() {
			continue
		}
		for name, l := range n.table.locks {
			for i, a := range l.converters {
				if slices.ContainsFunc(l.converters[:i], func(b *claim) bool { return conflict(a.want, b.mode) && conflict(b.want, a.mode) }) {
					c.violate("node %d has a deadlock of conversions of %s", n.id, name)
				}
			}
		}
	}
}

// fault strikes a process that answers.
func (c *cluster) fault(n *node, partitions bool) {
	switch c.rng.IntN(11) {
	case 0:
		c.stop(n, cpg.ReasonProcDown)
	case 1:
		c.stop(n, cpg.ReasonLeave)
	case 2:
		c.leaveUnheard(n)
	case 3, 4:
		c.disconnect(n)
	case 5:
		n.frozen = true
	case 6:
		c.loseQuorum(n)
		c.form(n, everybody)
	case 7:
		c.doubtQuorum(n)
		c.form(n, everybody)
	default:
		c.form(n, func(*node) bool { return c.rng.IntN(2) == 0 })
		for _, o := range c.nodes {
			// In a ring that lasts, a member misses a view only by doubting its quorum.
			if o.answers() && o.exchanging && !partitions {
				c.doubtQuorum(o)
			}
		}
	}
}

// restartThoseThatAnswer loses all state but that of frozen and disconnected
// processes, and makes view ids start again.
func (c *cluster) restartThoseThatAnswer() {
	answering := slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return !n.answers() })
	for _, n := range answering {
		c.stop(n, cpg.ReasonLeave)
	}
	for _, n := range answering {
		c.start(n)
	}
}

// crashAllAndKeepTheHolders leaves only the directories to tell of the holders.
func (c *cluster) crashAllAndKeepTheHolders() {
	for _, n := range c.nodes {
		c.strand(n)
	}
	c.split(func(*node) int { return 0 })
	for _, n := range c.nodes {
		c.start(n)
		c.act(n)
	}
	c.runUntilIdle()
	for _, n := range c.nodes {
		n.orphans = nil
	}
}

// strandAHolderBeforeOneWitness lets a holder outlive its member. Only one other member
// has had a sign of it. The rest are new, or have been away.
func (c *cluster) strandAHolderBeforeOneWitness() {
	const itsLock, itsSilence, itsAbsence, itsEnd, signs = 0, 1, 2, 3, 4
	order := c.rng.Perm(len(c.nodes))
	holder, witness, sign := c.nodes[order[0]], c.nodes[order[1]], c.rng.IntN(signs)
	for _, n := range c.nodes {
		if n == holder || n == witness || !n.answers() || c.rng.IntN(2) == 0 {
			c.stop(n, cpg.ReasonLeave)
		} else {
			c.disconnect(n)
		}
	}
	c.cut()
	if c.start(holder); sign == itsLock {
		c.start(witness)
	}
	u := c.lock(holder, "stranded", Exclusive, false)
	if c.runUntilIdle(); !holder.answers() || u.state != holding || sign == itsLock && !witness.answers() {
		return // A record has had one of them fenced.
	}
	holder.frozen = true
	c.start(witness)
	switch sign {
	case itsSilence:
		witness.findsSilent(holder)
	case itsAbsence:
		c.cut(holder.id, witness.id)
		c.form(witness, everybody)
	}
	if c.rng.IntN(3) == 0 && sign != itsLock {
		c.meetAStranger(witness)
	}
	if sign == itsLock || sign != itsEnd && c.rng.IntN(3) == 0 {
		c.disconnect(witness)
	}
	c.strand(holder)
	c.cut()
	for _, n := range c.nodes {
		if n.machine != nil && !n.connected {
			c.connect(n)
		} else if c.rng.IntN(2) == 0 {
			c.start(n)
		}
	}
	u = c.lock(witness, "stranded", Exclusive, false)
	c.runUntilIdle()
	if holder.orphans = nil; witness.answers() && u.state == waiting {
		c.violate("node %d does not get the lock of a stranded holder", witness.id)
	}
}

// checkWanted checks that each holder that another waits for has been told so.
func (c *cluster) checkWanted() {
	var users []*user
	for _, n := range c.nodes {
		users = append(users, n.clients...)
	}
	for _, u := range users {
		for _, o := range users {
			waits := o.state == waiting && conflict(u.mode, o.mode) || o.want != 0 && conflict(u.mode, o.want)
			if o != u && o.name == u.name && u.state == holding && waits && !u.wanted {
				c.violate("the holder of %s on node %d is not told that it is wanted", u.name, u.n.id)
			}
		}
	}
}

// drain has each holder unlock, unless it waits for a conversion, until none is left.
func (c *cluster) drain() {
	for moved := true; moved; {
		c.runUntilIdle()
		c.checkWanted()
		moved = false
		for _, n := range c.nodes {
			for _, u := range n.clients {
				if u.state == holding && u.want == 0 || u.state == losing {
					n.unlock(u)
					moved = true
				}
			}
		}
	}
}

func runSchedule(t *testing.T, seed uint64, fencing, partitions bool) *cluster {
	c := newCluster(t, seed, 3+int(seed%3), setup{fencing: fencing, dirs: seed%2 == 1})
	c.names = 1 + c.rng.IntN(3)
	for _, n := range c.nodes {
		n.ring.Seq += seed % 4 * 1000 // so that there is far to fall
	}
	for range 1500 {
		c.step(partitions)
	}
	for _, n := range c.nodes {
		if n.frozen {
			c.disconnect(n)
		}
		if n.machine != nil && !n.connected {
			c.connect(n)
		}
	}
	c.split(func(*node) int { return 0 })
	c.randomClients = false
	c.drain()
	for _, n := range c.nodes {
		if n.machine != nil {
			require.Empty(t, n.requests, "seed %d: requests are stuck", seed)
			require.Equal(t, n.queued, n.settled, "seed %d", seed)
			require.Empty(t, n.table.locks, "seed %d", seed)
			require.Zero(t, n.held+n.requestBytes, "seed %d", seed)
			n.tick()
			n.tick()
			require.Empty(t, n.disk.wanted.holders, "seed %d: idle nodes stay on record", seed)
		}
	}
	return c
}

func TestWithFencingNoLockIsHeldTwiceAndTokensRise(t *testing.T) {
	t.Parallel()
	grants := 0
	for seed := range *schedules {
		c := runSchedule(t, seed, true, true)
		require.NoError(t, c.violation, "seed %d", seed)
		grants += c.grants
	}
	assert.Greater(t, grants, 20*int(*schedules))
}

func TestWithoutFencingAFrozenMembersLocksGoToNobodyElse(t *testing.T) {
	t.Parallel()
	for seed := range *schedules / 2 {
		require.NoError(t, runSchedule(t, seed, false, false).violation, "seed %d", seed)
	}
}

func TestWithoutFencingLocksOverlapButNoRequestIsStuck(t *testing.T) {
	t.Parallel()
	overlaps := 0
	for seed := range uint64(50) {
		if runSchedule(t, seed, false, true).violation != nil {
			overlaps++
		}
	}
	assert.Positive(t, overlaps, "the model does not show why fencing is needed")
}
