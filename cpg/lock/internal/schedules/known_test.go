package schedules

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/core"
	"github.com/go-corosync/corosync/cpg/lock/internal/table"
	"github.com/go-corosync/corosync/ipc"
)

// The oracle checks each grant in these schedules too.

func nodes(ids ...ipc.NodeID) []ipc.NodeID { return ids }

// Each term of the inequality in docs/leases.md is needed here: the holder's clock is the slowest,
// it is cut off just after a renewal, and its terms are far longer than those of the others.
// The same goes for the moment that the wait is counted from, when its last renewals are lost.
func TestATakeoverWaitsForEachTermOfTheInequality(t *testing.T) {
	long := core.Terms{StopTime: 200 * time.Second}
	withGuard := core.Terms{StopTime: time.Second, Guard: true, GuardDelay: 200 * time.Second}
	for _, terms := range []core.Terms{plain.Terms, long, withGuard} {
		for phase := time.Duration(0); phase < 750*time.Millisecond; phase += 70 * time.Millisecond {
			for _, lossy := range []time.Duration{0, 3 * time.Second, 24 * time.Second} {
				w := newWorld(t, 1, 3)
				w.nodes[0].rate, w.nodes[1].rate, w.nodes[2].rate = slowest, fastest, fastest
				heir, _ := w.start(2, plain), w.start(3, plain)
				w.settle()
				if lossy == 3*time.Second {
					w.start(1, plain) // It acknowledges the renewals that no other node gets.
				}
				old := w.hold(w.start(1, setup{Terms: terms}), "x")
				next := heir.lock("x", table.Exclusive)
				w.run(2*time.Second + phase)
				if w.nodes[0].notices = time.Hour; lossy == 0 {
					w.partition(nodes(1))
				} else {
					w.nodes[0].lossy = w.now + lossy
				}
				w.granted(next)
				require.ErrorIs(t, old.err, core.ErrExpired)
			}
		}
	}
}

// reload gives corosync new timeouts, and lets the members renew with them.
func (w *world) reload(outage time.Duration) {
	all := (&ring{nodes: w.nodes}).ids()
	for _, p := range w.procs {
		p.core.Configure(core.Cluster{Outage: outage, Nodes: all})
	}
	w.run(3 * time.Second)
}

func TestATakeoverAllowsForTheLeaseFromBeforeAReload(t *testing.T) {
	w := newWorld(t, 1, 3)
	p := w.startAll(plain)
	w.hold(p[0], "x")
	w.reload(time.Minute)
	w.reload(outage)
	w.cutOneWay(p[0].node, time.Hour)
	w.hold(p[1], "x")
}

func TestAMemberThatHasPausedCountsFromTheNewRing(t *testing.T) {
	w := newWorld(t, 1, 3)
	old, heir := w.start(1, plain), w.start(2, plain)
	w.hold(old, "x")
	w.run(2 * time.Second)
	w.powerOff(old.node)
	heir.frozen = true
	w.run(time.Second)
	heir.frozen = false
	assert.Greater(t, w.hold(heir, "x").grantedAt-heir.node.ring.formedAt, lease+stopTime)
}

func TestAFrozenHolderOnAFrozenNodeIsToldAtItsFirstLook(t *testing.T) {
	w := newWorld(t, 1, 3)
	p := w.startAll(plain)
	old := w.hold(p[0], "x")
	waiting := p[0].lock("y", table.Exclusive)
	p[0].frozen = true
	w.pause(p[0].node)
	w.hold(p[1], "x")
	w.hold(p[1], "y")
	p[0].frozen = false
	p[0].flush()
	assert.ErrorIs(t, old.err, core.ErrExpired)
	w.resume(p[0].node) // It delivers the request through its old ring.
	w.run(time.Minute)
	assert.Zero(t, waiting.grantedAt)
}

func TestAnEchoThroughAnOldRingRenewsNothing(t *testing.T) {
	for seed := range uint64(8) {
		w := newWorld(t, seed, 3)
		only := w.start(1, plain)
		w.hold(only, "x")
		w.cutOneWay(only.node, time.Hour)
		w.pause(only.node)
		next := w.start(2, plain).lock("x", table.Exclusive)
		w.run(lease - 1600*time.Millisecond)
		w.resume(only.node)
		w.granted(next)
	}
}

func TestAFenceThatOnlyACutOffMemberKnowsOfStaysDue(t *testing.T) {
	w, slow := newWorld(t, 1, 3), fencing
	slow.fenceTakes = 40 * time.Second
	one, three := w.start(1, slow), w.start(3, slow)
	w.hold(three, "x")
	three.crash()
	w.until("the fence is due", func() bool { return len(one.core.Fencing()) > 0 })
	w.partition(nodes(1))
	w.run(10 * time.Second)
	next := w.start(2, slow).lock("x", table.Exclusive)
	w.run(20 * time.Second)
	w.partition()
	w.granted(next)
	assert.Equal(t, nodes(3), w.fenced)
}

func TestADeathWhileAllAreApartIsFencedThoughTheWitnessLeaves(t *testing.T) {
	w := newWorld(t, 1, 3)
	one, three := w.start(1, fencing), w.start(3, fencing)
	h := w.hold(three, "x")
	w.partition(nodes(1), nodes(2))
	w.run(10 * time.Second)
	three.crash()
	h.outlivesTime = true
	one.leave()
	next := w.start(1, fencing).lock("x", table.Exclusive)
	w.partition()
	w.granted(next)
	assert.Equal(t, nodes(3), w.fenced)
}

func TestTheOnlyMemberIsWaitedForAfterItsDeath(t *testing.T) {
	for _, s := range []setup{plain, guarded, fencing} {
		w := newWorld(t, 1, 3)
		only := w.start(1, s)
		w.hold(only, "x")
		only.crash()
		died := w.now
		try := w.granted(w.start(2, s).ask(core.Request{Name: "x", Mode: table.Exclusive, Try: true}))
		assert.Equal(t, s == plain, try.grantedAt-died < stopTime+time.Second, "StopTime is enough only without a guard or a fence")
	}
}

func TestNewDirectoriesOnAllNodesAndCleanLeavesCostNoWait(t *testing.T) {
	w := newWorld(t, 1, 3)
	for range 2 {
		began := w.now
		p := w.startAll(fencing)
		w.hold(p[0], "x")
		p[0].leave()
		w.hold(p[1], "x")
		assert.Less(t, w.now-began, time.Second)
		p[1].leave()
		p[2].leave()
	}
	assert.Empty(t, w.fenced)
}

func TestANewMemberWithTheOldOnesPidDoesNotAnswerForIt(t *testing.T) {
	w, s := newWorld(t, 1, 3), fencing
	s.dir = false
	p := w.startAll(s)
	h := w.hold(p[2], "x")
	for _, n := range w.nodes {
		w.killDaemon(n)
	}
	p[2].crash()
	h.outlivesTime = true
	w.repair(s)
	require.Equal(t, p[2].Member, w.procs[2].Member)
	w.hold(p[0], "x")
	assert.Equal(t, nodes(3), w.fenced)
}

func TestAFenceIsDueThoughNoPresentMemberCanFence(t *testing.T) {
	w := newWorld(t, 1, 3)
	other, holder := w.start(1, plain), w.start(3, fencing)
	w.hold(holder, "x")
	holder.crash()
	next := other.lock("x", table.Exclusive)
	w.run(10 * time.Minute)
	assert.Equal(t, core.Fencing, other.core.Status().State)
	w.start(2, fencing)
	w.granted(next)
	assert.Equal(t, nodes(3), w.fenced)
}

func TestOneMemberWithAFenceIsEnoughToFenceAHolderWithout(t *testing.T) {
	for _, fault := range []func(*proc){(*proc).crash, func(p *proc) { p.frozen = true }, func(p *proc) { p.w.partition(nodes(3)) }} {
		w := newWorld(t, 1, 3)
		other, _, holder := w.start(1, plain), w.start(2, fencing), w.start(3, plain)
		w.hold(holder, "x")
		fault(holder)
		w.hold(other, "x")
		assert.Equal(t, nodes(3), w.fenced)
	}
}

func TestAProgramThatKeepsCrashingCancelsNoFence(t *testing.T) {
	w, s := newWorld(t, 1, 3), fencing
	s.fenceTakes = 2 * time.Second
	p := w.startAll(s)
	w.hold(p[2], "x")
	next, began := p[0].lock("x", table.Exclusive), w.now
	for crashing := p[2]; !w.nodes[2].off; w.run(time.Second) {
		require.Less(t, w.now-began, 4*time.Second)
		crashing.crash()
		crashing = w.start(3, s)
	}
	w.granted(next)
	assert.Equal(t, nodes(3), slices.Compact(w.fenced))
	assert.Zero(t, w.cancelled)
}

func TestTheNextMemberTakesOverAFenceWhileJobsComeAndGo(t *testing.T) {
	for name, first := range map[string]func(*setup){
		"broken":  func(s *setup) { s.fenceBroken = true },
		"hanging": func(s *setup) { s.fenceTakes = time.Hour },
	} {
		w, s := newWorld(t, 1, 5), fencing
		first(&s)
		one, _, three := w.start(1, s), w.start(2, fencing), w.start(3, fencing)
		w.hold(three, "x")
		three.crash()
		next := one.lock("x", table.Exclusive)
		for began := w.now; next.grantedAt == 0; w.run(time.Second) {
			require.Less(t, w.now-began, 90*time.Second, name)
			job := w.start(4, fencing)
			w.run(time.Second)
			job.leave()
		}
		assert.Equal(t, nodes(3), w.fenced)
	}
}

func TestAMemberThatStopsRenewingIsNoticed(t *testing.T) {
	for _, s := range []setup{plain, guarded, fencing} {
		w := newWorld(t, 1, 5)
		p := w.startAll(s)
		leader, other := w.hold(p[0], "leader"), w.hold(p[2], "x")
		frozenWait := p[1].lock("x", table.Exclusive)
		w.run(time.Second)
		next, heir := p[3].lock("x", table.Exclusive), p[3].lock("leader", table.Exclusive)
		p[0].frozen, p[1].frozen = true, true
		w.until("both are named", func() bool { return len(p[2].core.Status().Silent) == 2 })
		assert.Equal(t, []cpg.Member{p[0].Member, p[1].Member}, p[2].core.Status().Silent)
		assert.NotEqual(t, core.Granting, p[2].core.Status().State)
		assert.Nil(t, p[2].core.Leader("leader"))
		other.unlock()
		w.granted(next)
		w.run(10 * time.Minute)
		assert.Equal(t, s == plain, heir.grantedAt == 0, "without a guard or a fence, nothing has stopped the leader")
		assert.NotContains(t, w.fenced, p[1].Node, "it held nothing")

		p[0].frozen, p[1].frozen = false, false
		if next.unlock(); s == plain {
			w.run(time.Second)
			assert.ErrorIs(t, leader.err, core.ErrLost)
			assert.Zero(t, heir.grantedAt)
			leader.unlock()
		}
		w.granted(heir)
		w.granted(frozenWait)
	}
}

func TestAFrozenHoldersLockPassesOnWhenItIsKilled(t *testing.T) {
	for _, newcomersOnly := range []bool{false, true} {
		w := newWorld(t, 1, 3)
		frozen := w.start(1, plain)
		if !newcomersOnly {
			w.start(3, plain)
		}
		w.hold(frozen, "x")
		frozen.frozen = true
		heir := w.start(2, plain)
		next, free := heir.lock("x", table.Exclusive), heir.lock("y", table.Exclusive)
		w.run(10 * time.Minute)
		assert.Zero(t, next.grantedAt)
		assert.Equal(t, newcomersOnly, free.grantedAt == 0, "newcomers cannot tell what it holds")
		assert.Equal(t, []cpg.Member{frozen.Member}, heir.core.Status().Excluded)
		frozen.crash()
		w.granted(next)
	}
}

func TestAnIdleMemberThatIsKilledCostsNothing(t *testing.T) {
	w := newWorld(t, 1, 3)
	p := w.startAll(fencing)
	w.hold(p[0], "x")
	p[2].lock("x", table.Exclusive)
	w.hold(p[2], "y").unlock()
	w.run(time.Second)
	p[2].crash()
	began := w.now
	w.hold(p[1], "y")
	assert.Less(t, w.now-began, time.Second)
	w.start(3, fencing)
	w.run(5 * time.Minute)
	assert.Empty(t, w.fenced)
}

func TestAbsentNodesGetTheStartupGrace(t *testing.T) {
	for _, late := range []time.Duration{2 * time.Second, 2 * startupGrace} {
		w := newWorld(t, 1, 3)
		w.powerOff(w.nodes[2])
		w.run(10 * time.Second)
		began := w.now
		first := w.start(1, fencing).lock("x", table.Exclusive)
		w.start(2, fencing)
		w.run(late)
		if late > startupGrace {
			assert.Equal(t, nodes(3), w.fenced)
			assert.InDelta(t, startupGrace, first.grantedAt-began, float64(time.Second))
			continue
		}
		assert.Zero(t, first.grantedAt)
		w.repair(fencing)
		assert.Less(t, w.granted(first).grantedAt-began, late+2*time.Second)
		w.run(2 * startupGrace)
		assert.Empty(t, w.fenced)
	}
}

func TestARestartOfAllDaemonsGetsNobodyFenced(t *testing.T) {
	w := newWorld(t, 1, 3)
	p := w.startAll(fencing)
	old := w.hold(p[2], "x")
	for _, n := range w.nodes {
		w.killDaemon(n)
	}
	w.startDaemon(w.nodes[0])
	w.startDaemon(w.nodes[1])
	next := p[0].lock("x", table.Exclusive)
	w.run(20 * time.Second)
	w.startDaemon(w.nodes[2])
	w.run(2 * startupGrace)
	old.unlock()
	w.granted(next)
	assert.Empty(t, w.fenced)
}

func TestAMinorityQueuesAtTheEndAndGetsNobodyFenced(t *testing.T) {
	w, s := newWorld(t, 1, 5), plain
	p := w.startAll(s)
	h := w.hold(p[1], "x")
	var queue []*holder
	for _, i := range []int{0, 4, 2} {
		queue = append(queue, p[i].lock("x", table.Exclusive))
		w.run(time.Second)
	}
	w.partition(nodes(1))
	w.run(30 * time.Second)
	p[3].leave()
	w.start(4, fencing)
	w.partition()
	w.settle()
	for _, i := range []int{1, 2, 0} {
		h.unlock()
		h = w.granted(queue[i])
	}
	assert.Empty(t, w.fenced)
}

func TestTokensRiseAfterABurstOnOneName(t *testing.T) {
	w := newWorld(t, 1, 3)
	p := w.start(1, plain)
	w.hold(p, "x").unlock()
	p.leave()
	p = w.start(1, setup{Terms: core.Terms{StopTime: 1}})
	w.settle()
	// Requests that are withdrawn at once use up tokens faster than the clock makes them.
	for range 20_000 {
		r := core.Request{Name: "x", Mode: table.Exclusive}
		require.NoError(t, p.core.Lock(&r, p.clock()))
		p.core.Unlock(&r, ipc.ErrClosed)
	}
	w.hold(p, "x")
	p.leave()
	w.hold(w.start(2, setup{Terms: core.Terms{StopTime: 1}}), "x")
}

// The ring's sequence and the clock add nothing here, since the tokens are above both.
func TestTokensRiseAboveGrantsThatOnlyACutOffNodeHasSeen(t *testing.T) {
	w, s := newWorld(t, 1, 3), plain
	s.dir, w.nodes[0].dir = true, &core.Saved{Mark: 1 << 62}
	p := w.startAll(s)
	w.nodes[0].lossy = w.now + 3*time.Second
	for range 5 {
		w.hold(p[0], "x").unlock()
	}
	w.run(4 * time.Second)
	w.hold(p[1], "x")
}

func TestTokensRiseThroughAPowerCutThatLosesTheRingAndTheClock(t *testing.T) {
	w := newWorld(t, 1, 3)
	w.hold(w.startAll(guarded)[0], "x")
	for _, n := range w.nodes {
		w.powerOff(n)
		n.seq, w.wallClock = 0, w.wallClock.Add(-1e5*time.Hour)
	}
	w.repair(guarded)
	w.hold(w.procs[1], "x")
}

func TestAValueBlockOutlastsViewsAndALostWriterSpoilsIt(t *testing.T) {
	w := newWorld(t, 1, 3)
	p := w.startAll(plain)
	w.granted(p[2].lock("x", table.Null))
	for i := range 8 { // The unlock meets each phase of an exchange.
		h := w.hold(p[0], "x")
		h.SetBlock(fmt.Sprint(i))
		job := w.start(2, plain)
		w.run(time.Duration(i) * step)
		h.unlock()
		h = w.hold(p[1], "x")
		assert.Equal(t, fmt.Sprint(i), h.Block.Value)
		h.unlock()
		job.leave()
	}
	h := w.hold(p[0], "x")
	h.SetBlock("unsent")
	w.partition(nodes(1))
	w.until("it is told", func() bool { return h.err != nil })
	h.unlock()
	w.partition()
	assert.Equal(t, table.Block{Invalid: true}, func() table.Block { b := w.hold(p[1], "x").Block; b.Version = 0; return b }())
}

func TestBothSidesOfABreakingRingDoNotGrantOneLock(t *testing.T) {
	for seed := range uint64(8) { // The verdict on quorum can come before the last messages, or after.
		w := newWorld(t, seed, 3)
		p := w.startAll(plain)
		w.partition(nodes(1))
		minority, majority := p[0].lock("x", table.Exclusive), p[1].lock("x", table.Exclusive)
		w.granted(majority)
		assert.Zero(t, minority.grantedAt)
	}
}

func TestADeadlockThroughAThirdModeIsRefused(t *testing.T) {
	w := newWorld(t, 1, 3)
	p := w.startAll(plain)
	reader, shared := w.granted(p[0].lock("x", table.ConcurrentRead)), w.granted(p[1].lock("x", table.Shared))
	shared.convert(table.Exclusive)
	w.run(time.Second)
	reader.convert(table.ConcurrentWrite)
	w.run(time.Second)
	assert.True(t, shared.converting)
	assert.False(t, reader.converting)
	assert.Equal(t, table.ConcurrentRead, reader.Mode)
}

func TestAFrozenHolderThatIsKnownKeepsItsLeaseThroughARestartOfAllDaemons(t *testing.T) {
	for _, s := range []setup{plain, {Terms: plain.Terms, dir: true}} {
		w := newWorld(t, 1, 3)
		p := w.startAll(s)
		old, next := w.hold(p[0], "x"), p[1].lock("x", table.Exclusive)
		w.run(3 * time.Second)
		p[0].frozen = true
		for _, n := range w.nodes {
			w.killDaemon(n)
			w.startDaemon(n)
		}
		w.granted(next)
		p[0].flush()
		assert.ErrorIs(t, old.err, core.ErrExpired)
	}
}

func TestASharedLeaseIsWaitedForAfterItsMembersDeath(t *testing.T) {
	for _, witness := range []bool{false, true} {
		w := newWorld(t, 1, 3)
		old := w.start(1, sharing)
		if witness {
			w.start(3, plain)
		}
		w.hold(old, "x")
		old.crash()
		w.hold(w.start(2, sharing), "x")
		assert.Greater(t, old.clock(), old.core.Expiry()+stopTime)
	}
}

func TestADirRemembersTheLongestStopTime(t *testing.T) {
	w, short := newWorld(t, 1, 3), setup{Terms: plain.Terms, dir: true}
	long, other := w.start(1, setup{Terms: core.Terms{StopTime: time.Minute}, dir: true}), w.start(2, short)
	w.settle()
	other.leave()
	w.hold(long, "x")
	long.crash()
	died := w.now
	assert.Greater(t, w.hold(w.start(2, short), "x").grantedAt-died, time.Minute)
}

func TestADueFenceOutlastsARebootOfItsWitness(t *testing.T) {
	w, broken := newWorld(t, 1, 3), fencing
	broken.fenceBroken = true
	one, three := w.start(1, broken), w.start(3, broken)
	w.hold(three, "x")
	three.crash()
	w.run(5 * time.Second)
	w.powerOff(one.node)
	w.run(20 * time.Second)
	w.startDaemon(one.node)
	w.hold(w.start(1, fencing), "x")
	assert.Equal(t, nodes(3), w.fenced)
}

func TestALeaveDeliversTheValueBlockOrSpoilsIt(t *testing.T) {
	for _, arrives := range []bool{true, false} {
		w := newWorld(t, 1, 3)
		p := w.startAll(plain)
		h := w.hold(p[0], "x")
		next := p[1].lock("x", table.Exclusive)
		w.run(time.Second)
		h.SetBlock("last")
		h.forget()
		if p[0].core.Close(ipc.ErrClosed, true, p[0].clock()); arrives {
			p[0].flush()
		}
		p[0].end(cpg.ReasonLeave)
		assert.Equal(t, !arrives, w.granted(next).Block.Invalid)
		assert.Equal(t, arrives, next.Block.Value == "last")
	}
}

func TestAMemberThatFreezesTwiceCostsNoOtherItsLock(t *testing.T) {
	for awake := 100 * time.Millisecond; awake < 2*time.Second; awake += 200 * time.Millisecond {
		w := newWorld(t, 1, 3)
		p := w.startAll(plain)
		h := w.hold(p[0], "x")
		for _, d := range []time.Duration{3 * time.Second, 2 * time.Second, awake, 4 * lease} {
			w.run(d)
			p[2].frozen = !p[2].frozen
		}
		assert.NoError(t, h.err, awake)
	}
}

func TestTheStartupGraceBeginsAtTheFirstViewAfterALongOutage(t *testing.T) {
	w := newWorld(t, 1, 5)
	w.startAll(fencing)
	w.partition(nodes(1), nodes(2), nodes(3), nodes(4))
	w.run(2 * startupGrace)
	w.partition(nodes(4), nodes(5))
	w.run(4 * time.Second)
	w.partition(nodes(5))
	w.run(4 * time.Second)
	w.partition()
	w.settle()
	assert.Empty(t, w.fenced)
}

func TestACleanDirSparesItsNodeAFence(t *testing.T) {
	for name, before := range map[string]func(*world, []*proc){
		"a stale record": func(w *world, p []*proc) {
			w.hold(p[0], "x")
			w.run(time.Second)
			p[1].crash()
			w.run(time.Minute)
			p[0].leave()
			w.run(time.Second)
			p[2].leave()
		},
		"a leave while apart": func(w *world, p []*proc) {
			w.partition(nodes(1), nodes(2))
			w.run(10 * time.Second)
			p[0].leave()
		},
	} {
		w := newWorld(t, 1, 3)
		before(w, w.startAll(fencing))
		w.run(time.Second)
		w.startMissing(fencing)
		w.run(time.Second)
		w.partition()
		w.run(2 * startupGrace)
		assert.Empty(t, w.fenced, name)
	}
}

func TestAMinorityDoesNotFenceTheRestartedMajority(t *testing.T) {
	w, slow := newWorld(t, 1, 3), fencing
	slow.fenceTakes = 20 * time.Second
	p := w.startAll(slow)
	w.run(3 * time.Second)
	w.partition(nodes(3))
	w.run(6 * time.Second)
	p[0].leave()
	p[1].leave()
	w.run(time.Second)
	w.startMissing(slow)
	w.run(2 * time.Second)
	w.partition()
	w.run(2 * time.Minute)
	assert.Equal(t, nodes(3), w.fenced)
}

func TestAnotherDirOnItsNodeDoesNotClearAHolder(t *testing.T) {
	w := newWorld(t, 1, 3)
	p := w.startAll(fencing)
	w.hold(p[2], "x")
	w.run(time.Second)
	p[2].crash()
	p[2].node.dir = nil
	w.start(3, fencing)
	w.hold(p[0], "x")
	assert.Equal(t, nodes(3), w.fenced)
}

func TestATryDuringTheStartupGraceNamesTheAbsentNode(t *testing.T) {
	w := newWorld(t, 1, 3)
	w.powerOff(w.nodes[2])
	w.run(10 * time.Second)
	p := w.start(1, fencing)
	try := p.ask(core.Request{Name: "x", Mode: table.Exclusive, Try: true})
	w.run(time.Second)
	assert.ErrorContains(t, try.err, "node 3 is absent")
	assert.ErrorContains(t, p.core.Status().Err, "node 3 is absent")
}

func TestAMemberThatWakesSaysThatItWasSilentItself(t *testing.T) {
	w := newWorld(t, 1, 3)
	p := w.startAll(plain)
	p[0].frozen = true
	w.run(2 * lease)
	p[0].frozen, w.log = false, nil
	w.run(time.Second)
	assert.Contains(t, fmt.Sprint(w.log), "this member was silent")
	assert.NotContains(t, fmt.Sprint(w.log), "a member has stopped")
}

func TestAnIdleMemberThatDiesDuringTwoOutagesIsClearedByItsSuccessor(t *testing.T) {
	w := newWorld(t, 1, 5)
	p := w.startAll(fencing)
	w.run(3 * time.Second)
	w.powerOff(p[4].node)
	w.run(time.Second)
	p[1].crash()
	p[3].node.seq += 4 // It has tried another ring meanwhile.
	w.run(outage + 2*time.Second)
	w.start(2, fencing)
	w.settle()
	assert.Equal(t, nodes(5), w.fenced)
}

func TestAnIdleMemberThatDiesDuringAnOutageGetsNobodyFenced(t *testing.T) {
	w := newWorld(t, 1, 5)
	p := w.startAll(fencing)
	w.run(3 * time.Second)
	w.powerOff(p[4].node)
	w.run(time.Second)
	p[1].crash()
	w.run(2 * startupGrace)
	w.settle()
	assert.Equal(t, nodes(5), w.fenced)
}

// A watchdog does that to a frozen holder.
func TestAMemberThatFreezesBeforeItsNodeIsLostCostsNoOtherItsLock(t *testing.T) {
	for _, c := range []struct {
		setup
		members ipc.NodeID
	}{{plain, 3}, {guarded, 3}, {guarded, 2}, {fencing, 2}} {
		for frozen := time.Duration(0); frozen < lease; frozen += 310 * time.Millisecond {
			w := newWorld(t, 1, 3)
			for id := range c.members {
				w.start(id+1, c.setup)
			}
			victim, h := w.procs[0], w.hold(w.procs[1], "x")
			w.hold(victim, "y")
			w.run(lease)
			victim.frozen = true
			w.run(frozen)
			w.powerOff(victim.node)
			w.run(2 * lease)
			require.NoError(t, h.err, "%+v after %v", c, frozen)
		}
	}
}

// The holder goes on renewing with node 2's acknowledgements, and the heir on node 3 hears none of that.
func TestATakeoverAllowsForRenewalsThatOnlyAThirdNodeHasHeard(t *testing.T) {
	for name, c := range map[string]struct {
		nodes      int
		partitions [][]ipc.NodeID
	}{
		"it stays":              {3, [][]ipc.NodeID{{1}}},
		"it is lost too":        {5, [][]ipc.NodeID{{1, 2}}},
		"it changes sides late": {3, [][]ipc.NodeID{{3}, {1}}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, c.nodes)
			old, _, heir := w.start(1, plain), w.start(2, plain), w.start(3, plain)
			w.hold(old, "x")
			next := heir.lock("x", table.Exclusive)
			w.run(2 * time.Second)
			for _, n := range w.nodes[2:] {
				n.deaf = true
			}
			for i, side := range c.partitions {
				w.run(2 * time.Second)
				w.partition(side)
				for _, n := range w.nodes {
					if n.notices = 0; slices.Contains(c.partitions[i], n.id) {
						n.notices = time.Hour
					}
				}
			}
			w.granted(next)
		})
	}
}

// The heir's ring loses only the holder's node, and each of its rings follows the last. But the
// holder has had a quorate ring of its own meanwhile, in which node 2 has acknowledged its renewals.
func TestATakeoverAllowsForARingThatTheHolderHadWhileTheHeirWasAlone(t *testing.T) {
	w := newWorld(t, 1, 3)
	w.partition(nodes(2))
	w.run(2 * outage)
	one, _, heir := w.start(1, plain), w.start(2, plain), w.start(3, plain)
	old := w.hold(one, "x")
	next := heir.lock("x", table.Exclusive)
	w.run(2 * time.Second)
	w.partition(nodes(3))
	w.until("the holder has its ring", func() bool { return old.proc.node.ring == w.nodes[1].ring && len(heir.node.ring.nodes) == 1 })
	w.run(200 * time.Millisecond)
	w.cutOneWay(old.proc.node, time.Hour)
	w.nodes[1].notices = 0 // Corosync can be quicker than its timeouts.
	w.granted(next)
}

// The guard's deadline, and work that shares the lease, outlast the connection that the lease had.
func TestATakeoverAllowsForALongerLeaseFromBeforeARestartOfCorosync(t *testing.T) {
	for name, s := range map[string]setup{"guarded": guarded, "sharing": sharing} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, 3)
			p := w.startAll(s)
			w.hold(p[0], "x")
			w.reload(time.Minute)
			w.killDaemon(p[0].node)
			w.startDaemon(p[0].node)
			w.reload(outage)
			w.settle()
			w.cutOneWay(p[0].node, time.Hour)
			w.hold(p[1], "x")
		})
	}
}

func TestADirRemembersALongerLeaseFromBeforeAReload(t *testing.T) {
	w := newWorld(t, 1, 1)
	only := w.start(1, guarded)
	w.hold(only, "x")
	w.reload(time.Minute)
	w.reload(outage)
	only.crash()
	w.hold(w.start(1, guarded), "x")
}

func TestTheResetOfADeadMembersNodeDoesNotBeginTheWaitAgain(t *testing.T) {
	w := newWorld(t, 1, 3)
	p := w.startAll(guarded)
	w.hold(p[0], "x")
	next, died := p[1].lock("x", table.Exclusive), w.now
	p[0].crash()
	w.run(lease / 2)
	w.powerOff(p[0].node)
	assert.Less(t, w.granted(next).grantedAt-died, lease+guarded.StopTime+guarded.GuardDelay+time.Second)
}

func TestOnlyAMemberWithoutAGuardIsFencedForTheOthersFence(t *testing.T) {
	for _, s := range []setup{plain, guarded} {
		for _, crashes := range []bool{true, false} {
			w := newWorld(t, 1, 3)
			heir, old := w.start(1, fencing), w.start(3, s)
			w.hold(old, "x")
			if old.frozen = true; crashes {
				old.crash()
			}
			w.hold(heir, "x")
			assert.Equal(t, s.Guard, w.fenced == nil)
		}
	}
}
