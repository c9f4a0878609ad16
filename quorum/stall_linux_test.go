package quorum_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
	qt "github.com/go-corosync/corosync/quorum/internal/quorumtest"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

func shortStallTimeout(c *quorum.Config) { c.IPC.StallTimeout = time.Second }

func known(s quorum.State) bool { return s.Status != quorum.Unknown }

func TestAnEvictedDaemonIsNotBelievedWhenItWakes(t *testing.T) {
	t.Parallel()
	ctx, cluster := await.Context(t), testcluster.Start(t, &ipctest.Config{Nodes: 3})
	node := cluster.Node(3)
	w := watch(t, node, shortStallTimeout)
	work := w.WhileQuorate(ctx)
	awaitState(t, w, quorum.Quorate, 1, 2, 3)

	require.NoError(t, node.Stop())
	require.ErrorIs(t, await.Cause(t, work), ipc.ErrStalled)
	stalled := await.Next(t, w.Next)
	require.Equal(t, quorum.State{Epoch: 1, Err: stalled.Err}, stalled)
	require.ErrorIs(t, stalled.Err, ipc.ErrStalled)

	// This watcher has no probe running yet, so it can learn of the stall only from
	// its slow handshake.
	latecomer := make(chan *quorum.Watcher, 1)
	go func() {
		cfg := &quorum.Config{IPC: *node.IPC()}
		cfg.IPC.StallTimeout = 500 * time.Millisecond
		w, err := quorum.Watch(ctx, cfg)
		assert.NoError(t, err)
		latecomer <- w
	}()
	require.NoError(t, cluster.WaitMembers(ctx, 1, 2))
	require.NoError(t, cluster.Partition(qt.IDs(3)))
	require.NoError(t, node.Continue())

	woken := await.First(t, w.Next, known)
	require.Equal(t, quorum.State{Status: quorum.Inquorate, Epoch: 1, Ring: woken.Ring, Members: qt.IDs(3), Left: qt.IDs(1, 2)}, woken)
	late := await.Recv(t, latecomer)
	require.NotNil(t, late)
	defer late.Close()
	require.Equal(t, quorum.Inquorate, await.First(t, late.Next, known).Status)

	require.NoError(t, cluster.Heal())
	require.Equal(t, ipc.Epoch(1), awaitState(t, w, quorum.Quorate, 1, 2, 3).Epoch)
}

func TestAStallWithoutEvictionEndsInTheSameRing(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, &ipctest.Config{Settings: map[string]string{"totem.token": "60000"}}).Node(1)
	w := watch(t, node, shortStallTimeout)
	before := awaitState(t, w, quorum.Quorate, 1)
	require.NoError(t, node.Stop())
	require.ErrorIs(t, await.Next(t, w.Next).Err, ipc.ErrStalled)
	require.NoError(t, node.Continue())
	require.Equal(t, before, await.Next(t, w.Next))
}

// A silent quorum device holds a membership change open between its node list and
// its verdict. silentDevice registers one, and returns a function that waits for
// such a change. Calling release then ends the change.
func silentDevice(t *testing.T, node *ipctest.Node) func(members ...ipc.NodeID) (release func()) {
	ctx, votes := await.Context(t), openVotes(t, node)
	rings := testutil.Closing(votequorum.Watch(ctx, &votequorum.Config{IPC: *node.IPC()}))(t)
	poll := func(members ...ipc.NodeID) func() {
		changed := await.First(t, rings.Next, func(e votequorum.Event) bool {
			return e.Kind == votequorum.RingChanged && (members == nil || assert.ObjectsAreEqual(members, e.Members))
		})
		return func() { require.NoError(t, votes.PollDevice(ctx, "silent", changed.Ring, true)) }
	}
	require.NoError(t, votes.RegisterDevice(ctx, "silent"))
	poll()()
	return poll
}

func TestAnOverdueVerdictGivesUnknownOnlyIfANodeLeft(t *testing.T) {
	t.Parallel()
	cfg := qt.WithDevice(2)
	cfg.Down = qt.IDs(2)
	ctx, cluster := await.Context(t), testcluster.Start(t, cfg)
	node := cluster.Node(1)
	w, c := watch(t, node, shortStallTimeout), open(t, node)
	awaitChange := silentDevice(t, node)
	alone := awaitState(t, w, quorum.Quorate, 1)
	work := w.WhileQuorate(ctx)

	require.NoError(t, cluster.Node(2).Restart())
	release := awaitChange(1, 2)
	_, err := c.State(await.Within(t, 2*time.Second))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, "membership change")
	require.Equal(t, alone, w.State(), "neither a stall, nor new members with the old quorum")
	release()
	require.Equal(t, qt.IDs(2), await.Next(t, w.Next).Joined)
	require.NoError(t, work.Err())
	asked, err := c.State(ctx)
	require.NoError(t, err)
	require.Equal(t, ipc.Epoch(1), asked.Epoch, "the cancelled call has left the connection usable")
	requireAgreement(t, node, asked)

	require.NoError(t, cluster.Node(2).Kill())
	release = awaitChange(1)
	overdue := await.Next(t, w.Next)
	require.Equal(t, quorum.State{Epoch: 1, Err: overdue.Err}, overdue)
	require.ErrorIs(t, overdue.Err, quorum.ErrNoVerdict)
	require.ErrorIs(t, context.Cause(work), quorum.ErrNoVerdict)
	release()
	s := await.Next(t, w.Next)
	require.Equal(t, quorum.State{Status: quorum.Quorate, Epoch: 1, Ring: s.Ring, Members: qt.IDs(1), Left: qt.IDs(2)}, s)
}

// The daemon answers a connection that is younger than the change, with the
// status of the ring that is over.
func TestALatecomerToAChangeIsNotToldTheOldStatus(t *testing.T) {
	t.Parallel()
	ctx, cluster := await.Context(t), testcluster.Start(t, qt.WithDevice(2))
	node := cluster.Node(1)
	awaitChange := silentDevice(t, node)
	require.NoError(t, cluster.Node(2).Kill())
	release := awaitChange(1)

	w := watch(t, node, shortStallTimeout)
	first := await.Next(t, w.Next)
	require.Equal(t, quorum.State{Epoch: 1, Err: first.Err}, first)
	require.ErrorIs(t, first.Err, quorum.ErrNoVerdict)

	cfg := node.IPC()
	waiting := testcluster.LogOf(cfg).UntilNext(t, "waiting for the end of a membership change")
	c, err := quorum.Open(ctx, cfg)
	require.NoError(t, err)
	defer c.Close()
	quorate, err := c.Quorate(waiting)
	require.False(t, quorate)
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, err, quorum.ErrNoVerdict)

	release()
	s, err := c.State(ctx)
	require.NoError(t, err)
	require.Equal(t, qt.IDs(1), s.Members)
	require.Equal(t, s, await.First(t, w.Next, known))
}
