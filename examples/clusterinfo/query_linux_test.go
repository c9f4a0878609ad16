package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestTheTotalsAreNoOlderThanTheVerdict(t *testing.T) {
	ctx, cluster := await.Context(t), ipctest.Start(t, &ipctest.Config{Simulated: true, Nodes: 3})
	config, f := cluster.Node(1).IPC(), &facts{votes: map[ipc.NodeID]uint32{}}
	require.NoError(t, f.askVoters(ctx, config))
	require.NoError(t, cluster.Partition([]ipc.NodeID{1}))
	require.NoError(t, f.askQuorum(ctx, config))
	require.NoError(t, f.askNodeVotes(ctx, config))
	assert.Equal(t, "INQUORATE: 1 of 3 votes, 2 needed, 1 short", newReport(f).quorum())
}
