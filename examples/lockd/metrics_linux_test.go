package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestMetricsCountLocksFencesAndLosses(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, &ipctest.Config{Nodes: 2, Settings: map[string]string{"totem.token": "3000", "nodelist.node.0.quorum_votes": "2"}})
	node, works := c.Node(1), filepath.Join(testenv.TempDir(t), "works")
	daemons := startDaemons(t, c, "-metrics", clitest.MetricsAddr, "-fence", "test -e "+works)
	daemons[1].connect().call(exclusive(1, "theirs"), eventGranted)
	own := daemons[0].connect()
	own.call(exclusive(1, "own"), eventGranted)
	own.post(exclusive(2, "theirs"))
	clitest.CheckMetrics(t, clitest.AwaitMetrics(t, node, `lockd_state{state="granting"} 1`, `lockd_protection{kind="fence"} 1`,
		`lockd_locks_held 1`, `lockd_locks_waiting 1`, `lockd_lease_remaining_seconds [1-9][\d.]*`, `lockd_fences_total 0`), "lockd_")

	busy := startDaemon(t, node, "-metrics", clitest.MetricsAddr)
	busy.RequireExit(1)
	assert.Contains(t, busy.Stderr.String(), "cannot serve metrics")
	assert.NoFileExists(t, busy.socket)

	require.NoError(t, c.Node(2).PowerOff())
	clitest.AwaitMetrics(t, node, `lockd_fences_pending 1`, `lockd_fence_failures_total [1-9]\d*`)
	require.NoError(t, os.Mkdir(works, 0o700))
	clitest.AwaitMetrics(t, node, `lockd_fences_pending 0`, `lockd_fences_total 1`, `lockd_locks_granted_total 2`)

	require.NoError(t, node.Kill())
	clitest.AwaitMetrics(t, node, `lockd_state{state="disconnected"} 1`, `lockd_locks_lost_total 2`, `lockd_lease_remaining_seconds 0`)

	// For a shutdown the daemon leaves its space, and afterwards it joins another.
	const joined = `lockd_state{state="(granting|fencing|waiting)"} 1` // The absent node has time to boot.
	require.NoError(t, own.Close())
	require.NoError(t, node.Restart())
	clitest.AwaitMetrics(t, node, joined, `lockd_locks_held 0`)
	require.NoError(t, node.Command(await.Context(t), "corosync-cfgtool", "-H").Run())
	require.NoError(t, node.Wait(await.Context(t)))
	require.NoError(t, node.Restart())
	clitest.AwaitMetrics(t, node, joined, `lockd_locks_lost_total 2`, `lockd_locks_granted_total 2`)
}
