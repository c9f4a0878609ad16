package lock_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/qdevice"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
)

func TestAMinorityLosesItsLocksAndItsWaitsGoOn(t *testing.T) {
	t.Parallel()
	c, d := simulate(t, 3), new(device)
	s := joinAll(t, c, lock.Config{Fence: d.fence})
	old, kept := hold(t, s[0], "x", lock.Exclusive), hold(t, s[1], "y", lock.Exclusive)
	minority, majority := queue(t, s[0], "y", lock.Shared), queue(t, s[2], "x", lock.Exclusive)

	require.NoError(t, c.Partition([]ipc.NodeID{1}))
	assert.ErrorIs(t, lossOf(t, old), lock.ErrLost)
	assert.ErrorIs(t, lossOf(t, old), quorum.ErrInquorate)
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

func TestALeaveIsNotFencedAndACloseIs(t *testing.T) {
	t.Parallel()
	d := new(device)
	s := joinAll(t, simulate(t, 3), lock.Config{Fence: d.fence})
	hold(t, s[1], "x", lock.Exclusive)
	hold(t, s[2], "y", lock.Exclusive)
	require.NoError(t, s[1].Leave(await.Context(t)))
	hold(t, s[0], "x", lock.Exclusive)
	assert.Empty(t, d.fenced())
	require.NoError(t, s[2].Close())
	hold(t, s[0], "y", lock.Exclusive)
	assert.Equal(t, []ipc.NodeID{3}, d.fenced())
}

func TestAFencerThatKeepsFailingIsRelieved(t *testing.T) {
	t.Parallel()
	c, d := simulate(t, 3), new(device)
	var failures atomic.Int32
	broken := join(t, c.Node(1), lock.Config{Fence: func(context.Context, ipc.NodeID) error {
		failures.Add(1)
		return errors.New("no route to the power switch")
	}})
	join(t, c.Node(2), lock.Config{Fence: d.fence})
	victim := join(t, c.Node(3), lock.Config{Fence: d.fence})
	awaitState(t, broken, lock.StateGranting, 3)
	hold(t, victim, "x", lock.Exclusive)
	require.NoError(t, victim.Close())
	hold(t, broken, "x", lock.Exclusive)
	assert.Equal(t, []ipc.NodeID{3}, d.fenced())
	assert.GreaterOrEqual(t, failures.Load(), int32(3))
}

func TestAFenceThatHangsCanBeConfirmedByHandAndBlocksNothing(t *testing.T) {
	t.Parallel()
	calls, unblock := make(chan context.Context, 8), make(chan struct{})
	defer close(unblock)
	s := joinAll(t, simulate(t, 3), lock.Config{Fence: func(ctx context.Context, _ ipc.NodeID) error {
		calls <- ctx
		<-unblock
		return ctx.Err()
	}})
	require.NoError(t, s[2].Close())
	call := await.Recv(t, calls)
	awaitState(t, s[1], lock.StateFencing, 2)
	assert.ErrorIs(t, try(t, s[1], "x", lock.Shared), lock.ErrUnavailable)
	p := queue(t, s[0], "x", lock.Shared)

	require.NoError(t, s[1].ConfirmFenced(await.Context(t), 3))
	assert.Equal(t, lock.StateGranting, s[1].Status().State)
	granted(t, p)
	await.Recv(t, call.Done())
	assert.NoError(t, s[0].Leave(await.Context(t)))
}

func TestAConfirmationLapsesWithItsMembersConnection(t *testing.T) {
	t.Parallel()
	c := simulate(t, 3)
	s := joinAll(t, c, lock.Config{IPC: ipc.Config{StallTimeout: -1}, Fence: func(ctx context.Context, _ ipc.NodeID) error {
		<-ctx.Done()
		return ctx.Err()
	}})
	require.NoError(t, s[2].Close())
	awaitState(t, s[1], lock.StateFencing, 2)
	require.NoError(t, c.Node(2).SetFlowControl(true))
	waiting, began := context.WithCancel(t.Context())
	ctx := await.OnWait(await.Context(t), began)
	confirmed := await.Background(func() error { return s[1].ConfirmFenced(ctx, 3) })
	await.Recv(t, waiting.Done())

	require.NoError(t, c.Node(2).Restart())
	assert.ErrorIs(t, confirmed(), lock.ErrUnavailable)
	assert.Contains(t, s[1].Status().Fencing, ipc.NodeID(3))
}

func TestAListenerInTheGroupStopsNothingAndGetsNobodyFenced(t *testing.T) {
	t.Parallel()
	c, d := testcluster.Start(t, &ipctest.Config{Nodes: 3, Settings: stable}), new(device)
	listen := func(node ipc.NodeID) *cpg.Group {
		g, err := cpg.Join(await.Context(t), t.Name(), &cpg.Config{IPC: *c.Node(node).IPC()})
		require.NoError(t, err)
		t.Cleanup(func() { _ = g.Close() })
		return g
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

func TestPatienceFollowsTheTokenTimeoutAndItsReload(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, &ipctest.Config{Settings: map[string]string{"totem.token": "60000"}})
	n, log, events := c.Node(1), new(await.Log), make(chan lock.Event, 64)
	s := join(t, n, lock.Config{IPC: ipc.Config{Logger: log.Logger()}, Events: events})
	h := hold(t, s, "x", lock.Exclusive)
	pause := func() {
		require.NoError(t, n.Stop())
		assert.ErrorIs(t, awaitEvent(t, events, lock.Suspended).Err, ipc.ErrStalled)
	}
	pause()
	assert.ErrorIs(t, try(t, s, "y", lock.Shared), lock.ErrUnavailable)
	require.NoError(t, n.Continue())
	hold(t, s, "y", lock.Shared)
	require.NoError(t, context.Cause(h.Context()))

	require.NoError(t, c.Reconfigure(map[string]string{"totem.token": "3000"}))
	admin, err := cfg.Open(await.Context(t), n.IPC())
	require.NoError(t, err)
	defer admin.Close()
	require.NoError(t, admin.Reload(await.Context(t)))
	log.Await(t, "patience=2.7s")
	pause()
	assert.ErrorIs(t, lossOf(t, h), ipc.ErrStalled)
	require.NoError(t, n.Continue())
}

func TestAStallTimeoutOverridesTheTokenTimeout(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, &ipctest.Config{Simulated: true, Settings: map[string]string{"totem.token": "600000"}}).Node(1)
	h := hold(t, join(t, n, lock.Config{IPC: ipc.Config{StallTimeout: 300 * time.Millisecond}}), "x", lock.Exclusive)
	require.NoError(t, n.Stop())
	assert.ErrorIs(t, lossOf(t, h), ipc.ErrStalled)
	require.NoError(t, n.Continue())
}

func TestAHolderThatSitsOutAStallIsToldIfTheOthersHaveGoneOn(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, &ipctest.Config{Nodes: 3, Simulated: true, Settings: map[string]string{"totem.token": "600000"}})
	s := joinAll(t, c, lock.Config{})
	old := hold(t, s[0], "x", lock.Exclusive)
	require.NoError(t, c.Node(1).Stop()) // The simulator drops the node at once.
	current := hold(t, s[1], "x", lock.Exclusive)
	awaitState(t, s[0], lock.StateInquorate, 3)
	require.NoError(t, c.Node(1).Continue())
	assert.ErrorIs(t, lossOf(t, old), lock.ErrLost)
	assert.NoError(t, current.Context().Err())
}

func TestWithAQuorumDeviceTheSurvivorKeepsItsLocksThroughALateVerdict(t *testing.T) {
	t.Parallel()
	// Qnetd gives up on a node 1.2 timeouts after its last heartbeat, and those come every
	// 0.8 timeouts. So the verdict follows the cut by 4.8 s or more, and the new ring by 2.6 s.
	c := qdevice.Start(t, map[string]string{"quorum.device.timeout": "12000"})
	d, events := new(device), make(chan lock.Event, 64)
	standby, active := join(t, c.Node(1), lock.Config{Fence: d.fence}), join(t, c.Node(2), lock.Config{Fence: d.fence, Events: events})
	awaitState(t, active, lock.StateGranting, 2)
	cut, kept := hold(t, standby, "x", lock.Exclusive), hold(t, active, "service", lock.Exclusive)

	require.NoError(t, c.Isolate(1))
	hold(t, active, "x", lock.Exclusive)
	assert.ErrorIs(t, awaitEvent(t, events, lock.Suspended).Err, quorum.ErrNoVerdict, "the verdict was not late")
	assert.NoError(t, context.Cause(kept.Context()))
	assert.Equal(t, []ipc.NodeID{1}, d.fenced())
	assert.ErrorIs(t, lossOf(t, cut), quorum.ErrInquorate)
}

func TestDuringALateVerdictOnlyAFenceLetsHoldersKeepTheirLocks(t *testing.T) {
	t.Parallel()
	c, d := simulate(t, 3), new(device)
	fenced := join(t, c.Node(1), lock.Config{Fence: d.fence})
	unfenced, err := lock.Join(await.Context(t), "unfenced", &lock.Config{IPC: *c.Node(1).IPC()})
	require.NoError(t, err)
	defer unfenced.Close()
	kept, lost := hold(t, fenced, "x", lock.Exclusive), hold(t, unfenced, "x", lock.Exclusive)

	require.NoError(t, c.Node(1).HoldVerdict(true))
	require.NoError(t, c.Partition([]ipc.NodeID{3}))
	assert.ErrorIs(t, lossOf(t, lost), quorum.ErrNoVerdict)
	awaitState(t, fenced, lock.StateInquorate, 1)
	assert.ErrorIs(t, try(t, fenced, "y", lock.Shared), lock.ErrUnavailable)

	require.NoError(t, c.Node(1).HoldVerdict(false))
	hold(t, fenced, "y", lock.Shared)
	hold(t, unfenced, "y", lock.Shared)
	assert.NoError(t, context.Cause(kept.Context()))
}

func TestWithoutAFenceTwoHoldersOverlapUntilTheMinorityNotices(t *testing.T) {
	t.Parallel()
	c := simulate(t, 3)
	s := joinAll(t, c, lock.Config{})
	old := hold(t, s[0], "x", lock.Exclusive)
	require.NoError(t, c.PartitionUnnoticed([]ipc.NodeID{1}))
	require.NoError(t, c.Notice(2))
	assert.Greater(t, hold(t, s[1], "x", lock.Exclusive).Token(), old.Token())
	assert.NoError(t, old.Context().Err())
	require.NoError(t, c.Notice())
	assert.ErrorIs(t, lossOf(t, old), lock.ErrLost)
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
			n, d := simulate(t, 1).Node(1), new(device)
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
	c, dir := simulate(t, 2), t.TempDir()
	joinSecond := func() error {
		_, err := lock.Join(await.Context(t), t.Name(), &lock.Config{IPC: *c.Node(2).IPC(), Dir: dir})
		return err
	}
	s := join(t, c.Node(1), lock.Config{Dir: dir})
	hold(t, s, "x", lock.Exclusive)
	assert.ErrorContains(t, joinSecond(), "a directory of its own")
	require.NoError(t, s.Close())

	own := filepath.Dir(records(t, dir)[0])
	for file, line := range map[string]string{filepath.Join(own, "tokens"): `1 \d+`, records(t, dir)[0]: `1 \d+ 1`} {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		assert.Regexp(t, "^"+line+"\n$", string(text))
		for bad, says := range map[string]string{"": "damaged", "1 x y\n": "damaged", strings.TrimSpace(string(text)): "damaged", "2 5 5\n": `version "2"`} {
			require.NoError(t, os.WriteFile(file, []byte(bad), 0o600))
			assert.ErrorContains(t, joinSecond(), says)
		}
		require.NoError(t, os.WriteFile(file, text, 0o600))
	}
}

func TestNothingIsGrantedThatTheDirDoesNotAllowFor(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := join(t, simulate(t, 1).Node(1), lock.Config{Dir: dir})
	own, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	away := filepath.Join(dir, "away")
	require.NoError(t, os.Rename(own[0], away))
	_, err = s.Lock(await.Context(t), "x", lock.Shared)
	assert.ErrorIs(t, err, os.ErrNotExist)
	require.NoError(t, os.Rename(away, own[0]))
	await.Until(t, "locks are granted again", func() bool { return try(t, s, "x", lock.Exclusive) == nil })
}

func TestANewcomerFencesOnlyTheMemberThatDiesBeforeItsFirstView(t *testing.T) {
	t.Parallel()
	c, d := simulate(t, 4), new(device)
	silent := func(node ipc.NodeID, name string) *cpg.Group {
		g, err := cpg.Join(await.Context(t), name, &cpg.Config{IPC: *c.Node(node).IPC()})
		require.NoError(t, err)
		t.Cleanup(func() { _ = g.Close() })
		return g
	}
	register := lock.RegisterName(t.Name())
	dying, leaving, listener := silent(1, t.Name()), silent(2, t.Name()), silent(3, t.Name())
	registered := []*cpg.Group{silent(1, register), silent(2, register)}
	s := join(t, c.Node(4), lock.Config{Fence: d.fence, ExcludeAfter: -1})
	await.Until(t, "the register is read", s.HasReadRegister)
	require.NoError(t, leaving.Leave(await.Context(t)))
	for _, g := range append(registered, dying, listener) {
		require.NoError(t, g.Close())
	}
	hold(t, s, "x", lock.Exclusive)
	assert.Equal(t, []ipc.NodeID{1}, d.fenced())
}
