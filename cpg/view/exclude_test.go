package view

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

// flush moves all queues until they are empty, without any time passing.
func (w *simCluster) flush() {
	for moved := true; moved; {
		moved = false
		for _, p := range w.procs {
			w.join(p)
			for queue := range queues {
				moved = w.advance(p, queue) || moved
			}
		}
	}
}

// letPass lets the time of so many probes pass for one member.
func (w *simCluster) letPass(p *proc, probes int) {
	for range probes {
		w.flush()
		p.machine.probe()
	}
	w.flush()
}

// last returns the process's latest event of a kind.
func (p *proc) last(kind Kind) Event {
	for _, e := range slices.Backward(p.stream) {
		if e.Kind == kind {
			return e
		}
	}
	return Event{}
}

// newTrio returns three members on three nodes, in one view.
func newTrio(t *testing.T) (w *simCluster, a, b, c *proc) {
	for seed := uint64(0); ; seed++ {
		if w := newSimCluster(seed); len(w.rings[0].nodes) == 3 && len(w.procs) == 3 {
			require.True(t, w.runUntilIdle())
			return w, w.procs[0], w.procs[1], w.procs[2]
		}
	}
}

func TestAFrozenMemberIsLeftOutAndLearnsItOnWaking(t *testing.T) {
	w, a, b, c := newTrio(t)
	old := c.machine.self
	c.frozen = true
	a.machine.restartRound()
	w.letPass(a, probesToExclude)
	require.True(t, a.machine.changing(), "it must have its whole time")
	w.letPass(a, 1)
	for _, p := range []*proc{a, b} {
		assert.Equal(t, []Departure{{old, ReasonExcluded}}, p.last(Exchange).Left)
		assert.Equal(t, []cpg.Member{c.Member}, p.machine.installed.Excluded)
	}

	// A new member learns who is left out, and no time has to pass for that.
	w.crash(b)
	w.flush()
	require.False(t, b.machine.changing())
	assert.Equal(t, []cpg.Member{c.Member}, b.last(Installed).View.Excluded)
	assert.Empty(t, b.last(Exchange).Left)

	from, seen := len(c.stream), len(a.stream)
	c.frozen, c.away = false, true
	w.flush()
	assert.ErrorIs(t, c.last(QuorumLost).Err, ErrExcluded)
	assert.False(t, slices.ContainsFunc(c.stream[from:], func(e Event) bool { return e.Kind == Exchange || e.Kind == Installed }))
	require.Greater(t, len(a.stream), seen)
	assert.Equal(t, []Departure{{old, cpg.ReasonProcDown}}, a.last(Exchange).Left)
	assert.Empty(t, b.last(Installed).View.Excluded)
	assert.NoError(t, Check(w.records()))
}

func TestAPauseOfTheRingOrOfTheWaitingMemberLeavesNobodyOut(t *testing.T) {
	w, a, _, c := newTrio(t)
	c.frozen = true
	a.machine.restartRound()
	w.flush()
	for range 10 * probesToExclude {
		a.machine.probe()
		a.transmit()
	}
	w.flush()
	c.frozen = false
	w.flush()
	assert.Len(t, a.last(Installed).View.Members, 3)
	assert.Equal(t, ipc.Epoch(1), c.epoch)
}

func TestAProbeThatTheDaemonDropsIsSentAgain(t *testing.T) {
	w, a, _, c := newTrio(t)
	c.frozen = true
	a.machine.restartRound()
	w.flush()
	a.machine.probe()
	require.True(t, a.transmit())
	w.drop(a)
	w.letPass(a, probesToExclude+1)
	assert.Equal(t, []cpg.Member{c.Member}, a.machine.installed.Excluded)
}

func TestAGhostIsLeftOutWithoutExcludeAfter(t *testing.T) {
	for name, discarding := range map[string][]ipc.NodeID{"one node": {3}, "most members": {3, 4}} {
		w, a, b, c := newTrio(t)
		d := &proc{Member: cpg.Member{Node: 4}, accepted: map[string]ID{}}
		d.machine = machine{sink: d, maxMessage: 1 << 20}
		w.procs, w.rings[0].nodes = append(w.procs, d), []ipc.NodeID{1, 2, 3, 4}
		w.regroup(1)
		require.True(t, w.runUntilIdle())
		w.crash(a, discarding...)
		a.away = true
		w.flush()
		b.machine.restartRound()
		w.flush()
		for _, p := range []*proc{b, c, d} {
			awaited, _ := p.machine.whyOverdue()
			assert.Equal(t, []cpg.Member{a.Member}, awaited, "%s: only the ghost is to blame", name)
		}
		w.tick(c)
		w.flush()
		for _, p := range []*proc{b, c, d} {
			require.False(t, p.machine.changing(), name)
			assert.Equal(t, []cpg.Member{a.Member}, p.machine.installed.Excluded, name)
		}

		// The ghost's pid joins again, of which the nodes that list it are not told.
		w.send(b)
		require.True(t, b.transmit())
		a.away = false
		w.join(a)
		require.True(t, w.runUntilIdle())
		assert.Len(t, c.machine.installed.Members, 4, name)
		assert.NoError(t, Check(w.records()), name)
	}
}

func TestASilentProcessThatItsOwnNodeListsIsNoGhost(t *testing.T) {
	w, a, _, c := newTrio(t)
	silent := &proc{Member: cpg.Member{Node: 1, PID: 9}}
	silent.machine = machine{sink: silent}
	w.procs = slices.Insert(w.procs, 1, silent)
	w.join(silent, c.Node)
	silent.frozen = true
	w.flush()
	a.machine.restartRound()
	w.flush()
	assert.Equal(t, []cpg.Member{silent.Member}, a.machine.unanswered())
	for _, p := range w.procs {
		assert.Empty(t, p.machine.ghosts())
	}
}

func TestAMemberWhoseJoinWasDiscardedLeavesNobodyOut(t *testing.T) {
	w, a, b, c := newTrio(t)
	a.away, b.away = true, true
	w.crash(a)
	w.crash(b)
	w.flush()
	a.away = false
	w.join(a, c.Node)
	w.letPass(a, probesToExclude+1)
	require.NoError(t, w.breach)
	assert.Len(t, a.last(Installed).View.Members, 2)
}

func TestWithoutAProviderAVerdictNeedsNoRing(t *testing.T) {
	for _, allowed := range []bool{false, true} {
		p := newSoleMember()
		p.machine.allowNoProvider = allowed
		p.machine.observeQuorum(quorum.State{Status: quorum.Quorate})
		p.loop()
		assert.Equal(t, allowed, p.machine.due() == votePacket)
	}
}

func TestRejoinsSlowDownUntilTheMemberIsCuredOrGivesUp(t *testing.T) {
	p, now := rejoinPolicy{giveUpAfter: 100 * time.Second}, time.Unix(1, 0)
	end := func(cause error) time.Duration {
		pause, err := p.ended(now, cause)
		require.NoError(t, err)
		now = now.Add(pause)
		return pause / time.Second
	}
	var pauses []time.Duration
	for range 9 {
		p.installed(now) // A view that does not last is no cure.
		pauses = append(pauses, end(ipc.ErrTooLarge))
	}
	assert.Equal(t, []time.Duration{0, 1, 2, 4, 8, 16, 30, 30, 9}, pauses)
	assert.Zero(t, end(ipc.ErrDisconnected))
	_, err := p.ended(now, ErrExcluded)
	assert.ErrorIs(t, err, ipc.ErrGaveUp)
	assert.ErrorIs(t, err, ErrExcluded)

	p.installed(now)
	now = now.Add(stableAfter)
	assert.Equal(t, []time.Duration{0, 1}, []time.Duration{end(ErrExcluded), end(ErrExcluded)})
}
