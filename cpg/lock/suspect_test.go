package lock

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/fence"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
)

func TestAfterAnOutageOnlyHoldersAndWaitersThatNobodyAnswersForAreFenced(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(c *cluster, holder, waiter, idle *node)
		fenced    []ipc.NodeID
	}{
		"all die": {func(c *cluster, holder, waiter, idle *node) {
			c.strand(holder)
			c.strand(waiter)
			c.strand(idle)
		}, []ipc.NodeID{2, 3}},
		"new processes take their places": {func(c *cluster, holder, waiter, idle *node) {
			c.disconnect(waiter)
			c.strand(holder)
			c.strand(idle)
			c.connect(waiter)
			c.start(holder)
			c.start(idle)
		}, []ipc.NodeID{2}},
		"they come back": {func(c *cluster, holder, waiter, idle *node) {
			c.disconnect(idle)
			c.disconnect(holder)
			c.disconnect(waiter)
			c.connect(holder)
			c.connect(waiter)
		}, []ipc.NodeID{}},
		"a member sees them leave": {func(c *cluster, holder, waiter, _ *node) {
			c.stop(holder, cpg.ReasonLeave)
			c.stop(waiter, cpg.ReasonLeave)
		}, []ipc.NodeID{1}},
		"they come back and leave before a view is installed": {func(c *cluster, holder, waiter, idle *node) {
			c.disconnect(holder)
			c.disconnect(waiter)
			c.disconnect(idle)
			for _, n := range c.nodes[:3] {
				c.connect(n)
			}
			c.form(holder, func(*node) bool { return false })
			c.stop(holder, cpg.ReasonLeave)
			c.stop(waiter, cpg.ReasonLeave)
		}, []ipc.NodeID{}},
	} {
		c := newIdleCluster(t, 4, true)
		survivor := c.nodes[0]
		c.ask(2, "x", Exclusive)
		c.ask(3, "x", Exclusive)
		c.disconnect(survivor)
		if test.meanwhile(c, c.nodes[1], c.nodes[2], c.nodes[3]); !survivor.connected {
			c.connect(survivor)
		}
		c.form(survivor, everybody)
		assert.Equal(t, test.fenced, pending(survivor), name)
	}
}

// meetAFrozenHolder returns a cluster in which node 1 holds x and is frozen, and node 2
// has the only other member, which is new.
func meetAFrozenHolder(t *testing.T, fencing bool) (c *cluster, holder, newcomer *node) {
	c = newIdleCluster(t, 5, fencing)
	for _, n := range c.nodes[1:] {
		c.stop(n, cpg.ReasonLeave)
	}
	c.ask(1, "x", Exclusive)
	c.nodes[0].frozen = true
	c.start(c.nodes[1])
	return c, c.nodes[0], c.nodes[1]
}

func TestAnAbsenteeThatEndsBeforeAQuorateViewIsFenced(t *testing.T) {
	c, holder, newcomer := meetAFrozenHolder(t, true)
	c.cut(1, 2)
	c.form(newcomer, everybody)
	c.strand(holder)
	c.start(holder)
	c.form(newcomer, everybody)
	c.stop(holder, cpg.ReasonLeave)
	c.cut()
	c.form(newcomer, everybody)
	assert.Equal(t, []ipc.NodeID{1}, pending(newcomer))
}

func TestASilentMemberIsFencedIfItEndsDuringAnOutageAndNotIfItAnswers(t *testing.T) {
	for _, ends := range []bool{true, false} {
		c, holder, newcomer := meetAFrozenHolder(t, true)
		newcomer.findsSilent(holder)
		c.disconnect(newcomer)
		if holder.frozen = false; ends {
			c.strand(holder)
		}
		c.connect(newcomer)
		c.form(newcomer, everybody)
		assert.Equal(t, ends, slices.Contains(pending(newcomer), 1))
	}
}

func TestANewcomersSuspectCountsBesideAStateFromBeforeAnOutage(t *testing.T) {
	c := newIdleCluster(t, 3, true)
	holder, newcomer, away := c.nodes[0], c.nodes[1], c.nodes[2]
	c.disconnect(away)
	c.restartThoseThatAnswer()
	c.stop(newcomer, cpg.ReasonLeave)
	c.ask(1, "x", Exclusive)
	c.start(newcomer)
	c.strand(holder)
	c.connect(away)
	c.form(away, everybody)
	assert.Equal(t, []ipc.NodeID{1}, pending(away))
}

func TestAFrozenHolderThatIsNotRegisteredIsKnownAfterAnOutage(t *testing.T) {
	c := newIdleCluster(t, 2, false)
	holder, survivor := c.nodes[0], c.nodes[1]
	c.ask(1, "x", Exclusive)
	holder.frozen = true
	c.disconnect(survivor)
	c.connect(survivor)
	v, _ := c.nextView(survivor)
	require.NoError(t, survivor.install(v, []view.State{{Data: survivor.exchange(&view.Event{View: v}, nil, c.now)}}, true))
	assert.ErrorContains(t, survivor.whyBlocked(), "no other knows which locks they hold")
}

func TestAStateThatCannotBeReadErasesNoAbsentee(t *testing.T) {
	c, _, newcomer := meetAFrozenHolder(t, true)
	c.meetAStranger(newcomer)
	c.form(newcomer, everybody)
	assert.Equal(t, []ipc.NodeID{1}, pending(newcomer))

	c = newIdleCluster(t, 2, false)
	c.ask(1, "x", Exclusive)
	c.nodes[0].frozen = true
	c.meetAStranger(c.nodes[1])
	assert.Equal(t, []requestState{waiting, holding}, requestStates(c.ask(2, "x", Shared), c.ask(2, "y", Shared)))
}

func TestAStateThatCannotBeReadErasesNoRecord(t *testing.T) {
	c := newCluster(t, 0, 2, setup{fencing: true, dirs: true})
	c.randomClients = false
	c.ask(2, "x", Exclusive)
	c.strand(c.nodes[1])
	c.restartThoseThatAnswer()
	c.runUntilIdle()
	c.start(c.nodes[1])
	c.meetAStranger(c.nodes[0])
	assert.Equal(t, []ipc.NodeID{2}, pending(c.nodes[0]))
}

// View ids begin again when all members of a view are new, so two fences of one node
// can have the same id.
func TestAFenceOfAnEarlierHolderDoesNotCountForALaterOne(t *testing.T) {
	for name, goAway := range map[string]func(c *cluster, n *node){
		"the fencer was disconnected": (*cluster).disconnect,
		"the fencer was cut off":      func(c *cluster, n *node) { n.collect(); n.sent = nil; c.cut(n.id) },
	} {
		c := newCluster(t, 1, 3, setup{fencing: true})
		c.randomClients = false
		fencer, holder, witness := c.nodes[0], c.nodes[1], c.nodes[2]
		// meetAFrozen has a new member form view 1, and decide there to fence the holder.
		meetAFrozen := func(n *node) {
			holder.frozen = true
			c.start(n)
			c.form(n, everybody)
			require.Contains(t, n.fenceState.Pending, fence.Action{Node: holder.id, Since: 1}, name)
		}
		c.stop(fencer, cpg.ReasonLeave)
		c.stop(witness, cpg.ReasonLeave)
		meetAFrozen(fencer)
		require.True(t, c.fence(fencer))
		goAway(c, fencer) // Its message about the fence has not come back.

		c.start(holder)
		meetAFrozen(witness)
		c.strand(holder)
		if c.cut(); !fencer.connected {
			c.connect(fencer)
		}
		c.form(witness, everybody)
		for fencer.collect(); c.order(fencer, everybody); {
		}
		assert.Contains(t, pending(witness), holder.id, name)
		assert.Empty(t, fencer.fenced, name)
	}
}
