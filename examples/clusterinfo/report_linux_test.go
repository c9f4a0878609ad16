package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

func TestTheReportAgreesWithTheTools(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]*ipctest.Config{
		"two links":   {Nodes: 3, Links: 2, Settings: map[string]string{"nodelist.node.1.quorum_votes": "2"}},
		"IPv6":        {Nodes: 3, IPv6: true},
		"two_node":    {Nodes: 2, Settings: map[string]string{"quorum.two_node": "1"}},
		"no provider": {Nodes: 3, Settings: map[string]string{"quorum": ""}},
		"udpu": {Nodes: 3, Settings: map[string]string{
			"totem.transport": "udpu", "nodelist.node.0.nodeid": "", "nodelist.node.0.name": "",
			"nodelist.node.1.nodeid": "739512321", "nodelist.node.2.nodeid": "4000000000",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cluster := start(t, config)
			for _, node := range cluster.Nodes() {
				g, err := cpg.Join(ctx, "demo", &cpg.Config{IPC: *node.IPC()})
				require.NoError(t, err)
				defer g.Close()
			}
			for _, local := range cluster.Nodes() {
				// Second links come up, and joins arrive, a little later.
				assert.EventuallyWithT(t, func(c *assert.CollectT) {
					r := parse(c, output(t, local, "-json"))
					require.Len(c, r.Nodes, len(cluster.Nodes()))
					assert.Equal(c, local.ID(), r.Local)
					assert.Equal(c, name == "no provider", r.NoProvider)
					checkNodes(c, r, cluster)
					checkGroups(c, r, corotool.Run(t, local, "cpgtool"))
					// The tool's status tells whether there is quorum.
					tool, _ := local.Command(ctx, "corosync-quorumtool", "-s").Output()
					checkQuorum(c, r, string(tool))
				}, await.Timeout, tick)
			}
		})
	}
}

func checkNodes(t *assert.CollectT, r report, cluster *ipctest.Cluster) {
	for i, want := range cluster.Nodes() {
		got := r.Nodes[i]
		assert.Equal(t, want.ID(), got.ID)
		assert.Contains(t, []string{want.Name(), want.Addrs()[0].String()}, got.Name)
		assert.Equal(t, fmt.Sprint(want.Addrs()), fmt.Sprint(got.Addresses))
		require.NotNil(t, got.Member)
		assert.True(t, *got.Member)
		assert.Equal(t, []link{{0, true}, {1, true}}[:len(want.Addrs())], got.Links)
	}
}

func checkGroups(t *assert.CollectT, r report, tool string) {
	require.Len(t, r.Groups, 1)
	require.Len(t, r.Groups[0].Members, len(r.Nodes))
	assert.Regexp(t, "(?m)^"+r.Groups[0].Name+"$", tool)
	for _, m := range r.Groups[0].Members {
		assert.Regexp(t, fmt.Sprintf(`\s%d\s+%d \(`, m.PID, m.Node), tool)
	}
}

func checkQuorum(t *assert.CollectT, r report, tool string) {
	if r.NoProvider {
		assert.Nil(t, r.Quorate, "corosync's word means nothing here")
		assert.Nil(t, r.Quorum)
		assert.NotContains(t, tool, "votequorum")
		return
	}
	require.NotNil(t, r.Quorate)
	assert.True(t, *r.Quorate)
	assert.Regexp(t, `Quorate: +Yes`, tool)
	for label, n := range map[string]*uint32{"Highest expected": r.ExpectedVotes, "Total votes": r.TotalVotes, "Quorum": r.Quorum} {
		assert.Regexp(t, fmt.Sprintf(`(?m)^%s: +%d\b`, label, *n), tool)
	}
	for _, n := range r.Nodes {
		assert.Regexp(t, fmt.Sprintf(`(?m)^ *%d +%d `, n.ID, *n.Votes), tool)
	}
}

func TestTheShapeOfTheJSON(t *testing.T) {
	ctx, cluster := start(t, &ipctest.Config{Settings: map[string]string{"totem.token": "30000", "totem.cluster_name": "shop"}}) // no pause is recorded
	g, err := cpg.Join(ctx, "demo", &cpg.Config{IPC: *cluster.Node(1).IPC()})
	require.NoError(t, err)
	defer g.Close()
	ring := regexp.MustCompile(`Ring ID: +1\.(\w+)`).FindStringSubmatch(corotool.Run(t, cluster.Node(1), "quorumtool", "-s"))
	require.NotNil(t, ring)
	seq, err := strconv.ParseUint(ring[1], 16, 64)
	require.NoError(t, err)
	c, err := cfg.Open(ctx, cluster.Node(1).IPC())
	require.NoError(t, err)
	defer c.Close()
	v, err := c.Version(ctx)
	require.NoError(t, err)
	releases := strings.Replace(fmt.Sprintf(`{"oldest":%q,"newest":%q}`, v.Oldest, v.Newest), `,"newest":""`, "", 1)
	assert.Equal(t, fmt.Sprintf(`{"cluster":"shop","version":%s,"ring":{"node":1,"seq":%d},`, releases, seq)+
		`"local":1,"quorate":true,"expected_votes":1,"total_votes":1,"quorum":1,`+
		`"nodes":[{"id":1,"name":"node1","member":true,"votes":1,"addresses":["10.77.0.1"],"links":[{"link":0,"connected":true}]}],`+
		fmt.Sprintf(`"groups":[{"name":"demo","members":[{"node":1,"pid":%d}]}]}`, os.Getpid())+"\n",
		output(t, cluster.Node(1), "-json"))
}

func TestTheTableShowsWhatIsWrong(t *testing.T) {
	ctx, cluster := start(t, &ipctest.Config{Nodes: 3, Links: 2, Down: []ipc.NodeID{3}, Settings: map[string]string{"nodelist.node.2.quorum_votes": "2"}})
	local := cluster.Node(1)
	require.NoError(t, cluster.Cut(1, 2, 1))
	g, err := cpg.Join(ctx, "a\tb\x00", &cpg.Config{IPC: ipc.Config{SocketDir: local.IPC().SocketDir, StallTimeout: 1500 * time.Millisecond}})
	require.NoError(t, err)
	defer g.Close()
	require.NoError(t, local.Stop())
	for e, err := range g.Events(ctx) {
		require.NoError(t, err)
		if e.Kind == cpg.Stalled {
			break
		}
	}
	require.NoError(t, local.Continue())

	want := `Cluster:     *
Local node:  node1
Corosync:    3.1.*
Ring:        *
Quorum:      INQUORATE: 2 of 4 votes, 3 needed, 1 short
Missing:     node3 (2 votes)
Scheduling:  corosync was NOT SCHEDULED for *s, *s ago (* on record)

ID  NAME   MEMBER  VOTES  ADDRESSES             LINKS
1   node1  yes     1      10.77.0.1, 10.77.1.1  local
2   node2  yes     1      10.77.0.2, 10.77.1.2  0 up, 1 DOWN
3   node3  NO      2      10.77.0.3, 10.77.1.3  0 DOWN, 1 DOWN

GROUP       MEMBERS
a\x09b\x00  node1/*
`
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Regexp(c, "^"+strings.ReplaceAll(regexp.QuoteMeta(want), `\*`, ".+")+"$", output(t, local))
	}, await.Timeout, tick)
	assert.NotEmpty(t, parse(t, output(t, local, "-json")).NotScheduled)

	// Without node status, the local links tell the same.
	corotool.Pretend24(t, local)
	old := output(t, local)
	assert.Contains(t, old, "10.77.1.2  0 up, 1 DOWN\n")
	assert.Contains(t, old, "Corosync:    2.0.0 to 2.4.6\n")
}

// A silent quorum device holds up a membership change, during which only
// votequorum is sure to answer.
func TestAHungMembershipChangeIsDescribed(t *testing.T) {
	ctx, cluster := start(t, &ipctest.Config{Nodes: 2, Settings: map[string]string{
		"quorum.device.model": "test", "quorum.device.votes": "1", "quorum.device.timeout": "600000", "quorum.device.sync_timeout": "600000",
	}})
	local := cluster.Node(1)
	c, err := votequorum.Open(ctx, local.IPC())
	require.NoError(t, err)
	defer c.Close()
	w, err := votequorum.Watch(ctx, &votequorum.Config{IPC: *local.IPC()})
	require.NoError(t, err)
	defer w.Close()
	assert.Contains(t, output(t, local), "Device:      configured (1 vote), NOT REGISTERED\n")
	require.NoError(t, c.RegisterDevice(ctx, "arbiter"))
	assert.Contains(t, output(t, local, "-json"), `"device":{"name":"arbiter","votes":1,"state":"not polling"}`)
	for e, err := range w.Events(ctx) {
		require.NoError(t, err)
		if len(e.Members) == 1 {
			break
		}
		if len(e.Members) == 2 {
			require.NoError(t, c.PollDevice(ctx, "arbiter", e.Ring, false))
			require.NoError(t, cluster.Node(2).Kill())
		}
	}

	r := run(t, local)
	assert.Equal(t, 1, r.status)
	assert.Contains(t, r.stdout, "UNDECIDED, a membership change is under way")
	assert.Contains(t, r.stdout, "arbiter (1 vote), NOT VOTING")
	assert.Regexp(t, `(?m)^1 +\w+ +yes +1 `, r.stdout)
	assert.Contains(t, r.stderr, "it may be waiting for a quorum device")
	assert.True(t, parse(t, run(t, local, "-json").stdout).Changing)
}

func TestTheRestIsPrintedWithoutAService(t *testing.T) {
	t.Parallel()
	for service, lacks := range map[string]string{"cmap": "node1", "cfg": "links", "cpg": "groups", "quorum": "quorate", "votequorum": "total_votes"} {
		t.Run(service, func(t *testing.T) {
			_, cluster := start(t, nil)
			local := cluster.Node(1)
			assert.Contains(t, output(t, local, "-json"), lacks)
			require.NoError(t, os.Remove(filepath.Join(local.IPC().SocketDir, service)))

			r := run(t, local, "-json")
			assert.Equal(t, 1, r.status)
			assert.Regexp(t, "clusterinfo: "+service+" .*nothing listens", r.stderr)
			assert.NotContains(t, r.stdout, `"`+lacks+`"`)
			got := parse(t, r.stdout)
			assert.NotEmpty(t, got.Errors)
			assert.False(t, got.Changing)
			assert.Equal(t, local.ID(), got.Local)
			require.Len(t, got.Nodes, 1)
			assert.Equal(t, []string{"10.77.0.1"}, got.Nodes[0].Addresses)
			assert.NotNil(t, got.Nodes[0].Member)
		})
	}
}

func TestAStoppedDaemonEndsInAnError(t *testing.T) {
	_, cluster := start(t, nil)
	require.NoError(t, cluster.Node(1).Stop())
	for _, args := range [][]string{nil, {"-json"}, {"-keys", ""}} {
		r := run(t, cluster.Node(1), append([]string{"-give-up", "500ms"}, args...)...)
		assert.Equal(t, result{stderr: r.stderr, status: 1}, r)
		assert.Regexp(t, "^clusterinfo: .*not being scheduled.*\n$", r.stderr, "one line says it")
	}
}

func TestTheHelpGivesTheTrueDefault(t *testing.T) {
	_, cluster := start(t, &ipctest.Config{Down: []ipc.NodeID{1}})
	help := run(t, cluster.Node(1), "-h").stdout
	assert.Regexp(t, `-give-up DURATION\n.*\(default 3s\)\n`, help)
	assert.NotContains(t, help, "never")
	assert.Equal(t, 1, run(t, cluster.Node(1)).status, "it gives up without the flag")
}

func TestANodeThatItsOwnListLacksIsToldSo(t *testing.T) {
	_, cluster := start(t, &ipctest.Config{Nodes: 2})
	require.NoError(t, cluster.Reconfigure(map[string]string{"nodelist.node.1": ""}))
	local := cluster.Node(2)
	corotool.Run(t, local, "cfgtool", "-R")
	r := run(t, local, "-give-up", "0")
	assert.Equal(t, 1, r.status)
	assert.Regexp(t, `Unlisted: +node 2 runs, but is NOT IN THE NODE LIST`, r.stdout)
	assert.Contains(t, r.stderr, "this node is missing from its own node list; add it to corosync.conf")
	nodes := parse(t, run(t, local, "-give-up", "0", "-json").stdout).Nodes
	require.Len(t, nodes, 2)
	assert.Equal(t, []bool{false, true}, []bool{nodes[0].Unlisted, nodes[1].Unlisted})
}
