package main

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestMetricsFollowTheServices(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, &ipctest.Config{Nodes: 2, Settings: map[string]string{"totem.token": "2000", "nodelist.node.0.quorum_votes": "2"}})
	dir, node := testenv.TempDir(t), c.Node(1)
	file := filepath.Join(dir, "failover.toml")
	require.NoError(t, os.WriteFile(file, []byte(`
[service.web]
nodes = ["node1"]
resource = [{command = ["sh", "-c", "mkdir `+dir+`/failed 2>/dev/null || exec sleep 300"]}]
[service.'d"b']
nodes = ["node2"]
resource = [{command = ["sleep", "300"]}]
`), 0o600))
	var daemons []*testenv.Process
	for _, n := range c.Nodes() {
		daemons = append(daemons, clitest.Start(t, n, nil, "serve", "-config", file, "-state-dir", filepath.Join(dir, n.Name()), "-metrics", clitest.MetricsAddr))
	}
	clitest.CheckMetrics(t, clitest.AwaitMetrics(t, node, `failover_up 1`, `failover_state{state="granting"} 1`, `failover_maintenance 0`,
		`failover_service_state{node="node1",service="web",state="running"} 1`, `failover_service_failures_total{service="web"} 1`,
		`failover_service_state{node="node2",service="d\\"b",state="running"} 1`, `failover_service_healthy{service="d\\"b"} 1`,
		`failover_node_state{node="node2",node_id="2",state="online"} 1`, `failover_protection{kind="lease"} 1`,
		`failover_lease_remaining_seconds [1-9][\d.]*`), "failover_")

	clitest.Start(t, node, nil, "maintenance", "on").RequireExit(0)
	clitest.AwaitMetrics(t, node, `failover_maintenance 1`, `failover_node_state{node="node2",node_id="2",state="maintenance"} 1`)
	clitest.Start(t, node, nil, "maintenance", "off").RequireExit(0)
	clitest.AwaitMetrics(t, node, `failover_maintenance 0`, `failover_service_state{node="node2",.*,state="running"} 1`)

	// The last report of a frozen daemon says that its service runs.
	daemons[1].Signal(syscall.SIGSTOP)
	clitest.AwaitMetrics(t, node, `failover_service_state{node="node2",.*,state="unknown"} 1`, `failover_service_healthy{service="d\\"b"} 0`)

	require.NoError(t, node.Kill())
	clitest.AwaitMetrics(t, node, `failover_up 1`, `failover_lease_remaining_seconds 0`, `failover_locks_lost_total [1-9]\d*`,
		`failover_service_state{node="",service="web",state="disconnected"} 1`)
	daemons[0].Terminate()
	daemons[0].RequireExit(0)
}
