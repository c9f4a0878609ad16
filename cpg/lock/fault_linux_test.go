package lock_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/qdevice"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
)

func TestAMinorityLosesItsLocksAndItsWaitsGoOn(t *testing.T) {
	t.Parallel()
	c, d := testcluster.Simulate(t, 3), new(device)
	s := joinAll(t, c, lock.Config{Fence: d.fence})
	old, kept := hold(t, s[0], "x", lock.Exclusive), hold(t, s[1], "y", lock.Exclusive)
	minority, majority := queue(t, s[0], "y", lock.Shared), queue(t, s[2], "x", lock.Exclusive)

	require.NoError(t, c.Partition([]ipc.NodeID{1}))
	assert.ErrorIs(t, await.Cause(t, old.Context()), lock.ErrLost)
	assert.ErrorIs(t, await.Cause(t, old.Context()), quorum.ErrInquorate)
	assert.ErrorIs(t, try(t, s[0], "free", lock.Shared), lock.ErrUnavailable)
	assert.Greater(t, granted(t, majority).Token(), old.Token())
	assert.Equal(t, []ipc.NodeID{1}, d.fenced())
	assert.NoError(t, kept.Context().Err())

	old.Unlock()
	require.NoError(t, c.Node(1).Restart())
	require.NoError(t, c.Heal())
	kept.Unlock()
	granted(t, minority)
}

func TestOnlyAMemberThatClosesWithLocksIsFencedAndOnlyThoseWait(t *testing.T) {
	t.Parallel()
	d := new(device)
	proceed := make(chan struct{})
	s := joinAll(t, testcluster.Simulate(t, 4), lock.Config{Fence: func(ctx context.Context, node ipc.NodeID) error {
		assert.Equal(t, "node3", lock.NodeName(ctx))
		<-proceed
		return d.fence(ctx, node)
	}})
	hold(t, s[1], "x", lock.Exclusive)
	hold(t, s[2], "y", lock.Exclusive)
	hold(t, s[3], "z", lock.Exclusive).Unlock()
	require.NoError(t, s[1].Leave(await.Context(t)))
	require.NoError(t, s[3].Close())
	require.NoError(t, s[2].Close())
	awaitState(t, s[0], lock.StateFencing, 1)
	assert.NoError(t, try(t, s[0], "x", lock.Exclusive))
	assert.ErrorIs(t, try(t, s[0], "y", lock.Exclusive), lock.ErrTaken)
	close(proceed)
	hold(t, s[0], "y", lock.Exclusive)
	assert.Equal(t, []ipc.NodeID{3}, d.fenced())
}

func TestAFenceThatHangsCanBeConfirmedByHandAndBlocksNothing(t *testing.T) {
	t.Parallel()
	calls, unblock := make(chan context.Context, 8), make(chan struct{})
	defer close(unblock)
	s := joinAll(t, testcluster.Simulate(t, 3), lock.Config{Fence: func(ctx context.Context, _ ipc.NodeID) error {
		calls <- ctx
		<-unblock
		return ctx.Err()
	}})
	hold(t, s[2], "x", lock.Exclusive)
	require.NoError(t, s[2].Close())
	call := await.Recv(t, calls)
	awaitState(t, s[1], lock.StateFencing, 2)
	p := queue(t, s[0], "x", lock.Shared)

	require.NoError(t, s[1].ConfirmFenced(await.Context(t), 3))
	assert.Equal(t, lock.StateGranting, s[1].Status().State)
	granted(t, p)
	await.Recv(t, call.Done())
	assert.NoError(t, s[0].Leave(await.Context(t)))
}

func TestAListenerInTheGroupStopsNothingAndGetsNobodyFenced(t *testing.T) {
	t.Parallel()
	c, d := testcluster.Simulate(t, 3), new(device)
	listen := func(node ipc.NodeID) *cpg.Group {
		return testutil.Closing(cpg.Join(await.Context(t), t.Name(), &cpg.Config{IPC: *c.Node(node).IPC()}))(t)
	}
	first := listen(3)
	config := lock.Config{Fence: d.fence, ExcludeAfter: 2 * time.Second}
	one, two := join(t, c.Node(1), config), join(t, c.Node(2), config)
	hold(t, one, "x", lock.Exclusive).Unlock()
	awaitState(t, two, lock.StateGranting, 2)
	require.NoError(t, first.Close())
	require.NoError(t, one.Leave(await.Context(t)))
	listen(1)
	hold(t, two, "x", lock.Exclusive)
	awaitState(t, two, lock.StateGranting, 1)
	assert.Empty(t, d.fenced())
}

func TestTheLeaseOutlastsAStallAndFollowsAReload(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, &ipctest.Config{Settings: map[string]string{"totem.token": "4000"}})
	n, log, events := c.Node(1), new(await.Log), make(chan lock.Event, 64)
	s := join(t, n, lock.Config{IPC: ipc.Config{Logger: log.Logger()}, Events: events})
	h := hold(t, s, "x", lock.Exclusive)
	assert.Equal(t, 12400*time.Millisecond, s.Stats().Lease)
	pause := func() {
		require.NoError(t, n.Stop())
		assert.ErrorIs(t, awaitEvent(t, events, lock.Suspended).Err, ipc.ErrStalled)
	}
	pause()
	assert.ErrorIs(t, try(t, s, "y", lock.Shared), lock.ErrUnavailable)
	require.NoError(t, n.Continue())
	hold(t, s, "y", lock.Shared)
	require.NoError(t, context.Cause(h.Context()))

	require.NoError(t, c.Reconfigure(map[string]string{"totem.token": "1000"}))
	admin, err := cfg.Open(await.Context(t), n.IPC())
	require.NoError(t, err)
	defer admin.Close()
	require.NoError(t, admin.Reload(await.Context(t)))
	log.Await(t, "lease=5.8s")
	pause()
	assert.ErrorIs(t, await.Cause(t, h.Context()), lock.ErrExpired)
	assert.ErrorIs(t, await.Cause(t, h.Context()), ipc.ErrStalled)
	log.Await(t, `msg="locks are lost" service=lock space=`+t.Name())
	require.NoError(t, n.Continue())

	// A request behind the process's own lost lock says so.
	awaitState(t, s, lock.StateGranting, 1)
	_, err = s.Campaign(await.Within(t, 100*time.Millisecond), "x", nil)
	assert.ErrorContains(t, err, `the lock "x", which this process has lost and must unlock first`)
	log.Await(t, "own lost lock")
}

func TestAStallTimeoutOverridesTheLease(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, &ipctest.Config{Simulated: true, Settings: map[string]string{"totem.token": "600000"}}).Node(1)
	h := hold(t, join(t, n, lock.Config{IPC: ipc.Config{StallTimeout: 300 * time.Millisecond}}), "x", lock.Exclusive)
	require.NoError(t, n.Stop())
	assert.ErrorIs(t, await.Cause(t, h.Context()), ipc.ErrStalled)
	require.NoError(t, n.Continue())
}

func TestWithTheZeroConfigTheNextGrantComesAfterStopTime(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*ipctest.Cluster) error{
		"cut off": func(c *ipctest.Cluster) error { return c.Partition([]ipc.NodeID{1}) },
		"frozen":  func(c *ipctest.Cluster) error { return c.Node(1).Stop() },
		"killed":  func(c *ipctest.Cluster) error { return c.Node(1).Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const stopTime = 2 * time.Second
			c := testcluster.Start(t, &ipctest.Config{Nodes: 3})
			s := joinAll(t, c, lock.Config{StopTime: stopTime})
			old, kept := hold(t, s[0], "x", lock.Exclusive), hold(t, s[1], "y", lock.Exclusive)
			next, told := queue(t, s[2], "x", lock.Exclusive), make(chan time.Time, 1)
			context.AfterFunc(old.Context(), func() { told <- time.Now() })
			require.NoError(t, fault(c))
			require.NoError(t, c.WaitMembers(await.Context(t), 2, 3))
			ring := time.Now()
			assert.Greater(t, granted(t, next).Token(), old.Token())
			t.Logf("the grant came %v after the new ring", time.Since(ring))
			assert.GreaterOrEqual(t, time.Since(await.Recv(t, told)), stopTime)
			assert.NoError(t, context.Cause(kept.Context()))
			_ = c.Node(1).Continue() // It fails if the daemon is dead.
		})
	}
}

func TestWithAQuorumDeviceTheSurvivorKeepsItsLocksThroughALateVerdict(t *testing.T) {
	t.Parallel()
	// Qnetd gives up on a node 1.2 timeouts after its last heartbeat, and those come every
	// 0.8 timeouts. So the verdict follows the cut by 4.8 s or more, and the new ring by 2.6 s.
	c := qdevice.Start(t, map[string]string{"quorum.device.timeout": "12000"})
	d, events := new(device), make(chan lock.Event, 64)
	standby, active := join(t, c.Node(1), lock.Config{Fence: d.fence, Dir: t.TempDir()}), join(t, c.Node(2), lock.Config{Fence: d.fence, Dir: t.TempDir(), Events: events})
	awaitState(t, active, lock.StateGranting, 2)
	cut, kept := hold(t, standby, "x", lock.Exclusive), hold(t, active, "service", lock.Exclusive)

	require.NoError(t, c.Isolate(1))
	hold(t, active, "x", lock.Exclusive)
	assert.ErrorIs(t, awaitEvent(t, events, lock.Suspended).Err, quorum.ErrNoVerdict, "the verdict was not late")
	assert.NoError(t, context.Cause(kept.Context()))
	assert.Equal(t, []ipc.NodeID{1}, d.fenced())
	assert.ErrorIs(t, await.Cause(t, cut.Context()), quorum.ErrInquorate)
}

func TestTheNextHolderWaitsThoughTheMinorityNoticesNothing(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 3)
	s := joinAll(t, c, lock.Config{})
	old := hold(t, s[0], "x", lock.Exclusive)
	require.NoError(t, c.PartitionUnnoticed([]ipc.NodeID{1}))
	require.NoError(t, c.Notice(2))
	awaitState(t, s[1], lock.StateWaiting, 2)
	assert.ErrorIs(t, try(t, s[1], "free", lock.Shared), lock.ErrUnavailable)
	assert.Greater(t, hold(t, s[1], "x", lock.Exclusive).Token(), old.Token())
	assert.ErrorIs(t, context.Cause(old.Context()), lock.ErrExpired)
	assert.Zero(t, old.Expiry())
}

func TestNestedLocksAllEndWithTheLease(t *testing.T) {
	t.Parallel()
	n := testcluster.Simulate(t, 1).Node(1)
	s := join(t, n, lock.Config{})
	var nest func(ctx context.Context, depth int) error
	nest = func(ctx context.Context, depth int) error {
		if depth == 0 {
			assert.NoError(t, n.Stop())
			<-ctx.Done()
			return nil
		}
		return s.Do(ctx, "x", lock.Shared, func(ctx context.Context, _ *lock.Held) error { return nest(ctx, depth-1) })
	}
	assert.ErrorIs(t, await.Result(t, func() error { return nest(t.Context(), 20) }), lock.ErrExpired)
	require.NoError(t, n.Continue())
}

// A guard notes its deadline.
type guard struct {
	deadline atomic.Pointer[time.Time]
	broken   atomic.Bool
}

func (g *guard) Arm(deadline time.Time) error {
	if g.broken.Load() {
		return errors.New("the device is busy")
	}
	g.deadline.Store(&deadline)
	return nil
}

func (g *guard) Disarm() error      { g.deadline.Store(nil); return nil }
func (*guard) Delay() time.Duration { return 0 }

func TestAGuardIsArmedExactlyWhileLocksAreHeld(t *testing.T) {
	t.Parallel()
	g := new(guard)
	s := joinAll(t, testcluster.Simulate(t, 1), lock.Config{Guard: g, StopTime: time.Hour})[0]
	assert.Nil(t, g.deadline.Load())
	h := hold(t, s, "x", lock.Exclusive)
	first := *g.deadline.Load()
	assert.WithinRange(t, first, time.Now().Add(time.Hour), time.Now().Add(time.Hour+s.Stats().Lease))
	await.Until(t, "a renewal moves the deadline", func() bool { return g.deadline.Load().After(first) })

	g.broken.Store(true)
	assert.ErrorContains(t, await.Cause(t, h.Context()), "the device is busy")
	h.Unlock()
	assert.Nil(t, g.deadline.Load())
	_, err := s.Lock(await.Context(t), "x", lock.Shared)
	assert.ErrorIs(t, err, lock.ErrUnavailable)
	assert.Equal(t, lock.StateFailing, s.Status().State)

	g.broken.Store(false)
	h = hold(t, s, "x", lock.Exclusive)
	require.NoError(t, s.Close())
	assert.WithinRange(t, *g.deadline.Load(), time.Now().Add(time.Hour), time.Now().Add(time.Hour+s.Stats().Lease))
	h.Unlock()
	assert.Nil(t, g.deadline.Load())
}

func TestTwoNodeNeedsAFence(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, &ipctest.Config{Nodes: 2, Simulated: true, Settings: map[string]string{"quorum.two_node": "1"}})
	_, err := lock.Join(await.Context(t), "x", &lock.Config{IPC: *c.Node(1).IPC()})
	assert.ErrorIs(t, err, lock.ErrFenceRequired)
}

// A new cluster's daemons have no ring sequence to go on from, like those whose files
// were emptied.
func TestWithADirTokensRiseThoughCorosyncHasLostItsRingSequence(t *testing.T) {
	t.Parallel()
	token := func(c *ipctest.Cluster, dir string) uint64 {
		s := join(t, c.Node(1), lock.Config{Dir: dir})
		h := hold(t, s, "x", lock.Exclusive)
		require.NoError(t, s.Leave(await.Context(t)))
		return h.Token()
	}
	dir, old := t.TempDir(), testcluster.Start(t, nil)
	for range 2 {
		require.NoError(t, old.Node(1).Restart())
		require.NoError(t, old.WaitMembers(await.Context(t)))
	}
	before := token(old, dir)
	fresh := testcluster.Start(t, nil)
	require.Less(t, token(fresh, ""), before, "the test does not make the ring sequence fall")
	assert.Greater(t, token(fresh, dir), before)
}

func records(t *testing.T, dir string) []string {
	files, err := filepath.Glob(filepath.Join(dir, "*", "holders.*"))
	require.NoError(t, err)
	return files
}

func TestTheRecordGetsANodeFencedOnlyIfItMayHaveHolders(t *testing.T) {
	t.Parallel()
	leave := func(t *testing.T, s *lock.Space, _ *lock.Held, _ string) {
		require.NoError(t, s.Leave(await.Context(t)))
	}
	for name, test := range map[string]struct {
		before func(t *testing.T, s *lock.Space, h *lock.Held, dir string)
		fenced []ipc.NodeID
	}{
		"a holder": {func(*testing.T, *lock.Space, *lock.Held, string) {}, []ipc.NodeID{1}},
		"a leave":  {leave, nil},
		"idle": {func(t *testing.T, _ *lock.Space, h *lock.Held, dir string) {
			h.Unlock()
			await.Until(t, "the record is gone", func() bool { return len(records(t, dir)) == 0 })
		}, nil},
		"another boot": {func(t *testing.T, s *lock.Space, _ *lock.Held, dir string) {
			require.NoError(t, s.Close())
			record := records(t, dir)[0]
			require.NoError(t, os.Rename(record, filepath.Join(filepath.Dir(record), "holders.earlier")))
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, d := testcluster.Simulate(t, 1).Node(1), new(device)
			config := lock.Config{Dir: t.TempDir(), Fence: d.fence}
			s := join(t, n, config)
			h := hold(t, s, "x", lock.Exclusive)
			require.Len(t, records(t, config.Dir), 1)
			test.before(t, s, h, config.Dir)
			require.NoError(t, s.Close())
			assert.Greater(t, hold(t, join(t, n, config), "x", lock.Exclusive).Token(), h.Token())
			assert.Equal(t, test.fenced, d.fenced())
		})
	}
}

func TestADirThatCannotBeTrustedIsRefused(t *testing.T) {
	t.Parallel()
	c, dir := testcluster.Simulate(t, 2), t.TempDir()
	joinSecond := func() error {
		_, err := lock.Join(await.Context(t), t.Name(), &lock.Config{IPC: *c.Node(2).IPC(), Dir: dir})
		return err
	}
	s := join(t, c.Node(1), lock.Config{Dir: dir})
	hold(t, s, "x", lock.Exclusive)
	assert.ErrorContains(t, joinSecond(), "a directory of its own")
	require.NoError(t, s.Close())

	own := filepath.Dir(records(t, dir)[0])
	for file, line := range map[string]string{filepath.Join(own, "tokens"): `2 \d+ \w{8}`, records(t, dir)[0]: `2 \d+ 1:\S+ \w{8}`} {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		assert.Regexp(t, "^"+line+"\n$", string(text))
		otherDigit := slices.Concat(text[:3], []byte{text[3] ^ 1}, text[4:])
		for bad, says := range map[string]string{
			"": "damaged", "1 x y\n": "damaged", strings.TrimSpace(string(text)): "damaged", string(otherDigit): "damaged",
			"1" + string(text[1:]): "damaged", "3 5 5\n": `version "3"`,
		} {
			require.NoError(t, os.WriteFile(file, []byte(bad), 0o600))
			assert.ErrorContains(t, joinSecond(), says)
		}
		require.NoError(t, os.WriteFile(file, text, 0o600))
	}
}

func TestWhileTheDirCannotBeWrittenTheStatusSaysSoAndThenItRecovers(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "dir")
	s := join(t, testcluster.Simulate(t, 1).Node(1), lock.Config{Dir: dir})
	awaitState(t, s, lock.StateGranting, 1)
	await.Until(t, "the first write is over", func() bool {
		_, err := os.Stat(spaceFile(t, dir, "tokens"))
		return err == nil
	})
	require.NoError(t, os.RemoveAll(dir))
	require.NoError(t, os.WriteFile(dir, nil, 0o600))
	_, err := s.Lock(await.Context(t), "x", lock.Shared)
	assert.ErrorIs(t, err, lock.ErrUnavailable)
	assert.Equal(t, lock.StateFailing, s.Status().State)
	assert.ErrorContains(t, s.Status().Err, "cannot write to the directory")

	require.NoError(t, os.Remove(dir))
	awaitState(t, s, lock.StateGranting, 1)
	hold(t, s, "x", lock.Exclusive)
	assert.Len(t, records(t, dir), 1)
	assert.FileExists(t, spaceFile(t, dir, "tokens"))
}

func TestTheEndOfCorosyncIsNotReportedAsInquorate(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 1)
	s := joinAll(t, c, lock.Config{})[0]
	var kill sync.Once
	for status, err := range s.Watch(await.Context(t)) {
		require.NoError(t, err)
		kill.Do(func() { require.NoError(t, c.Node(1).Kill()) })
		if status.State != lock.StateGranting {
			assert.Equal(t, lock.StateDisconnected, status.State, status.Err)
			break
		}
	}
}

func TestALeaveWithoutAnUnlockDeliversTheValue(t *testing.T) {
	t.Parallel()
	s := joinAll(t, testcluster.Simulate(t, 2), lock.Config{})
	h, next := hold(t, s[0], "x", lock.Exclusive), queue(t, s[1], "x", lock.Shared)
	require.NoError(t, h.SetValue([]byte("last")))
	require.NoError(t, s[0].Leave(await.Context(t)))
	value, valid := granted(t, next).Value()
	assert.Equal(t, "last", string(value))
	assert.True(t, valid)
}

func TestAnExpiryThatWasHandedOutIsWaitedFor(t *testing.T) {
	t.Parallel()
	s := joinAll(t, testcluster.Simulate(t, 2), lock.Config{})
	expiry := hold(t, s[0], "x", lock.Exclusive).Expiry()
	hold(t, s[0], "y", lock.Exclusive) // The renewal that says so is ahead of this request.
	require.NoError(t, s[0].Close())
	hold(t, s[1], "x", lock.Exclusive)
	assert.True(t, time.Now().After(expiry))
}
