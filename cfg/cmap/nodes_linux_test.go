package cmap_test

import (
	"context"
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestTheNodeListIsTheClusters(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		config ipctest.Config
		labels []string
		votes  uint32 // of the second node
	}{
		"two links over IPv6, and a node down": {
			ipctest.Config{Nodes: 3, Links: 2, IPv6: true, Down: []ipc.NodeID{3}, Settings: map[string]string{"nodelist.node.1.quorum_votes": "3"}},
			[]string{"node1", "node2", "node3"}, 3,
		},
		"large ids out of order": {
			ipctest.Config{Nodes: 3, Settings: map[string]string{
				"totem.transport": "udpu", "nodelist.node.0.nodeid": "4000000000", "nodelist.node.1.nodeid": "739512321",
			}},
			[]string{"node3", "node2", "node1"}, 1,
		},
		"neither ids nor names": {
			ipctest.Config{Nodes: 2, Settings: map[string]string{
				"totem.transport":        "udpu",
				"nodelist.node.0.nodeid": "", "nodelist.node.1.nodeid": "", "nodelist.node.0.name": "", "nodelist.node.1.name": "",
			}},
			[]string{"10.77.0.1", "10.77.0.2"}, 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, f := start(t, &test.config)
			list, err := f.c.Nodes(ctx)
			require.NoError(t, err)
			var labels []string
			for _, n := range list {
				labels = append(labels, list.Label(n.ID))
			}
			assert.Equal(t, test.labels, labels)
			assert.Equal(t, "99", list.Label(99))

			tool := corotool.Run(t, f.node, "quorumtool", "-l")
			for i, node := range f.cluster.Nodes() {
				want := cmap.Node{ID: node.ID(), Name: node.Name(), Votes: 1, Local: node == f.node}
				if i == 1 {
					want.Votes = test.votes
				}
				for number, addr := range node.Addrs() {
					want.Links = append(want.Links, cmap.Link{Number: number, Host: addr.String(), Addr: addr})
				}
				got, ok := list.Find(node.ID())
				assert.True(t, ok)
				assert.Equal(t, want, got)
				if node.PID() != 0 {
					assert.Regexp(t, fmt.Sprintf(`(?m)^ *%d +%d +%s`, got.ID, got.Votes, got.Name), tool)
				}
			}
		})
	}
}

// It replaces the resolver, so it is not parallel.
func TestCloseDoesNotWaitForANameServer(t *testing.T) {
	ctx := await.Context(t)
	c, err := cmap.Open(ctx, ipctest.Start(t, &ipctest.Config{Simulated: true, Version: ipctest.Corosync24}).Node(1).IPC())
	require.NoError(t, err)
	defer c.Close()
	require.NoError(t, cmap.Set(ctx, c, "nodelist.node.1.ring0_addr", "node2.invalid")) // which 2.4 allows

	asked, ask := context.WithCancel(ctx)
	defer ask()
	defer func(usual *net.Resolver) { net.DefaultResolver = usual }(net.DefaultResolver)
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		ask()
		<-ctx.Done()
		return nil, ctx.Err()
	}}
	done := make(chan error, 1)
	go func() {
		_, err := c.Nodes(ctx)
		done <- err
	}()
	await.Recv(t, asked.Done())
	require.NoError(t, c.Close())
	require.ErrorIs(t, await.Recv(t, done), ipc.ErrClosed)
	require.NoError(t, ctx.Err())
}
