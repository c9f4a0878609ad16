package cpg_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

func TestAStallIsReportedAndEndsOnlyInACurrentRing(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, &ipctest.Config{Nodes: 3})
	node := cluster.Node(3)
	witness, g, closed := join(t, cluster.Node(1), "stall"), join(t, node, "stall"), join(t, node, "closed")
	stale := g.until(cpg.RingChanged).Ring
	client, err := cpg.Open(await.Context(t), node.IPC())
	require.NoError(t, err)
	defer client.Close()

	require.NoError(t, node.Stop())
	g.until(cpg.Stalled)
	err = g.SendConfirmed(await.Briefly(t), []byte("during"))
	for _, want := range []error{context.DeadlineExceeded, ipc.ErrStalled, ipc.ErrUnconfirmed} {
		assert.ErrorIs(t, err, want)
	}
	assert.ErrorIs(t, g.Flush(await.Briefly(t)), ipc.ErrStalled)
	_, err = client.LocalNode(await.Within(t, 2*time.Second))
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorIs(t, err, ipc.ErrStalled)
	_, err = cpg.Join(await.Context(t), "stall", config(node))
	assert.ErrorIs(t, err, ipc.CodeExist, "which needs no daemon")
	_, err = cpg.Join(await.Briefly(t), "late", config(node))
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorIs(t, closed.Leave(await.Briefly(t)), context.DeadlineExceeded)
	assert.ErrorIs(t, closed.until(cpg.Disconnected).Err, ipc.ErrClosed)

	assert.Equal(t, []cpg.Change{{Member: g.Self(), Reason: cpg.ReasonNodeDown}}, witness.departure())
	require.NoError(t, node.Continue())
	ring := stale
	e := g.until(cpg.RingChanged, cpg.Resumed)
	for ; e.Kind != cpg.Resumed; e = g.until(cpg.RingChanged, cpg.Resumed) {
		ring = e.Ring
	}
	assert.Equal(t, ipc.Epoch(1), e.Epoch)
	assert.Greater(t, ring.Seq, stale.Seq, "it resumed in the ring that it was evicted from")
	require.NoError(t, g.Flush(await.Context(t)))
	members, err := client.Members(await.Context(t), "stall")
	require.NoError(t, err, "it got the late reply to LocalNode")
	assert.Contains(t, members, g.Self())
}

func TestStallsAreSeenWithoutAQuorumProvider(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, &ipctest.Config{Settings: map[string]string{"quorum": ""}}).Node(1)
	g, unprobed := join(t, node, "probed"), join(t, node, "unprobed", noProbe)
	for range 2 {
		require.NoError(t, node.Stop())
		g.until(cpg.Stalled)
		require.NoError(t, node.Continue())
		assert.Equal(t, cpg.Resumed, g.until(cpg.Stalled, cpg.Resumed).Kind)
	}
	assert.Zero(t, unprobed.Stats().Stalls)

	require.NoError(t, node.Stop())
	require.NoError(t, unprobed.Close(), "which must not wait for the daemon")
	g.until(cpg.Stalled)
	require.NoError(t, node.Kill())
	assert.Equal(t, cpg.Disconnected, g.until(cpg.Resumed, cpg.Disconnected).Kind)
}

// A quorum device that stays silent holds up a membership change.
func TestALongMembershipChangeIsWaitedOutAndIsNoStall(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, &ipctest.Config{Nodes: 2, Settings: map[string]string{
		"quorum.device.model": "test", "quorum.device.votes": "1", "quorum.device.timeout": "60000", "quorum.device.sync_timeout": "10000",
	}})
	node, ctx := cluster.Node(1), await.Context(t)
	var log groupLog
	g := join(t, node, "sync", log.attach, func(c *cpg.Config) { c.IPC.StallTimeout = 6 * time.Second }) // The change lasts 10 s.
	ring := g.until(cpg.RingChanged).Ring
	votes, err := votequorum.Open(ctx, node.IPC())
	require.NoError(t, err)
	defer votes.Close()
	require.NoError(t, votes.RegisterDevice(ctx, "silent"))
	require.NoError(t, votes.PollDevice(ctx, "silent", ring, true))

	require.NoError(t, cluster.Node(2).Terminate(ctx))
	await.Until(t, "the daemon is synchronising", func() bool { return strings.Contains(node.Log(), "waiting for quorum device") })
	start, before := time.Now(), testcluster.CPUTime(node.PID())
	err = g.Send(await.Briefly(t), []byte("refused"))
	requireNotSent(t, err, context.DeadlineExceeded)
	assert.NotErrorIs(t, err, ipc.ErrStalled)
	assert.Regexp(t, `waiting \d+ms for the daemon to take a message: .*a membership change is under way`, err.Error())
	_, err = cpg.Join(await.Briefly(t), "late", config(node))
	assert.ErrorIs(t, err, context.DeadlineExceeded)

	g.say("patient")
	assert.Equal(t, "patient", g.text())
	log.Await(t, "waiting for the daemon to take a message")
	stats := g.Stats()
	assert.Zero(t, stats.Stalls)
	assert.Positive(t, stats.FlowControlTime)
	assert.Less(t, testcluster.CPUTime(node.PID())-before, time.Since(start)/5, "the daemon was made to spin")
}

func TestAJoinDoesNotTakeAnAbandonedOneForItsOwn(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Stable(2))
	node := cluster.Node(1)
	require.NoError(t, cluster.Node(2).Stop()) // which holds up the token
	var log groupLog
	for range 2 {
		log = groupLog{}
		ctx, cancel := context.WithCancel(t.Context())
		abandoned := await.Go(func() (*cpg.Group, error) { return cpg.Join(ctx, "retry", config(node, log.attach)) })
		log.Await(t, "waiting for the join to go round")
		cancel()
		_, err := abandoned()
		require.ErrorIs(t, err, context.Canceled)
	}
	log = groupLog{}
	joined := await.Go(func() (*cpg.Group, error) { return cpg.Join(await.Context(t), "retry", config(node, log.attach)) })
	log.Await(t, "waiting for the join to go round")
	require.NoError(t, cluster.Node(2).Continue())
	group, err := joined()
	require.NoError(t, err)
	defer group.Close()

	g := member{group, t}
	g.say("once")
	for _, want := range []cpg.Kind{cpg.Connected, cpg.MembersChanged, cpg.RingChanged, cpg.Message} {
		assert.Equal(t, want, g.next().Kind)
	}
}
