package ipctest_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestDaemonGoesAndComesBack(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		end     func(t *testing.T, c *ipctest.Cluster)
		orderly bool
	}{
		"killed": {end: func(t *testing.T, c *ipctest.Cluster) {
			require.NoError(t, c.Node(2).Kill())
		}},
		"terminated while stopped": {orderly: true, end: func(t *testing.T, c *ipctest.Cluster) {
			require.NoError(t, c.Node(2).Stop())
			require.NoError(t, c.Node(2).Terminate(await.Context(t)))
		}},
		"told to exit by a peer": {end: func(t *testing.T, c *ipctest.Cluster) {
			run(t, c.Node(1), "corosync-cfgtool", "-k", "2")
			require.NoError(t, c.Node(2).Wait(await.Context(t)))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := ipctest.Start(t, &ipctest.Config{Nodes: 2})
			n := c.Node(2)
			pid := n.PID()

			tc.end(t, c)
			assert.False(t, testenv.Alive(pid))
			assert.Zero(t, n.PID())
			assert.Equal(t, tc.orderly, strings.Contains(n.Log(), "exiting normally"))
			for _, err := range []error{n.Kill(), n.Stop(), n.Continue(), n.Terminate(await.Context(t)), c.WaitMembers(await.Context(t))} {
				assert.ErrorContains(t, err, "node 2: the daemon is not running")
			}
			requireMembers(t, c, 1)

			require.NoError(t, n.Restart())
			requireMembers(t, c, 1, 2)
			assert.True(t, testenv.Alive(n.PID()))
		})
	}
}

func TestNodeThatStartsDownAndRestartsUnnoticed(t *testing.T) {
	t.Parallel()
	c := ipctest.Start(t, &ipctest.Config{Nodes: 2, Down: []ipc.NodeID{2}})
	n := c.Node(2)
	assert.Zero(t, n.PID())
	assert.Empty(t, n.Log())
	require.NoError(t, n.Wait(await.Context(t)))
	requireMembers(t, c, 1)

	require.NoError(t, n.Restart())
	requireMembers(t, c, 1, 2)

	pid := n.PID()
	require.NoError(t, n.Restart())
	assert.False(t, testenv.Alive(pid))
	requireMembers(t, c, 1, 2)
}

func TestStoppedDaemonIsEvictedAndReturns(t *testing.T) {
	t.Parallel()
	c := ipctest.Start(t, &ipctest.Config{Nodes: 2})
	n := c.Node(2)
	pid := n.PID()

	require.NoError(t, n.Stop())
	assert.True(t, testenv.Stopped(pid))
	requireMembers(t, c, 1)

	ended, cancel := context.WithCancel(await.Context(t))
	cancel()
	assert.ErrorIs(t, n.Wait(ended), context.Canceled)
	err := c.WaitMembers(ended)
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorContains(t, err, "node 1 has [1] in ring")

	require.NoError(t, n.Continue())
	requireMembers(t, c, 1, 2)
	assert.Equal(t, pid, n.PID())
}

func TestPartitionAndHeal(t *testing.T) {
	t.Parallel()
	c := ipctest.Start(t, &ipctest.Config{Nodes: 4, Settings: map[string]string{"totem.token_coefficient": "100"}})

	require.NoError(t, c.Partition([]ipc.NodeID{1, 3}))
	requireMembers(t, c, 1, 3)
	requireMembers(t, c, 2, 4)

	require.NoError(t, c.Partition([]ipc.NodeID{1}, []ipc.NodeID{2, 3, 4}))
	requireMembers(t, c, 1)
	requireMembers(t, c, 2, 3, 4)

	require.NoError(t, c.Heal())
	requireMembers(t, c, 1, 2, 3, 4)
}

func TestCutTakesOneLinkBetweenTwoNodes(t *testing.T) {
	t.Parallel()
	c := ipctest.Start(t, &ipctest.Config{Nodes: 3, Links: 2})
	// links waits until node 1 reports these states, by link and then by node.
	links := func(want string) {
		t.Helper()
		require.EventuallyWithT(t, func(collect *assert.CollectT) {
			out, err := c.Node(1).Command(await.Context(t), "corosync-cfgtool", "-s", "-b").Output()
			require.NoError(collect, err)
			assert.Regexp(collect, want, string(out))
		}, await.Timeout, 5*await.Tick)
	}
	const allUp = `(?s)= n33.*= n33`
	links(allUp)

	require.NoError(t, c.Cut(3, 1, 1))
	links(`(?s)= n33.*= n31`)
	requireMembers(t, c, 1, 2, 3)
	require.NoError(t, c.Restore(1, 3, 1))
	links(allUp)

	require.NoError(t, c.Cut(1, 2, 1))
	links(`(?s)= n33.*= n13`)
	require.NoError(t, c.Heal())
	links(allUp)
}

func TestBadFaultsAreRefused(t *testing.T) {
	t.Parallel()
	c := ipctest.Start(t, &ipctest.Config{Nodes: 2, Down: []ipc.NodeID{1, 2}})
	assert.ErrorContains(t, c.Partition([]ipc.NodeID{3}), "no node 3")
	assert.ErrorContains(t, c.Partition([]ipc.NodeID{1}, []ipc.NodeID{1}), "node 1 is named twice")
	assert.ErrorContains(t, c.Cut(1, 3, 0), "no node 3")
	assert.ErrorContains(t, c.Cut(1, 1, 0), "no link to itself")
	assert.ErrorContains(t, c.Restore(1, 2, 1), "no link 1")
	assert.ErrorContains(t, c.WaitMembers(await.Context(t), 3), "no node 3")
}

func TestFaultsFromManyGoroutines(t *testing.T) {
	t.Parallel()
	c := ipctest.Start(t, &ipctest.Config{Nodes: 2})
	n := c.Node(2)
	var faults sync.WaitGroup
	for _, fault := range []func() error{
		n.Kill, n.Restart, n.Stop, n.Continue, c.Heal,
		func() error { return c.Partition([]ipc.NodeID{1}) },
		func() error { return c.Cut(1, 2, 0) },
	} {
		faults.Go(func() {
			for range 10 {
				if err := fault(); err != nil {
					assert.ErrorContains(t, err, "the daemon is not running")
				}
			}
		})
	}
	await.Return(t, faults.Wait)

	require.NoError(t, c.Heal())
	require.NoError(t, n.Restart())
	requireMembers(t, c, 1, 2)
}

func TestPacketsAreDroppedByDirectionAndLengthUntilHeal(t *testing.T) {
	t.Parallel()
	c := ipctest.Start(t, &ipctest.Config{Nodes: 2, Down: []ipc.NodeID{1, 2}})
	// The receiver has no socket, so it counts each datagram that arrives under NoPorts.
	received := func(n *ipctest.Node) string {
		out, err := n.Command(await.Context(t), "awk", `/^Udp: [0-9]/ { print $3 }`, "/proc/net/snmp").Output()
		require.NoError(t, err)
		return strings.TrimSpace(string(out))
	}
	send := func(from, to *ipctest.Node, bytes int) {
		require.NoError(t, from.Command(await.Context(t), "bash", "-c", fmt.Sprintf("printf %%%ds >/dev/udp/%s/9", bytes, to.Addrs()[0])).Run())
	}
	one, two := c.Node(1), c.Node(2)
	require.NoError(t, c.DropOutgoing(1))
	send(one, two, 10)
	send(two, one, 10)
	require.NoError(t, c.Heal())
	require.NoError(t, c.DropLongPackets(1))
	send(one, two, 1000)
	send(one, two, 800)
	require.NoError(t, c.Heal())
	await.Until(t, "the short ones have come", func() bool { return received(one) == "1" && received(two) == "1" })
	send(one, two, 1000)
	await.Until(t, "a long one comes again", func() bool { return received(two) == "2" })
}
