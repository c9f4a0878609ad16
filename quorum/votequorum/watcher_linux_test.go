package votequorum_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	qt "github.com/go-corosync/corosync/quorum/internal/quorumtest"
	vq "github.com/go-corosync/corosync/quorum/votequorum"
)

func TestTheStreamFollowsMembersAndRestarts(t *testing.T) {
	t.Parallel()
	ctx, cluster := await.Context(t), testcluster.Start(t, &ipctest.Config{Nodes: 2})
	node := cluster.Node(1)
	w := watch(t, testcluster.Patient(node))
	beginning := func(epoch ipc.Epoch, quorate bool, members []ipc.NodeID, nodes ...vq.Node) {
		t.Helper()
		require.Equal(t, vq.Event{Kind: vq.Connected, Epoch: epoch}, await.Next(t, w.Next))
		ring := await.Next(t, w.Next)
		require.Equal(t, vq.Event{Kind: vq.RingChanged, Epoch: epoch, Ring: ring.Ring, Members: members}, ring)
		require.Equal(t, vq.Event{Kind: vq.QuorumChanged, Epoch: epoch, Quorate: quorate, Nodes: nodes}, await.Next(t, w.Next))
	}
	one := vq.Node{ID: 1, State: vq.Member}
	beginning(1, true, qt.IDs(1, 2), one, vq.Node{ID: 2, State: vq.Member})

	require.NoError(t, cluster.Node(2).Kill())
	require.Equal(t, qt.IDs(1), next(t, w, vq.RingChanged).Members)
	require.Equal(t, vq.Event{Kind: vq.QuorumChanged, Epoch: 1, Nodes: []vq.Node{one, {ID: 2, State: vq.Dead}}}, next(t, w, vq.QuorumChanged))
	awaitInfo(t, open(t, node), 2, func(i vq.Info) bool { return i.State == vq.Dead })
	requireAgreement(t, node)

	require.NoError(t, node.Restart())
	require.ErrorIs(t, next(t, w, vq.Disconnected).Err, ipc.ErrDisconnected)
	beginning(2, false, qt.IDs(1), one)

	require.NoError(t, w.Close())
	var last vq.Event
	for e, err := range w.Events(ctx) {
		require.NoError(t, err)
		last = e
	}
	require.Equal(t, vq.Disconnected, last.Kind)
	require.ErrorIs(t, last.Err, ipc.ErrClosed)
}

func TestAStallIsReportedWithinTheEpoch(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, nil).Node(1)
	cfg := *node.IPC()
	cfg.StallTimeout = 500 * time.Millisecond
	w := watch(t, cfg)
	require.NoError(t, node.Stop())
	require.ErrorIs(t, next(t, w, vq.Stalled).Err, ipc.ErrStalled)
	require.NoError(t, node.Continue())
	require.Equal(t, vq.Event{Kind: vq.Resumed, Epoch: 1}, next(t, w, vq.Resumed))
}

func TestASlowReaderLosesItsEpochAndStartsAgain(t *testing.T) {
	t.Parallel()
	ctx, node := await.Context(t), testcluster.Start(t, nil).Node(1)
	cfg := *node.IPC()
	cfg.StallTimeout = -1 // the probe would be one more client of votequorum
	witness, c := watch(t, cfg), open(t, node)
	cfg.MaxQueueBytes = 1000
	w := watch(t, cfg)
	for range 20 {
		require.NoError(t, c.SetExpected(ctx, 1))
		next(t, witness, vq.ExpectedChanged)
	}
	// The witness's events do not show that w has queued its own. Reading before
	// w has hung up could make room in time, and then it would never overflow.
	awaitConnections(t, node, 2) // the witness's and the client's
	require.ErrorIs(t, next(t, w, vq.Disconnected).Err, ipc.ErrSlowConsumer)
	require.Equal(t, ipc.Epoch(2), next(t, w, vq.QuorumChanged).Epoch)
}
