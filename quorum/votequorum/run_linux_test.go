package votequorum_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
	qt "github.com/go-corosync/corosync/quorum/internal/quorumtest"
	vq "github.com/go-corosync/corosync/quorum/votequorum"
)

const (
	abstaining = vq.DeviceRegistered | vq.DeviceAlive
	voting     = abstaining | vq.DeviceVoting
)

func always(context.Context, vq.Ballot) bool { return true }

// run starts a device, and returns what stops it.
func run(t *testing.T, n *ipctest.Node, cfg vq.DeviceConfig, decide func(context.Context, vq.Ballot) bool) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	cfg.IPC = *n.IPC()
	var running sync.WaitGroup
	running.Go(func() { assert.ErrorIs(t, vq.RunDevice(ctx, "arbiter", decide, &cfg), context.Canceled) })
	stop = func() {
		cancel()
		await.Return(t, running.Wait)
	}
	t.Cleanup(stop)
	return stop
}

// Neither the interval nor the daemon's timeouts can pass during this test. So
// each membership change ends only because the device polls on the new ring.
func TestADeviceKeepsOneNodeOfTwoQuorate(t *testing.T) {
	t.Parallel()
	ctx, cluster := await.Context(t), testcluster.Start(t, qt.WithDevice(2))
	work := map[ipc.NodeID]context.Context{}
	watchers := map[ipc.NodeID]*quorum.Watcher{}
	for _, n := range cluster.Nodes() {
		run(t, n, vq.DeviceConfig{Interval: time.Hour}, func(_ context.Context, b vq.Ballot) bool {
			assert.Equal(t, n.ID(), b.Node)
			return slices.Contains(b.Members, 2)
		})
		awaitDevice(t, open(t, n), voting)
		w, err := quorum.Watch(ctx, &quorum.Config{IPC: testcluster.Patient(n)})
		require.NoError(t, err)
		defer w.Close()
		watchers[n.ID()], work[n.ID()] = w, w.WhileQuorate(ctx)
	}

	require.NoError(t, cluster.Partition(qt.IDs(1)))
	for id, status := range map[ipc.NodeID]quorum.Status{1: quorum.Inquorate, 2: quorum.Quorate} {
		alone := await.First(t, watchers[id].Next, func(s quorum.State) bool { return len(s.Members) == 1 })
		require.Equal(t, status, alone.Status)
	}
	require.ErrorIs(t, context.Cause(work[1]), quorum.ErrInquorate)
	require.EqualValues(t, 2, requireAgreement(t, cluster.Node(2)).TotalVotes)

	require.NoError(t, cluster.Heal())
	require.NoError(t, watchers[1].WaitQuorate(ctx))
	require.NoError(t, work[2].Err(), "quorum never lapsed")
}

func TestADeviceRegistersAgainAndUnregistersAtItsEnd(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, qt.WithDevice(1)).Node(1)
	c := open(t, node)
	var vote atomic.Bool
	stop := run(t, node, vq.DeviceConfig{Interval: 20 * time.Millisecond, MasterWins: true},
		func(context.Context, vq.Ballot) bool { return vote.Load() })
	awaitDevice(t, c, abstaining|vq.DeviceMasterWins)
	vote.Store(true)
	awaitDevice(t, c, voting|vq.DeviceMasterWins)

	require.NoError(t, node.Restart())
	awaitDevice(t, c, voting|vq.DeviceMasterWins)
	qt.Tool(t, node, "-f")
	awaitDevice(t, c, voting|vq.DeviceMasterWins)

	stop()
	info, err := c.Info(await.Context(t), 0)
	require.NoError(t, err)
	require.False(t, info.Flags.Has(vq.DeviceRegistered))
}

func TestADeviceEndsAChangeThatWaitsForItsPredecessor(t *testing.T) {
	t.Parallel()
	ctx, cluster := await.Context(t), testcluster.Start(t, qt.WithDevice(2))
	node := cluster.Node(1)
	c, w := open(t, node), watch(t, testcluster.Patient(node))
	require.NoError(t, c.RegisterDevice(ctx, "arbiter"))
	require.NoError(t, c.PollDevice(ctx, "arbiter", next(t, w, vq.RingChanged).Ring, false))
	require.NoError(t, cluster.Node(2).Kill())
	require.Equal(t, qt.IDs(1), next(t, w, vq.RingChanged).Members)

	run(t, node, vq.DeviceConfig{}, always)
	require.True(t, next(t, w, vq.QuorumChanged).Quorate)
}

func TestALateYesCountsAsNo(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, qt.WithDevice(1)).Node(1)
	run(t, node, vq.DeviceConfig{DecideTimeout: 10 * time.Millisecond}, func(ctx context.Context, _ vq.Ballot) bool {
		<-ctx.Done()
		return true
	})
	awaitDevice(t, open(t, node), abstaining)
}

func TestANewRingEndsTheDecisionOnTheOld(t *testing.T) {
	t.Parallel()
	cfg := qt.WithDevice(2)
	cfg.Down = qt.IDs(2)
	cluster := testcluster.Start(t, cfg)
	deciding := make(chan struct{})
	begin := sync.OnceFunc(func() { close(deciding) })
	run(t, cluster.Node(1), vq.DeviceConfig{DecideTimeout: time.Hour}, func(ctx context.Context, b vq.Ballot) bool {
		if len(b.Members) == 1 {
			begin()
			<-ctx.Done()
		}
		return true
	})
	await.Recv(t, deciding)
	require.NoError(t, cluster.Node(2).Restart())
	awaitDevice(t, open(t, cluster.Node(1)), voting)
}

func TestARenamedDeviceEndsWithAnError(t *testing.T) {
	t.Parallel()
	ctx, node := await.Context(t), testcluster.Start(t, qt.WithDevice(1)).Node(1)
	c, done := open(t, node), make(chan error, 1)
	go func() {
		done <- vq.RunDevice(ctx, "old", always, &vq.DeviceConfig{IPC: *node.IPC(), Interval: 20 * time.Millisecond})
	}()
	awaitDevice(t, c, voting)
	require.NoError(t, c.RenameDevice(ctx, "old", "new"))
	requireRefusal(t, await.Recv(t, done), ipc.CodeInvalidParam, `"old": the registered device has another name`)
}

func TestBadArgumentsAreRefusedAtOnce(t *testing.T) {
	t.Parallel()
	nowhere := ipc.Config{SocketDir: t.TempDir()}
	require.ErrorContains(t, vq.RunDevice(await.Context(t), "d", nil, &vq.DeviceConfig{IPC: nowhere}), "is nil")
	require.ErrorContains(t, vq.RunDevice(await.Context(t), "d", always, &vq.DeviceConfig{IPC: nowhere, Interval: -1}), "negative")
}
