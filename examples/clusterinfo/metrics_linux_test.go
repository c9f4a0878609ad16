package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

const answers = `ha_cluster_scrape_success{collector="corosync"} 1`

// requireOnlyState waits for a scrape that gives a state of corosync, and no other value.
func requireOnlyState(t *testing.T, node *ipctest.Node, state string) {
	t.Helper()
	line := family + `state{state="` + state + `"} 1`
	values := regexp.MustCompile(`(?m)^#.*\n`).ReplaceAllString(clitest.AwaitMetrics(t, node, line), "")
	require.Equal(t, line+"\n"+`ha_cluster_scrape_success{collector="corosync"} 0`+"\n", values)
}

func TestMetricsFollowACutLinkAStallAndACrash(t *testing.T) {
	_, cluster := start(t, &ipctest.Config{Nodes: 2, Links: 2, Settings: map[string]string{"nodelist.node.1.quorum_votes": "2"}})
	local := cluster.Node(1)
	p := clitest.Start(t, local, nil, "-metrics", clitest.MetricsAddr)
	const link1 = `{node="node2",node_id="2",number="1"}`
	clitest.AwaitMetrics(t, local, answers, family+`quorate 1`, family+`ring_errors 0`,
		family+`rings{address="10.77.1.1",node_id="1",number="1",ring_id="1\.[0-9a-f]+"} 1`,
		family+`member_votes{local="true",node="node1",node_id="1"} 1`, family+`member_votes{local="false",node="node2",node_id="2"} 2`,
		family+`quorum_votes{type="expected_votes"} 3`, family+`quorum_votes{type="highest_expected"} 3`,
		family+`quorum_votes{type="total_votes"} 3`, family+`quorum_votes{type="quorum"} 2`,
		family+`link_up`+link1+` 1`, family+`link_latency_seconds`+link1+` (0\.\d+|.*e-0\d)`, family+`retransmits_total \d+`)

	busy := run(t, local, "-metrics", clitest.MetricsAddr)
	assert.Equal(t, result{stderr: "clusterinfo: cannot serve metrics: listen tcp 127.0.0.1:9664: bind: address already in use\n", status: 1}, busy)
	assert.Equal(t, 2, run(t, local, "-metrics", clitest.MetricsAddr, "-keys", "totem.").status)

	require.NoError(t, cluster.Cut(1, 2, 1))
	scrape := clitest.AwaitMetrics(t, local, answers, family+`quorate 1`, family+`ring_errors 1`, family+`link_up`+link1+` 0`,
		family+`rings{.*number="0".*} 1`, family+`rings{.*number="1".*} 0`, family+`link_up{.*number="0"} 1`)
	assert.NotContains(t, scrape, "latency_seconds"+link1)

	require.NoError(t, local.Stop())
	requireOnlyState(t, local, "stalled") // By then it has lasted longer than the token's timeout.
	require.NoError(t, local.Continue())
	scrape = clitest.AwaitMetrics(t, local, answers, family+`pauses_total [1-9]\d*`, family+`last_pause_seconds [1-9][\d.]*`, family+`last_pause_timestamp_seconds .*e\+09`)
	clitest.CheckMetrics(t, scrape, "ha_cluster_")

	require.NoError(t, cluster.Node(2).Kill())
	scrape = clitest.AwaitMetrics(t, local, answers, family+`quorate 0`, family+`ring_errors 2`, family+`quorum_votes{type="total_votes"} 1`)
	assert.Equal(t, 1, strings.Count(scrape, "member_votes{"))

	require.NoError(t, local.Kill())
	requireOnlyState(t, local, "down")
	require.NoError(t, local.Restart())
	clitest.AwaitMetrics(t, local, answers, family+`pauses_total [1-9]\d*`)
	p.Terminate()
	p.RequireExit(0)
}

func TestMetricsWaitForACorosyncWithoutKnetOrQuorum(t *testing.T) {
	_, cluster := start(t, &ipctest.Config{Down: []ipc.NodeID{1}, Settings: map[string]string{"totem.transport": "udpu", "quorum": ""}})
	local := cluster.Node(1)
	p := clitest.Start(t, local, nil, "-metrics", clitest.MetricsAddr)
	requireOnlyState(t, local, "down")
	assert.Equal(t, 1, run(t, local, "-metrics", "127.0.0.1:9665", "-give-up", "100ms").status)
	require.NoError(t, local.Restart())
	assert.NotContains(t, clitest.AwaitMetrics(t, local, answers, family+`ring_errors 0`), "quorate", "corosync's word means nothing here")

	p.Terminate()
	p.RequireExit(0)
	corotool.Pretend24(t, local)
	clitest.Start(t, local, nil, "-metrics", clitest.MetricsAddr)
	assert.NotContains(t, clitest.AwaitMetrics(t, local, answers, family+`ring_errors 0`), "retransmits")
}

func TestWithoutKnetARingFailsWhileANodeIsMissing(t *testing.T) {
	_, cluster := start(t, &ipctest.Config{Nodes: 2, Down: []ipc.NodeID{2}, Settings: map[string]string{"totem.transport": "udpu"}})
	local := cluster.Node(1)
	clitest.Start(t, local, nil, "-metrics", clitest.MetricsAddr)
	clitest.AwaitMetrics(t, local, answers, family+`ring_errors 1`, family+`rings{.*} 0`)
	require.NoError(t, cluster.Node(2).Restart())
	clitest.AwaitMetrics(t, local, answers, family+`ring_errors 0`, family+`rings{.*} 1`)
}

func TestAFullShmIsNoStall(t *testing.T) {
	_, cluster := start(t, &ipctest.Config{ShmSize: 12 << 20}) // That is enough to watch corosync, but not to ask it.
	p := clitest.Start(t, cluster.Node(1), nil, "-metrics", clitest.MetricsAddr)
	clitest.AwaitMetrics(t, cluster.Node(1), family+`state{state="failing"} 1`)
	p.Stderr.Expect(".*the metrics are incomplete.*/dev/shm is full.*")
}

func TestAQuorumDeviceIsTheMemberZero(t *testing.T) {
	ctx, cluster := start(t, &ipctest.Config{Settings: map[string]string{"quorum.device.model": "test", "quorum.device.votes": "1", "quorum.device.timeout": "600000"}})
	local := cluster.Node(1)
	clitest.Start(t, local, nil, "-metrics", clitest.MetricsAddr)
	c, err := votequorum.Open(ctx, local.IPC())
	require.NoError(t, err)
	defer c.Close()
	require.NoError(t, c.RegisterDevice(ctx, "arbiter\xff"))
	const device = family + `member_votes{local="false",node="arbiter\\\\xff",node_id="0"} `
	clitest.AwaitMetrics(t, local, device+"0")
	require.NoError(t, c.PollDevice(ctx, "arbiter\xff", ipc.RingID(parse(t, output(t, local, "-json")).Ring), true))
	clitest.AwaitMetrics(t, local, device+"1")
}
