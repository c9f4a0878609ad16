package quorum_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
	qt "github.com/go-corosync/corosync/quorum/internal/quorumtest"
)

func TestAPartitionCostsOnlyTheMinorityItsQuorum(t *testing.T) {
	t.Parallel()
	ctx, cluster := await.Context(t), testcluster.Start(t, &ipctest.Config{Nodes: 3})
	major, minor := watch(t, cluster.Node(1)), watch(t, cluster.Node(3))
	majorWork, minorWork := major.WhileQuorate(ctx), minor.WhileQuorate(ctx)
	require.NoError(t, minorWork.Err())
	awaitState(t, minor, quorum.Quorate, 1, 2, 3)

	require.NoError(t, cluster.Partition(qt.IDs(3)))
	cut := await.Next(t, minor.Next)
	require.Equal(t, quorum.State{Status: quorum.Inquorate, Epoch: 1, Ring: cut.Ring, Members: qt.IDs(3), Left: qt.IDs(1, 2)}, cut)
	require.ErrorIs(t, context.Cause(minorWork), quorum.ErrInquorate, "it ends before the stream shows why")
	require.ErrorIs(t, context.Cause(minor.WhileQuorate(ctx)), quorum.ErrInquorate)
	requireAgreement(t, cluster.Node(3), cut)
	require.Equal(t, qt.IDs(3), awaitState(t, major, quorum.Quorate, 1, 2).Left)

	err := minor.WaitQuorate(await.Within(t, 10*time.Millisecond))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorIs(t, err, quorum.ErrInquorate)

	require.NoError(t, cluster.Heal())
	require.NoError(t, minor.WaitQuorate(ctx))
	require.NoError(t, minor.WhileQuorate(ctx).Err())
	require.Error(t, minorWork.Err(), "an ended context is not revived")
	require.Equal(t, qt.IDs(3), awaitState(t, major, quorum.Quorate, 1, 2, 3).Joined)
	requireAgreement(t, cluster.Node(3), awaitState(t, minor, quorum.Quorate, 1, 2, 3))
	require.NoError(t, majorWork.Err())
}

func TestWithTwoNodeBothHalvesAreQuorate(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, &ipctest.Config{Nodes: 2, Settings: map[string]string{"quorum.two_node": "1"}})
	one, two := watch(t, cluster.Node(1)), watch(t, cluster.Node(2))
	require.NoError(t, cluster.Partition(qt.IDs(1)))
	a, b := awaitState(t, one, quorum.Quorate, 1), awaitState(t, two, quorum.Quorate, 2)
	requireAgreement(t, cluster.Node(1), a)
	requireAgreement(t, cluster.Node(2), b)
	require.NotEqual(t, a.Ring, b.Ring)
}

func TestACrashGivesUnknownAndARestartThePresentState(t *testing.T) {
	t.Parallel()
	ctx, node := await.Context(t), testcluster.Start(t, nil).Node(1)
	w := watch(t, node)
	work := w.WhileQuorate(ctx)
	require.NoError(t, node.Kill())
	require.ErrorIs(t, await.Cause(t, work), ipc.ErrDisconnected)
	require.Equal(t, quorum.Unknown, w.State().Status)

	require.NoError(t, node.Restart())
	require.NoError(t, w.WaitQuorate(ctx), "without a reader")
	before, lost, after := await.Next(t, w.Next), await.Next(t, w.Next), await.Next(t, w.Next)
	require.ErrorIs(t, lost.Err, ipc.ErrDisconnected)
	require.Equal(t, quorum.State{Epoch: 1, Err: lost.Err}, lost)
	require.Equal(t, quorum.State{Status: quorum.Quorate, Epoch: 2, Ring: after.Ring, Members: qt.IDs(1)}, after)
	require.NotEqual(t, before.Ring, after.Ring)
	requireAgreement(t, node, after)
}

func TestANodeThatRestartsWithinOneChangeIsInBothLists(t *testing.T) {
	t.Parallel()
	// The daemon is back long before the token would be missed.
	cluster := testcluster.Start(t, &ipctest.Config{Nodes: 2, Settings: map[string]string{
		"totem.transport": "udpu", "totem.token": "30000",
	}})
	w := watch(t, cluster.Node(1))
	awaitState(t, w, quorum.Quorate, 1, 2)
	require.NoError(t, cluster.Node(2).Restart())
	s := await.Next(t, w.Next)
	require.Equal(t, quorum.State{Status: quorum.Quorate, Epoch: 1, Ring: s.Ring, Members: qt.IDs(1, 2), Joined: qt.IDs(2), Left: qt.IDs(2)}, s)
}

func TestAnUnreadStreamDoesNotStopTheWatcher(t *testing.T) {
	t.Parallel()
	t.Run("Next", func(t *testing.T) {
		testUnreadStream(t, func(ctx context.Context, w *quorum.Watcher) (quorum.State, error) { return w.Next(ctx) })
	})
	t.Run("TryNext", func(t *testing.T) {
		testUnreadStream(t, func(ctx context.Context, w *quorum.Watcher) (s quorum.State, err error) {
			err = wait.Until(ctx, w.Ready(), func() (bool, error) { return w.TryNext(&s) })
			return s, err
		})
	})
}

func testUnreadStream(t *testing.T, take func(context.Context, *quorum.Watcher) (quorum.State, error)) {
	t.Parallel()
	ctx := await.Context(t)
	node := testcluster.Start(t, &ipctest.Config{Nodes: 2, Down: qt.IDs(2)}).Node(1)
	w := watch(t, node, func(c *quorum.Config) { c.IPC.MaxQueueBytes = 500 })
	votes := openVotes(t, node)
	regain := func() context.Context {
		require.NoError(t, votes.SetExpected(ctx, 1))
		require.NoError(t, w.WaitQuorate(ctx))
		return w.WhileQuorate(ctx)
	}
	for range 4 {
		work := regain()
		require.NoError(t, work.Err())
		require.NoError(t, node.Restart())
		require.ErrorIs(t, await.Cause(t, work), ipc.ErrDisconnected)
	}
	work := regain()

	next := func(ctx context.Context) (quorum.State, error) { return take(ctx, w) }
	states := await.UpTo(t, next, func(s quorum.State) bool { return s.Epoch == 5 })
	require.Len(t, states, 5)
	for i, status := range []quorum.Status{quorum.Inquorate, quorum.Quorate, quorum.Unknown, quorum.Unknown, quorum.Quorate} {
		require.Equal(t, status, states[i].Status)
	}
	require.ErrorIs(t, states[2].Err, ipc.ErrDisconnected)
	require.ErrorIs(t, states[3].Err, ipc.ErrSlowConsumer)
	require.NoError(t, work.Err())

	require.NoError(t, node.Kill())
	require.ErrorIs(t, await.Next(t, next).Err, ipc.ErrDisconnected, "the stream flows again")
}

func TestCloseEndsEverything(t *testing.T) {
	t.Parallel()
	ctx, node := await.Context(t), testcluster.Start(t, nil).Node(1)
	w := watch(t, node)
	work := w.WhileQuorate(ctx)
	w.State().Members[0] = 9
	require.Equal(t, qt.IDs(1), w.State().Members, "the caller owns the lists")

	require.NoError(t, w.Close())
	require.ErrorIs(t, context.Cause(work), ipc.ErrClosed)
	require.ErrorIs(t, w.WaitQuorate(ctx), ipc.ErrClosed)
	var statuses []quorum.Status
	for s, err := range w.Events(ctx) {
		require.NoError(t, err)
		statuses = append(statuses, s.Status)
	}
	require.Equal(t, []quorum.Status{quorum.Quorate, quorum.Unknown}, statuses)
	_, err := w.Next(ctx)
	require.ErrorIs(t, err, ipc.ErrClosed)
}

func TestGivingUpEndsAWait(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, &ipctest.Config{Nodes: 2, Down: qt.IDs(2)}).Node(1)
	w := watch(t, node, func(c *quorum.Config) { c.IPC.NoReconnect = true })
	waited := make(chan error, 1)
	ctx := await.Context(t)
	go func() { waited <- w.WaitQuorate(ctx) }()
	require.NoError(t, node.Kill())
	require.ErrorIs(t, await.Recv(t, waited), ipc.ErrGaveUp)
}
