package quorum_test

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
	qt "github.com/go-corosync/corosync/quorum/internal/quorumtest"
)

func TestEveryNodeAgreesWithQuorumtool(t *testing.T) {
	t.Parallel()
	udpu, largeIDs := qt.LargeIDs()
	for name, tc := range map[string]struct {
		cluster *ipctest.Config
		status  quorum.Status
		members []ipc.NodeID
	}{
		"three nodes":         {&ipctest.Config{Nodes: 3}, quorum.Quorate, qt.IDs(1, 2, 3)},
		"two links on IPv6":   {&ipctest.Config{Nodes: 3, Links: 2, IPv6: true}, quorum.Quorate, qt.IDs(1, 2, 3)},
		"udpu with large ids": {udpu, quorum.Quorate, largeIDs},
		"one node of three":   {&ipctest.Config{Nodes: 3, Down: qt.IDs(1, 3)}, quorum.Inquorate, qt.IDs(2)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cluster := await.Context(t), testcluster.Start(t, tc.cluster)
			for _, id := range tc.members {
				node := cluster.Node(id)
				first := await.Next(t, watch(t, node).Next)
				requireAgreement(t, node, first)
				require.Equal(t, quorum.State{Status: tc.status, Epoch: 1, Ring: first.Ring, Members: tc.members}, first)

				c := open(t, node)
				asked, err := c.State(ctx)
				require.NoError(t, err)
				require.Equal(t, first, asked)
				quorate, err := c.Quorate(ctx)
				require.NoError(t, err)
				require.Equal(t, tc.status == quorum.Quorate, quorate)
				provider, err := c.HasProvider(ctx)
				require.NoError(t, err)
				require.True(t, provider)
			}
		})
	}
}

func TestAClientIsSharedAndOutlivesTheDaemon(t *testing.T) {
	t.Parallel()
	ctx, node := await.Context(t), testcluster.Start(t, nil).Node(1)
	c := open(t, node)
	var askers sync.WaitGroup
	for range 4 {
		askers.Go(func() {
			for range 10 {
				s, err := c.State(ctx)
				assert.NoError(t, err)
				assert.Equal(t, qt.IDs(1), s.Members)
			}
		})
	}
	await.Return(t, askers.Wait)

	require.NoError(t, node.Restart())
	s, err := c.State(ctx)
	require.NoError(t, err)
	require.Equal(t, ipc.Epoch(2), s.Epoch)
	requireAgreement(t, node, s)

	require.NoError(t, c.Close())
	_, err = c.Quorate(ctx)
	require.ErrorIs(t, err, ipc.ErrClosed)
}

func TestALateReplyDoesNotGoToTheNextCall(t *testing.T) {
	t.Parallel()
	ctx := await.Context(t)
	node := testcluster.Start(t, &ipctest.Config{Nodes: 2, Down: qt.IDs(2)}).Node(1)
	cfg := node.IPC()
	unanswered := testcluster.LogOf(cfg).UntilNext(t, "waiting for the daemon's reply")
	c, err := quorum.Open(ctx, cfg)
	require.NoError(t, err)
	defer c.Close()
	require.NoError(t, node.Stop())
	_, err = c.HasProvider(unanswered)
	require.ErrorIs(t, err, ipc.ErrUnconfirmed)
	require.NoError(t, node.Continue())

	s, err := c.State(ctx)
	require.NoError(t, err)
	require.Equal(t, quorum.Inquorate, s.Status)
	require.Equal(t, ipc.Epoch(1), s.Epoch, "the connection was kept")
}

func TestWithoutAProviderQuorumIsRefusedUnlessAllowed(t *testing.T) {
	t.Parallel()
	ctx := await.Context(t)
	cluster := testcluster.Start(t, &ipctest.Config{Nodes: 2, Settings: map[string]string{"quorum": ""}})
	node := cluster.Node(1)

	_, err := quorum.Watch(ctx, &quorum.Config{IPC: *node.IPC()})
	require.ErrorIs(t, err, quorum.ErrNoProvider)
	require.ErrorAs(t, err, new(*ipc.OpError))
	c := open(t, node)
	provider, err := c.HasProvider(ctx)
	require.NoError(t, err)
	require.False(t, provider)
	quorate, err := c.Quorate(ctx)
	require.ErrorIs(t, err, quorum.ErrNoProvider)
	require.False(t, quorate)
	_, err = c.State(ctx)
	require.ErrorIs(t, err, quorum.ErrNoProvider)

	w := watch(t, node, func(c *quorum.Config) { c.AllowNoProvider = true })
	both := await.Next(t, w.Next)
	require.Equal(t, quorum.State{Status: quorum.Quorate, Epoch: 1, Ring: both.Ring, Members: qt.IDs(1, 2)}, both)
	require.NoError(t, cluster.Node(2).Kill())
	alone := await.Next(t, w.Next)
	require.Equal(t, quorum.State{Status: quorum.Quorate, Epoch: 1, Ring: alone.Ring, Members: qt.IDs(1), Left: qt.IDs(2)}, alone)
	require.Greater(t, alone.Ring.Seq, both.Ring.Seq)
}

func TestADaemonThatComesBackWithoutAProviderEndsTheWatcher(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, nil)
	w := watch(t, cluster.Node(1))
	require.NoError(t, cluster.Reconfigure(map[string]string{"quorum": ""}))
	require.NoError(t, cluster.Node(1).Restart())

	awaitState(t, w, quorum.Unknown)
	_, err := w.Next(await.Context(t))
	require.ErrorIs(t, err, quorum.ErrNoProvider)
	require.ErrorIs(t, w.WaitQuorate(await.Context(t)), quorum.ErrNoProvider)
}

func TestADaemonThatMayBeOldIsFollowedWithModel0(t *testing.T) {
	t.Parallel()
	for name, disguise := range map[string]func(testing.TB, *ipctest.Node){
		"it has the key of 2.4": corotool.Pretend24,
		"cmap is out of reach": func(tb testing.TB, n *ipctest.Node) {
			require.NoError(tb, os.Remove(filepath.Join(n.IPC().SocketDir, "cmap")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := testcluster.Start(t, &ipctest.Config{Nodes: 2})
			node := cluster.Node(1)
			modern := watch(t, node)
			disguise(t, node)
			old := watch(t, node)
			require.NoError(t, cluster.Node(2).Kill())

			for _, status := range []quorum.Status{quorum.Quorate, quorum.Inquorate} {
				s := await.Next(t, modern.Next)
				require.Equal(t, status, s.Status)
				s.Ring.Node = 0
				require.Equal(t, s, await.Next(t, old.Next))
			}
		})
	}
}

// Closing the cluster fails the test if 2.4 was sent a request that it lacks.
func TestOldDaemonsAreAskedInModel0(t *testing.T) {
	t.Parallel()
	for _, version := range []ipctest.Version{ipctest.Corosync30, ipctest.Corosync24} {
		node := ipctest.Start(t, &ipctest.Config{Simulated: true, Version: version, Nodes: 2}).Node(1)
		asked, err := open(t, node).State(await.Context(t))
		require.NoError(t, err)
		require.Equal(t, quorum.State{Status: quorum.Quorate, Epoch: 1, Ring: ipc.RingID{Seq: asked.Ring.Seq}, Members: qt.IDs(1, 2)}, asked)
		require.Equal(t, asked, await.Next(t, watch(t, node).Next))
	}
}
