package cpg_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestAKillEndsTheEpochAndNothingCrossesIntoTheNext(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, nil)
	node, ctx := cluster.Node(1), await.Context(t)
	g := join(t, node, "crash")
	first := g.until(cpg.Connected).Session
	g.say("before")

	// A stopped daemon holds the calls in flight until the kill.
	require.NoError(t, node.Stop())
	require.NoError(t, g.Send(ctx, []byte("in the ring")))
	confirmed := await.Background(func() error { return g.SendConfirmed(ctx, []byte("awaited")) })
	await.Until(t, "both are out", func() bool { return g.Stats().MessagesSent == 3 })
	flushed := await.Background(func() error { return g.Flush(ctx) })
	waiting := await.Background(func() error { return g.Send(ctx, make([]byte, 3<<20)) })
	require.NoError(t, node.Kill())

	await.Recv(t, first.Context().Done())
	assert.ErrorIs(t, context.Cause(first.Context()), ipc.ErrDisconnected)
	requireNotSent(t, waiting(), ipc.ErrDisconnected)
	assert.ErrorIs(t, confirmed(), ipc.ErrUnconfirmed)
	var losses *cpg.LossError
	require.ErrorAs(t, flushed(), &losses)
	assert.Equal(t, &cpg.LossError{Unconfirmed: [][]byte{[]byte("in the ring")}}, losses)

	assert.Equal(t, "before", g.text())
	end := g.until(cpg.Disconnected)
	assert.Equal(t, ipc.Epoch(1), end.Epoch)
	assert.ErrorIs(t, end.Err, ipc.ErrDisconnected)
	assert.Equal(t, [][]byte{[]byte("in the ring"), []byte("awaited")}, end.Unconfirmed)

	// A group that joined again by itself would be back within the second below.
	require.NoError(t, node.Restart())
	client, err := cpg.Open(ctx, node.IPC())
	require.NoError(t, err)
	defer client.Close()
	<-await.Within(t, time.Second).Done()
	members, err := client.Members(ctx, "crash")
	require.NoError(t, err)
	assert.Empty(t, members, "it rejoined before Next was called")
	requireNotSent(t, g.Send(ctx, []byte("too early")), ipc.ErrDisconnected)

	second := g.next()
	assert.Equal(t, cpg.Event{Kind: cpg.Connected, Epoch: 2, Session: g.Session()}, second)
	requireNotSent(t, first.Send(ctx, []byte("stale")), ipc.ErrDisconnected)
	require.NoError(t, second.Session.SendConfirmed(ctx, []byte("after")))
	assert.Equal(t, "after", g.text())
	stats := g.Stats()
	assert.Equal(t, []uint64{1, 2}, []uint64{stats.Reconnects, stats.Unconfirmed})
}

func TestSendOnlyWaitsForTheDaemonAndReportsWhatItLost(t *testing.T) {
	t.Parallel()
	node, ctx := testcluster.Start(t, nil).Node(1), await.Context(t)
	g := join(t, node, "sender", sendOnly)
	require.NoError(t, node.Stop())
	require.NoError(t, g.Send(ctx, []byte("doomed")))
	require.NoError(t, node.Kill())
	await.Until(t, "the loss is known", func() bool { return g.Stats().Unconfirmed == 1 })

	err := g.Send(ctx, []byte("refused"))
	var losses *cpg.LossError
	require.ErrorAs(t, err, &losses)
	requireNotSent(t, err, losses)
	assert.Equal(t, [][]byte{[]byte("doomed")}, losses.Unconfirmed)
	requireNotSent(t, g.Send(await.Briefly(t), nil), context.DeadlineExceeded)

	sent := await.Background(func() error { return g.SendConfirmed(ctx, []byte("patient")) })
	require.NoError(t, node.Restart())
	require.NoError(t, sent())
	assert.Equal(t, ipc.Epoch(2), g.Session().Epoch())
	require.NoError(t, g.Leave(ctx))
}

func TestAProgramStartedBeforeTheDaemonWaitsForIt(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, &ipctest.Config{Down: []ipc.NodeID{1}}).Node(1)
	_, err := cpg.Join(await.Briefly(t), "early", config(node))
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "nothing listens")
	_, err = cpg.Join(await.Context(t), "early", config(node, func(c *cpg.Config) { c.IPC.GiveUpAfter = 300 * time.Millisecond }))
	assert.ErrorIs(t, err, ipc.ErrGaveUp)
	assert.ErrorContains(t, err, "nothing listens")

	var log groupLog
	joined := await.Go(func() (*cpg.Group, error) { return cpg.Join(await.Context(t), "early", config(node, log.attach)) })
	log.Await(t, "waiting for corosync")
	require.NoError(t, node.Restart())
	g, err := joined()
	require.NoError(t, err)
	assert.Equal(t, ipc.Epoch(1), g.Session().Epoch())
	require.NoError(t, g.Leave(await.Context(t)))
}

func TestAGroupThatGivesUpSaysSoAndFreesItsName(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, nil).Node(1)
	giveUp := func(c *cpg.Config) { c.IPC.GiveUpAfter = 3 * time.Second }
	once := join(t, node, "once", func(c *cpg.Config) { c.IPC.NoReconnect = true })
	limited, sender, leaver := join(t, node, "limited", giveUp), join(t, node, "sender", giveUp, sendOnly), join(t, node, "leaver")
	require.NoError(t, node.Terminate(await.Context(t)))
	for _, g := range []member{once, limited} {
		g.until(cpg.Disconnected)
		_, err := g.Next(await.Context(t))
		assert.ErrorIs(t, err, ipc.ErrGaveUp)
		requireNotSent(t, g.Send(await.Context(t), nil), ipc.ErrGaveUp)
	}
	requireNotSent(t, sender.Send(await.Context(t), nil), ipc.ErrGaveUp)

	leaver.until(cpg.Disconnected)
	assert.ErrorIs(t, leaver.Leave(await.Context(t)), ipc.ErrDisconnected)
	_, err := leaver.Next(await.Context(t))
	assert.ErrorIs(t, err, ipc.ErrClosed, "a failed Leave closes, and the stream has its Disconnected already")

	require.NoError(t, node.Restart())
	join(t, node, "limited").say("again")
}

func TestAPartitionAndItsMergeAreMembershipChanges(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, &ipctest.Config{Nodes: 2})
	a, b := join(t, cluster.Node(1), "split"), join(t, cluster.Node(2), "split")
	a.untilSize(2)
	require.NoError(t, cluster.Partition([]ipc.NodeID{1}))
	assert.Equal(t, []cpg.Change{{Member: b.Self(), Reason: cpg.ReasonNodeDown}}, a.departure())
	assert.Equal(t, []ipc.NodeID{1}, a.until(cpg.RingChanged).Nodes)
	a.say("alone")
	require.NoError(t, cluster.Heal())
	assert.Equal(t, []cpg.Change{{Member: b.Self(), Reason: cpg.ReasonNodeUp}}, a.until(cpg.MembersChanged).Joined)
	a.say("together")
	assert.Equal(t, "together", b.text())
}

type resources struct{ descriptors, mappings, goroutines int }

func countResources(t *testing.T) resources {
	return resources{testenv.Descriptors(t), len(testenv.Mapped(t, "/dev/shm/")), runtime.NumGoroutine()}
}

// It counts what the whole process holds, and so runs alone.
func TestACrashLoopLeavesNothingBehind(t *testing.T) {
	node := testcluster.Start(t, &ipctest.Config{Settings: map[string]string{"totem.transport": "udpu"}}).Node(1)
	g := join(t, node, "loop", func(c *cpg.Config) { c.IPC.MaxBackoff = 20 * time.Millisecond })
	client, err := cpg.Open(await.Context(t), &ipc.Config{SocketDir: node.IPC().SocketDir, MaxBackoff: 20 * time.Millisecond})
	require.NoError(t, err)
	defer client.Close()

	var afterOne resources
	for round := range 50 {
		require.Equal(t, ipc.Epoch(round+1), g.until(cpg.Connected).Epoch)
		g.say("up")
		_, err := client.LocalNode(await.Context(t))
		require.NoError(t, err)
		leftovers := fmt.Sprintf("/dev/shm/qb-%d-%d-*", node.PID(), os.Getpid())
		files := func() []string {
			files, err := filepath.Glob(leftovers)
			require.NoError(t, err)
			return files
		}
		require.NotEmpty(t, files())
		require.NoError(t, node.Kill())
		g.until(cpg.Disconnected)
		await.Until(t, "the dead daemon's files are gone", func() bool { return len(files()) == 0 })
		if round == 0 {
			afterOne = countResources(t)
		}
		await.Until(t, "no more is held than after one round", func() bool {
			now := countResources(t)
			return now.descriptors <= afterOne.descriptors && now.mappings == 0 && now.goroutines <= afterOne.goroutines
		})
		require.NoError(t, node.Restart())
	}
}
