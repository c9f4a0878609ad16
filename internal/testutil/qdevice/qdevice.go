// Package qdevice starts a real cluster of two nodes with a real quorum device:
// corosync-qdevice on each node, and corosync-qnetd on a third machine. They talk
// without TLS, and only on the cluster's private network.
package qdevice

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

// qnetdNode is the machine that runs corosync-qnetd, and no corosync.
const qnetdNode ipc.NodeID = 3

// A Cluster has the members 1 and 2. Its Nodes also include the machine of
// corosync-qnetd, so name the members to WaitMembers.
type Cluster struct{ *ipctest.Cluster }

// Start returns a cluster once the device votes on both members. The settings are
// as in [ipctest.Config]. With the defaults of quorum.device.timeout and
// sync_timeout, 10 s and 30 s, a verdict takes as long as in production.
func Start(tb testing.TB, settings map[string]string) *Cluster {
	tb.Helper()
	c := &Cluster{testcluster.Start(tb, &ipctest.Config{Nodes: 3, Down: []ipc.NodeID{1, 2, qnetdNode}})}
	host := c.Node(qnetdNode).Addrs()[0].String()
	all := map[string]string{
		"nodelist.node.2":             "",
		"quorum.device.model":         "net",
		"quorum.device.votes":         "1",
		"quorum.device.net.algorithm": "ffsplit",
		"quorum.device.net.host":      host,
		"quorum.device.net.tls":       "off",
	}
	maps.Copy(all, settings)
	require.NoError(tb, c.Reconfigure(all))

	c.run(tb, qnetdNode, "corosync-qnetd", "-4", "-l", host, "-s", "off").Await(tb, "QNetd ready to provide service")
	require.NoError(tb, c.Node(1).Restart())
	require.NoError(tb, c.Node(2).Restart())
	require.NoError(tb, c.WaitMembers(await.Context(tb), 1, 2))
	c.run(tb, 1, "corosync-qdevice")
	c.run(tb, 2, "corosync-qdevice")
	ctx := await.Context(tb)
	await.Until(tb, "the quorum device votes", func() bool { return c.CheckVotes(ctx) == nil })
	return c
}

// Isolate cuts a member off from both its peer and corosync-qnetd, until Heal.
func (c *Cluster) Isolate(id ipc.NodeID) error { return c.Partition([]ipc.NodeID{id}) }

// CheckVotes returns an error unless the device casts its vote on both members.
func (c *Cluster) CheckVotes(ctx context.Context) error {
	for id := ipc.NodeID(1); id < qnetdNode; id++ {
		config := c.Node(id).IPC()
		config.NoReconnect = true
		client, err := votequorum.Open(ctx, config)
		if err != nil {
			return err
		}
		info, err := client.Info(ctx, id)
		if _ = client.Close(); err != nil {
			return err
		}
		if !info.Flags.Has(votequorum.DeviceVoting) {
			return fmt.Errorf("the quorum device does not vote on node %d", id)
		}
	}
	return nil
}

// run keeps a daemon running on a node until the test ends, since corosync-qdevice ends
// with its corosync. It returns the log, which a test that has failed shows.
func (c *Cluster) run(tb testing.TB, id ipc.NodeID, name string, args ...string) *await.Log {
	tb.Helper()
	// The node's /run is its own, and lacks the directories that the packages make.
	files := "lock_file=/run/" + name + ".lock,local_socket_file=/run/" + name + ".socket"
	require.NoError(tb, c.Node(id).Command(tb.Context(), name).Err, "the package %s must be installed", name)
	log := new(await.Log)
	var running sync.WaitGroup
	running.Go(func() {
		for ; tb.Context().Err() == nil; time.Sleep(200 * time.Millisecond) {
			cmd := testenv.Isolate(c.Node(id).Command(tb.Context(), name, append(args, "-f", "-d", "-S", files)...))
			cmd.Stderr = log
			fmt.Fprintln(log, "it has ended:", cmd.Run())
		}
	})
	tb.Cleanup(func() {
		await.Return(tb, running.Wait)
		if tb.Failed() {
			tb.Logf("the log of %s on node %d:\n%s", name, id, log)
		}
	})
	return log
}
