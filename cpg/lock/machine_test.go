package lock

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
)

// newIdleCluster returns a cluster in one view, whose clients act only when the
// test tells them to.
func newIdleCluster(t *testing.T, size int, fencing bool) *cluster {
	c := newCluster(t, 0, size, setup{fencing: fencing})
	c.randomClients = false
	c.runUntilIdle()
	return c
}

func (c *cluster) ask(node int, name string, mode Mode) *user {
	defer c.runUntilIdle()
	return c.lock(c.nodes[node-1], name, mode, false)
}

func (c *cluster) cut(ids ...ipc.NodeID) {
	c.split(func(n *node) int { return min(1, slices.Index(ids, n.id)+1) })
}

func pending(n *node) []ipc.NodeID { return append([]ipc.NodeID{}, nodesOf(n.fenceState.Pending)...) }

func requestStates(requests ...*user) (list []requestState) {
	for _, r := range requests {
		list = append(list, r.state)
	}
	return list
}

func TestLocksAreGrantedInOrderOfRequestThroughViewChanges(t *testing.T) {
	c := newIdleCluster(t, 3, false)
	r := []*user{c.ask(3, "x", Shared), c.ask(2, "x", Shared), c.ask(3, "x", Exclusive), c.ask(1, "x", Shared), c.ask(2, "x", Shared)}
	assert.Equal(t, []requestState{holding, holding, waiting, waiting, waiting}, requestStates(r...))
	c.cut()
	r = append(r, c.ask(1, "x", Exclusive))
	c.nodes[2].unlock(r[0])
	c.nodes[1].unlock(r[1])
	c.cut()
	c.runUntilIdle()
	assert.Equal(t, []requestState{ended, ended, holding, waiting, waiting, waiting}, requestStates(r...))
	c.nodes[2].unlock(r[2])
	c.runUntilIdle()
	assert.Equal(t, []requestState{ended, ended, ended, holding, holding, waiting}, requestStates(r...))
	assert.NoError(t, c.violation)
}

func TestAMinoritysWaitersComeBackAtTheEndOfTheQueue(t *testing.T) {
	c := newIdleCluster(t, 3, false)
	held := c.ask(2, "x", Exclusive)
	c.cut(1)
	c.runUntilIdle()
	minority := c.ask(1, "x", Exclusive)
	c.ask(3, "y", Exclusive)
	majority := c.ask(3, "x", Exclusive)
	c.cut()
	c.nodes[1].unlock(held)
	c.runUntilIdle()
	assert.Equal(t, []requestState{holding, waiting}, requestStates(majority, minority))
}

func TestAFenceStaysPendingWhileAnyMemberCarriesIt(t *testing.T) {
	c := newIdleCluster(t, 3, true)
	one, two, three := c.nodes[0], c.nodes[1], c.nodes[2]
	c.stop(one, cpg.ReasonProcDown)
	c.form(two, everybody)
	c.start(one)
	c.form(two, everybody)
	assert.Empty(t, one.dueFences(), "a node does not fence itself")
	first := two.dueFences()
	c.stop(two, cpg.ReasonLeave)
	c.stop(three, cpg.ReasonLeave)
	c.start(three)
	r := c.lock(three, "x", Exclusive, false)
	c.form(three, everybody)
	assert.Equal(t, []ipc.NodeID{1}, pending(three))
	assert.Equal(t, first, three.dueFences())

	// A command that began before the node's next death does not cover that.
	c.stop(one, cpg.ReasonProcDown)
	c.form(three, everybody)
	three.fenceSucceeded(first[0])
	three.collect()
	require.True(t, c.order(three, everybody))
	assert.Equal(t, waiting, r.state)
	c.runUntilIdle()
	assert.Equal(t, holding, r.state)
}

func TestAFenceThatCostsTheQuorumIsNotRepeatedForTheMembersThatItEnded(t *testing.T) {
	c := newIdleCluster(t, 3, true)
	survivor, others := c.nodes[0], c.nodes[1:]
	restartOthers := func() {
		for _, n := range others {
			c.start(n)
		}
		c.cut()
		c.form(survivor, everybody)
	}
	for _, n := range others {
		c.stop(n, cpg.ReasonProcDown)
	}
	restartOthers()
	require.Equal(t, []ipc.NodeID{2, 3}, pending(survivor))

	for _, a := range survivor.dueFences() {
		survivor.fenceSucceeded(a)
	}
	for _, n := range others {
		c.stop(n, cpg.ReasonNodeDown)
	}
	c.cut(1)
	c.runUntilIdle()
	require.False(t, survivor.view.Quorate)
	restartOthers()
	assert.Empty(t, pending(survivor))
}

func TestAMinorityGetsNobodyFenced(t *testing.T) {
	c := newIdleCluster(t, 3, true)
	c.cut(1)
	c.form(c.nodes[0], everybody)
	c.stop(c.nodes[1], cpg.ReasonLeave)
	c.start(c.nodes[1])
	c.form(c.nodes[1], everybody)
	assert.Empty(t, c.nodes[0].dueFences())
	c.cut()
	c.form(c.nodes[0], everybody)
	for _, n := range c.nodes {
		assert.Equal(t, []ipc.NodeID{1}, pending(n))
	}
}

func TestMembersThatAllLostQuorumFenceOnlyTheAbsent(t *testing.T) {
	c := newIdleCluster(t, 3, true)
	c.split(func(n *node) int { return int(n.id) })
	c.runUntilIdle()
	c.cut(3)
	c.form(c.nodes[0], everybody)
	assert.Equal(t, []ipc.NodeID{3}, pending(c.nodes[0]))
}

func TestAnAbsentNodeIsFencedOnceNobodyHasKeptQuorum(t *testing.T) {
	c := newIdleCluster(t, 3, true)
	c.stop(c.nodes[2], cpg.ReasonLeave)
	c.cut(3)
	for i, want := range [][]ipc.NodeID{{}, {3}} {
		for _, n := range c.nodes[:i+1] {
			c.loseQuorum(n)
		}
		c.form(c.nodes[0], everybody)
		assert.Equal(t, want, pending(c.nodes[0]))
	}
}

func TestAFirstViewFencesTheNodesOutsideTheRing(t *testing.T) {
	c := newCluster(t, 0, 5, setup{fencing: true})
	c.stop(c.nodes[2], cpg.ReasonLeave)
	c.cut(4, 5)
	c.form(c.nodes[0], everybody)
	assert.Equal(t, []ipc.NodeID{4, 5}, pending(c.nodes[1]))
}

func TestAHolderThatWasFrozenThroughAPartitionIsToldAtTheMerge(t *testing.T) {
	c := newIdleCluster(t, 3, false)
	old := c.ask(1, "x", Exclusive)
	c.cut(1)
	current, next := c.lock(c.nodes[1], "x", Exclusive, false), c.lock(c.nodes[1], "x", Exclusive, false)
	c.form(c.nodes[1], everybody)
	c.cut()
	c.runUntilIdle()
	assert.Equal(t, []requestState{losing, holding, waiting}, requestStates(old, current, next))
	c.nodes[1].unlock(current)
	c.runUntilIdle()
	assert.Equal(t, waiting, next.state, "the old holder may still be at work")
	c.nodes[0].unlock(old)
	c.runUntilIdle()
	assert.Equal(t, holding, next.state)
}

func TestTokensRiseWithStateWithTheRingOrWithTheClock(t *testing.T) {
	restartAll := func(c *cluster) {
		for _, n := range c.nodes {
			c.stop(n, cpg.ReasonLeave)
		}
		for _, n := range c.nodes {
			c.start(n)
		}
	}
	setRing := func(c *cluster, seq uint64) {
		for _, n := range c.nodes {
			n.ring.Seq, n.delivering = seq, false
		}
	}
	for name, change := range map[string]func(*cluster){
		"state":         func(c *cluster) { c.now = time.Unix(0, 0); setRing(c, 1) },
		"ring":          func(c *cluster) { c.now = time.Unix(0, 0); setRing(c, 5); restartAll(c) },
		"highest rings": func(c *cluster) { c.now = time.Unix(0, 0); setRing(c, 1<<63); restartAll(c) },
		"clock":         restartAll,
	} {
		c := newIdleCluster(t, 3, false)
		first := c.ask(1, "x", Exclusive)
		c.nodes[0].unlock(first)
		change(c)
		assert.Greater(t, c.ask(2, "x", Exclusive).token, first.token, name)
	}
}

func TestAFloorFollowsTheRingBeforeTheClock(t *testing.T) {
	now, never := time.Unix(clockStart+1e8, 0), time.Unix(1<<40, 0)
	for _, ring := range []uint64{0, 5, firstRings - 1} {
		assert.Greater(t, floor(ring+1, time.Time{}), floor(ring, never)+1<<32)
	}
	for _, ring := range []uint64{firstRings, 1 << 32} {
		assert.Greater(t, floor(ring+1, now.Add(-9*time.Hour)), floor(ring, now)+unseenGrants/4)
	}
	assert.Equal(t, floor(9, now)+1<<tickBits/2, floor(9, now.Add(time.Second/2)))
}

func TestATryDoesNotWaitForAViewThatIsOverdue(t *testing.T) {
	c := newIdleCluster(t, 2, false)
	n := c.nodes[0]
	held := c.lock(n, "held", Exclusive, true)
	c.runUntilIdle()
	c.tell(n, view.Event{Kind: view.Ended})
	early, blocking := c.lock(n, "x", Exclusive, true), c.lock(n, "y", Exclusive, false)
	c.tell(n, view.Event{Kind: view.Overdue, Awaited: []cpg.Member{{Node: 2, PID: 77}}})
	late := c.lock(n, "z", Exclusive, true)
	assert.Equal(t, []requestState{holding, ended, waiting, ended}, requestStates(held, early, blocking, late))
	assert.ErrorContains(t, n.whyBlocked(), "waiting for the processes [2/77]")

	c.form(n, everybody)
	after := c.lock(n, "z", Exclusive, true)
	c.runUntilIdle()
	assert.Equal(t, []requestState{holding, holding}, requestStates(blocking, after))
	assert.NoError(t, n.whyBlocked())
}

func TestAStateThatCannotBeReadStopsGrantsAndKeepsHolders(t *testing.T) {
	c := newIdleCluster(t, 1, false)
	n := c.nodes[0]
	held, wanted := c.ask(1, "x", Exclusive), c.lock(n, "y", Exclusive, false)
	stranger := view.Member{Member: cpg.Member{Node: 2}}
	v := &view.View{ID: 9, Ring: n.ring, Quorate: true, Members: []view.Member{n.self, stranger}}
	states := []view.State{{From: n.self, Data: n.exchange(&view.Event{View: v}, nil, c.now)}, {From: stranger, Data: []byte{2}}}
	assert.ErrorContains(t, n.install(v, states, true), "version 2")
	assert.Equal(t, []requestState{holding, waiting}, requestStates(held, wanted))
	assert.Equal(t, "incompatible", n.state().String())
}

func TestAConversionThatOvertakesIsNotGrantedAsTheRingBreaks(t *testing.T) {
	c := newIdleCluster(t, 3, true)
	holder := c.ask(2, "x", Shared)
	writer, reader := c.ask(1, "x", Exclusive), c.ask(1, "x", Shared)
	c.convert(holder, Exclusive)
	c.nodes[0].unlock(writer)
	c.cut(1)
	assert.Equal(t, holding, reader.state, "node 1 has missed the conversion")
	assert.Equal(t, Shared, holder.mode)
	assert.NoError(t, c.violation)
}

func TestADeadlockThroughAThirdModeIsRefused(t *testing.T) {
	c := newIdleCluster(t, 3, false)
	reader, writer, idle := c.ask(1, "x", ConcurrentRead), c.ask(2, "x", ProtectedWrite), c.ask(3, "x", Null)
	for _, u := range []*user{idle, reader, writer} {
		c.convert(u, Exclusive)
		c.runUntilIdle()
	}
	assert.Equal(t, []error{nil, nil, ErrDeadlock}, []error{idle.err, reader.err, writer.err})
	c.cut()
	c.nodes[1].unlock(writer)
	c.runUntilIdle()
	assert.Equal(t, []Mode{Null, Exclusive}, []Mode{idle.mode, reader.mode})
}

func TestALeftOutMemberKeepsItsLocksUntilItWakesIfNobodyCanFence(t *testing.T) {
	c := newIdleCluster(t, 3, false)
	c.ask(1, "y", Exclusive)
	c.ask(3, "x", Exclusive)
	c.ask(3, "y", Exclusive)
	c.nodes[2].frozen = true
	for _, n := range c.nodes[:2] { // Its lock outlasts all members that saw it granted.
		c.stop(n, cpg.ReasonLeave)
		c.runUntilIdle()
		c.start(n)
		c.runUntilIdle()
	}
	x, y := c.ask(1, "x", Shared), c.ask(1, "y", Shared)
	assert.Equal(t, []requestState{waiting, holding}, requestStates(x, y))
	assert.False(t, c.nodes[0].leader("x").Known)
	c.disconnect(c.nodes[2])
	c.runUntilIdle()
	assert.Equal(t, holding, x.state)
}

func TestALeftOutMemberIsFencedOnce(t *testing.T) {
	c := newIdleCluster(t, 3, true)
	c.ask(3, "x", Exclusive)
	one, frozen := c.nodes[0], c.nodes[2]
	frozen.frozen = true
	c.form(one, everybody)
	require.Equal(t, []ipc.NodeID{3}, pending(one))
	one.fenceSucceeded(one.dueFences()[0]) // It cuts off the node's disks, and leaves the process.
	c.runUntilIdle()
	c.form(one, everybody)
	assert.Empty(t, pending(one))
	c.stop(frozen, cpg.ReasonProcDown)
	c.form(one, everybody)
	assert.Empty(t, pending(one))
}

func TestARecordGetsNoNodeFencedWhoseDeathWasDealtWith(t *testing.T) {
	c := newCluster(t, 0, 3, setup{fencing: true, dirs: true})
	c.randomClients = false
	c.ask(3, "x", Exclusive)
	one, three := c.nodes[0], c.nodes[2]
	for _, witnessed := range []bool{true, false} {
		record := three.dir
		c.stop(three, cpg.ReasonProcDown)
		if !witnessed {
			c.restartThoseThatAnswer()
		}
		c.runUntilIdle()
		three.dir = record
		c.start(three)
		c.form(one, everybody)
		assert.Equal(t, witnessed, len(pending(one)) == 0)
		c.ask(3, "x", Exclusive)
	}
}

func TestAFencerThatHangsIsRelievedAfterEverLongerTurns(t *testing.T) {
	c := newIdleCluster(t, 3, true)
	c.stop(c.nodes[2], cpg.ReasonProcDown)
	c.form(c.nodes[0], everybody)
	var turns []time.Duration
	for turn := range 3 {
		var lasted time.Duration
		for ; len(c.nodes[turn%2].dueFences()) > 0 && lasted < time.Hour; lasted += tickInterval {
			require.Empty(t, c.nodes[(turn+1)%2].dueFences())
			for _, n := range c.nodes[:2] {
				n.tick()
			}
			for _, n := range c.nodes[:2] {
				n.collect()
				c.order(n, everybody)
			}
		}
		turns = append(turns, lasted)
	}
	assert.Equal(t, []time.Duration{time.Minute, 2 * time.Minute, 4 * time.Minute}, turns)
}

func TestRequestsPastTheLimitAreRefused(t *testing.T) {
	m, value := newMachine(false), string(make([]byte, MaxValueBytes))
	for range MaxRequestBytes / (1 + MaxValueBytes + RequestOverhead) {
		require.NoError(t, m.lock(&request{name: "x", value: value, mode: Exclusive}, time.Time{}))
	}
	assert.ErrorIs(t, m.lock(&request{name: "x", value: value, mode: Exclusive}, time.Time{}), ipc.ErrTooLarge)
}
