package main

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestMain(m *testing.M) { clitest.Main(m, main) }

func TestItPrintsEachStateAndOutlivesTheDaemon(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, &ipctest.Config{Nodes: 2})
	node := cluster.Node(1)
	forPrograms, forPeople := clitest.Start(t, node, nil, "-json"), clitest.Start(t, node, nil)
	json, text := forPrograms.Stdout.Expect, forPeople.Stdout.Expect
	json(`{"status":"quorate","epoch":1,"ring":{"node":1,"seq":\d+},"members":\[1,2\]}`)
	text(`quorate: ring 1\.\w+; members (node)?1, (node)?2`)

	require.NoError(t, cluster.Node(2).Kill())
	json(`{"status":"inquorate","epoch":1,"ring":{"node":1,"seq":\d+},"members":\[1\],"left":\[2\]}`)
	text(`inquorate: ring 1\.\w+; members node1; left node2`)

	require.NoError(t, node.Restart())
	json(`{"status":"unknown","epoch":1,"members":\[\],"error":".*hung up.*"}`)
	text(`unknown: .*hung up.*`)
	json(`{"status":"inquorate","epoch":2,.*`)

	for _, p := range []*testenv.Process{forPrograms, forPeople} {
		p.Terminate()
		p.RequireExit(0)
		p.Stdout.RequireTimes()
	}
}

func TestWaitExitsOnceQuorate(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, &ipctest.Config{Nodes: 2, Down: []ipc.NodeID{1, 2}})
	p := clitest.Start(t, cluster.Node(1), nil, "-wait")
	require.NoError(t, cluster.Node(1).Restart())
	p.Stdout.Expect(`inquorate: .*`)
	require.NoError(t, cluster.Node(2).Restart())
	p.Stdout.Expect(`quorate: .*; joined (node)?2`)
	p.RequireExit(0)
}

func TestAWaitThatASignalEndsIsNoSuccess(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, &ipctest.Config{Nodes: 2, Down: []ipc.NodeID{2}})
	forQuorum := clitest.Start(t, cluster.Node(1), nil, "-wait")
	forQuorum.Stdout.Expect(`inquorate: .*`)
	forQuorum.Terminate()
	forQuorum.RequireExit(143)

	forCorosync := clitest.Start(t, cluster.Node(2), nil, "-wait")
	forCorosync.Stderr.Expect(`quorumwatch: waiting for corosync.*`)
	forCorosync.Signal(syscall.SIGINT)
	forCorosync.RequireExit(130)
	forCorosync.Stderr.RequireTimes()
}

func TestExitCodes(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, &ipctest.Config{Nodes: 2, Down: []ipc.NodeID{2}, Settings: map[string]string{"quorum": ""}})
	for _, tc := range []struct {
		node ipc.NodeID
		args []string
		code int
		says string
	}{
		{1, []string{"-wait"}, 1, "no quorum provider"},
		{1, []string{"-wait", "-allow-no-provider"}, 0, "quorate: ring"},
		{1, []string{"now"}, 2, "usage: quorumwatch"},
		{2, []string{"-give-up", "100ms"}, 1, "gave up"},
	} {
		p := clitest.Start(t, cluster.Node(tc.node), nil, tc.args...)
		p.RequireExit(tc.code)
		require.Contains(t, p.Stdout.String()+p.Stderr.String(), tc.says)
	}
}
