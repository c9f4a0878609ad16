package cfg_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

var up = cfg.LinkState{Enabled: true, Connected: true}

// cfgtool returns the tool's output without links' protocols and addresses' zones.
func cfgtool(t *testing.T, node *ipctest.Node, flag string) string {
	return regexp.MustCompile(`(LINK: \d )\w* |%\w+`).ReplaceAllString(corotool.Run(t, node, "cfgtool", flag), "$1")
}

func TestValuesAgreeWithCfgtool(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]*ipctest.Config{
		"two links": {Nodes: 3, Links: 2},
		"IPv6":      {Nodes: 3, IPv6: true},
		"udpu": {Nodes: 3, Settings: map[string]string{
			// A plain request for the first node's links would crash its daemon.
			"totem.transport": "udpu", "nodelist.node.0.nodeid": "", "nodelist.node.0.name": "",
			"nodelist.node.1.nodeid": "739512321", "nodelist.node.2.nodeid": "4000000000",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cluster := start(t, config)
			for _, node := range cluster.Nodes() {
				c := open(t, ctx, node.IPC())
				checkAddrs(t, ctx, cluster, node, c)
				checkStatus(t, ctx, cluster, node, c, name != "udpu")

				// 65537 is node 1 to knet.
				for _, unknown := range []ipc.NodeID{9, 65537} {
					_, errAddrs := c.Addrs(ctx, unknown)
					_, errStatus := c.NodeStatus(ctx, unknown)
					for _, err := range []error{errAddrs, errStatus} {
						assert.ErrorIs(t, err, ipc.CodeNotExist)
						assert.ErrorContains(t, err, fmt.Sprintf("node %d: no such node is configured", unknown))
						assert.ErrorAs(t, err, new(*ipc.OpError))
					}
				}
			}
		})
	}
}

func checkAddrs(t *testing.T, ctx context.Context, cluster *ipctest.Cluster, local *ipctest.Node, c *cfg.Client) {
	id, err := c.LocalNode(ctx)
	require.NoError(t, err)
	assert.Equal(t, local.ID(), id)
	assert.Contains(t, corotool.Run(t, local, "cfgtool", "-s"), fmt.Sprintf("Local node ID %d,", id))

	addrs, err := c.Addrs(ctx, 0)
	require.NoError(t, err)
	assert.Equal(t, local.Addrs(), addrs)
	for _, node := range cluster.Nodes() {
		addrs, err := c.Addrs(ctx, node.ID())
		require.NoError(t, err)
		assert.Equal(t, node.Addrs(), addrs)
		if node.ID() < 1<<31 { // the tool takes no larger one
			tool := strings.Fields(corotool.Run(t, local, "cfgtool", "-a", fmt.Sprint(node.ID())))
			assert.Equal(t, fmt.Sprint(slices.Compact(tool)), fmt.Sprint(addrs))
		}
	}
}

func checkStatus(t *testing.T, ctx context.Context, cluster *ipctest.Cluster, local *ipctest.Node, c *cfg.Client, knet bool) {
	own, err := c.NodeStatus(ctx, 0)
	require.NoError(t, err)
	assert.Equal(t, local.ID(), own.Node)

	// Before 3.1.5, the tool prints large ids as negative, and shows the local node's
	// loopback on link 0. It also leaves out a node that has no nodeid in corosync.conf,
	// which here is the one without a name.
	oldTool := !corotool.Release(t, local).AtLeast(3, 1, 5)

	// Links come up, and find their MTU, a while after the ring has formed.
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		tool := cfgtool(t, local, "-n")
		var peers []cfg.Peer
		for _, node := range cluster.Nodes() {
			if node == local {
				peers = append(peers, cfg.Peer{Local: true})
				continue
			}
			peers = append(peers, cfg.Peer{LinkState: up})
			s, err := c.NodeStatus(ctx, node.ID())
			require.NoError(collect, err)
			require.Len(collect, s.Links, len(node.Addrs()))
			assert.True(collect, s.Reachable)
			text := fmt.Sprintf("nodeid: %d reachable\n", s.Node)
			for i, link := range s.Links {
				want, ends := cfg.NodeLink{Number: i, LinkState: up, MTU: link.MTU, Remote: node.Addrs()[i]}, link.Remote.String()
				if knet {
					want.Local, ends = local.Addrs()[i], link.Local.String()+"->"+ends
				}
				assert.Equal(collect, want, link)
				text += fmt.Sprintf("   LINK: %d (%s) enabled connected mtu: %d\n", link.Number, ends, link.MTU)
			}
			if !oldTool || node.Name() != "" && node.ID() < 1<<31 {
				assert.Contains(collect, tool, text)
			}
		}

		links, err := c.Links(ctx)
		require.NoError(collect, err)
		require.Len(collect, links, len(local.Addrs()))
		for i, link := range links {
			want := cfg.Link{Number: i, Addr: local.Addrs()[i], Status: "OK"}
			if knet {
				want.Peers, want.Status = peers, link.Status
				status := link.Status
				if oldTool && i == 0 {
					status = strings.Replace(status, "n", "3", 1)
				}
				assert.Contains(collect, cfgtool(t, local, "-sb"), fmt.Sprintf("addr\t= %v\n\tstatus\t= %s\n", link.Addr, status))
			}
			assert.Equal(collect, want, link)
		}
	}, await.Timeout, await.Tick)
}

func TestACutLinkAndAStoppedNodeShowAsDown(t *testing.T) {
	ctx, cluster := start(t, &ipctest.Config{Nodes: 3, Links: 2, Down: []ipc.NodeID{3}})
	c := open(t, ctx, cluster.Node(1).IPC())
	require.NoError(t, cluster.Cut(1, 2, 1))
	down := cfg.LinkState{Enabled: true}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		for node, want := range map[ipc.NodeID][]cfg.LinkState{2: {up, down}, 3: {down, down}} {
			s, err := c.NodeStatus(ctx, node)
			require.NoError(t, err)
			require.Len(t, s.Links, 2)
			assert.Equal(t, want, []cfg.LinkState{s.Links[0].LinkState, s.Links[1].LinkState})
			assert.Equal(t, node == 2, s.Reachable)
		}
		links, err := c.Links(ctx)
		require.NoError(t, err)
		require.Len(t, links, 2)
		assert.Equal(t, []cfg.Peer{{Local: true}, {LinkState: up}, {LinkState: down}}, links[0].Peers)
		assert.Equal(t, []cfg.Peer{{Local: true}, {LinkState: down}, {LinkState: down}}, links[1].Peers)
	}, await.Timeout, await.Tick)

	addrs, err := c.Addrs(ctx, 3)
	require.NoError(t, err)
	assert.Equal(t, cluster.Node(3).Addrs(), addrs)
}

func TestNewerRequestsAreKeptFromVersion24(t *testing.T) {
	ctx, cluster := start(t, nil)
	node := cluster.Node(1)
	corotool.Pretend24(t, node)
	c := open(t, ctx, node.IPC())

	_, errStatus := c.NodeStatus(ctx, 1)
	_, errWatch := cfg.Watch(ctx, &cfg.Config{IPC: *node.IPC()})
	for err, version := range map[error]string{errStatus: "3.1.1", errWatch: "3.1.1", c.ReopenLogs(ctx): "3.0"} {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "needs corosync "+version)
	}
	assert.Equal(t, 1, corotool.Requests(t, node, fmt.Sprintf("stats.ipcs.service1.%d.", os.Getpid())), "the node's addresses")

	// The version is that of one daemon, whichever way it changes.
	require.NoError(t, node.Restart())
	require.NoError(t, c.ReopenLogs(ctx))
	require.NoError(t, node.Restart())
	require.NoError(t, cluster.WaitMembers(ctx))
	corotool.Pretend24(t, node)
	assert.ErrorIs(t, c.ReopenLogs(ctx), errors.ErrUnsupported)
}

func TestTheVersionIsTheNarrowestRangeAroundTheRelease(t *testing.T) {
	ctx, cluster := start(t, nil)
	node := cluster.Node(1)
	release, before := corotool.Release(t, node), corotool.Keys(t, node, "totem.")
	want := cfg.Version{Oldest: "3.1.1", Newest: "3.1.2"}
	for _, next := range []struct {
		patch int
		cfg.Version
	}{
		{3, cfg.Version{Oldest: "3.1.3", Newest: "3.1.5"}}, {6, cfg.Version{Oldest: "3.1.6", Newest: "3.1.6"}},
		{7, cfg.Version{Oldest: "3.1.7", Newest: "3.1.9"}}, {10, cfg.Version{Oldest: "3.1.10"}},
	} {
		if release.AtLeast(3, 1, next.patch) {
			want = next.Version
		}
	}
	got, err := open(t, ctx, node.IPC()).Version(ctx)
	require.NoError(t, err)
	assert.Equal(t, want, got, "corosync -v says %v", release)
	assert.Equal(t, before, corotool.Keys(t, node, "totem."))
}

func TestANodeThatIsMissingFromItsOwnListStillAnswers(t *testing.T) {
	ctx, cluster := start(t, &ipctest.Config{Nodes: 2, Down: []ipc.NodeID{1}})
	c := open(t, ctx, cluster.Node(2).IPC())
	before, err := c.Version(ctx)
	require.NoError(t, err)
	require.NoError(t, cluster.Reconfigure(map[string]string{"nodelist.node.1": ""}))
	require.NoError(t, c.Reload(ctx))
	_, err = c.Links(ctx)
	require.ErrorContains(t, err, "missing from its own node list")

	s, err := c.NodeStatus(ctx, 1)
	require.NoError(t, err)
	require.Len(t, s.Links, 1)
	assert.Equal(t, cluster.Node(1).Addrs()[0], s.Links[0].Remote)
	after, err := c.Version(ctx)
	require.NoError(t, err)
	assert.Equal(t, before, after)
}
