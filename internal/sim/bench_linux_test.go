package sim_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
)

// BenchmarkStart lasts until a client on each of three nodes is told of quorum.
func BenchmarkStart(b *testing.B) {
	ctx := await.Context(b)
	for b.Loop() {
		c, err := ipctest.New(ctx, &ipctest.Config{Simulated: true, Nodes: 3})
		require.NoError(b, err)
		for _, n := range c.Nodes() {
			client, err := quorum.Open(ctx, n.IPC())
			require.NoError(b, err)
			quorate, err := client.Quorate(ctx)
			require.NoError(b, err)
			require.True(b, quorate)
			require.NoError(b, client.Close())
		}
		b.StopTimer()
		require.NoError(b, c.Close())
		b.StartTimer()
	}
}

// BenchmarkPartitionAndMerge lasts until a group's member and a quorum watcher on
// each of three nodes have taken the events of both changes.
func BenchmarkPartitionAndMerge(b *testing.B) {
	c, ctx := testcluster.Simulate(b, 3), await.Context(b)
	var groups []*cpg.Group
	var watchers []*quorum.Watcher
	for _, n := range c.Nodes() {
		groups = append(groups, join(b, n))
		watchers = append(watchers, testutil.Closing(quorum.Watch(ctx, &quorum.Config{IPC: testcluster.Unprobed(n)}))(b))
	}
	expectRings := func(sizes ...int) {
		for i, size := range sizes {
			require.Len(b, next(b, groups[i], cpg.RingChanged).Nodes, size)
			state, err := watchers[i].Next(ctx)
			require.NoError(b, err)
			require.Len(b, state.Members, size)
		}
	}
	expectRings(3, 3, 3)
	for b.Loop() {
		require.NoError(b, c.Partition([]ipc.NodeID{3}))
		expectRings(2, 2, 1)
		require.NoError(b, c.Heal())
		expectRings(3, 3, 3)
	}
}
