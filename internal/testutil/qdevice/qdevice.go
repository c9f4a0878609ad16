// Package qdevice starts a real cluster of two nodes with a real quorum device:
// corosync-qdevice on each node, and corosync-qnetd on a third machine. They talk
// without TLS, and only on the cluster's private network.
package qdevice

import (
	"bytes"
	"io"
	"maps"
	"testing"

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
	c.StartDevice(tb, 1)
	c.StartDevice(tb, 2)
	c.WaitVote(tb, 1)
	c.WaitVote(tb, 2)
	return c
}

// Isolate cuts a member off from both its peer and corosync-qnetd, until Heal.
func (c *Cluster) Isolate(id ipc.NodeID) error { return c.Partition([]ipc.NodeID{id}) }

// StartDevice starts corosync-qdevice on a member whose corosync is serving clients.
// It ends with that corosync, so call StartDevice again after a restart.
func (c *Cluster) StartDevice(tb testing.TB, id ipc.NodeID) {
	tb.Helper()
	c.run(tb, id, "corosync-qdevice")
}

// WaitVote waits until the device casts its vote on a member.
func (c *Cluster) WaitVote(tb testing.TB, id ipc.NodeID) {
	tb.Helper()
	ctx := await.Context(tb)
	client, err := votequorum.Open(ctx, c.Node(id).IPC())
	require.NoError(tb, err)
	defer client.Close()
	await.Until(tb, "the quorum device votes", func() bool {
		info, err := client.Info(ctx, id)
		require.NoError(tb, err)
		return info.Flags&votequorum.DeviceVoting != 0
	})
}

// run runs a daemon on a node until the test ends, and returns its log. A test that
// has failed shows the log.
func (c *Cluster) run(tb testing.TB, id ipc.NodeID, name string, args ...string) *await.Log {
	tb.Helper()
	// The node's /run is its own, and lacks the directories that the packages make.
	files := "lock_file=/run/" + name + ".lock,local_socket_file=/run/" + name + ".socket"
	cmd := testenv.Isolate(c.Node(id).Command(tb.Context(), name, append(args, "-f", "-d", "-S", files)...))
	log := new(await.Log)
	var text bytes.Buffer
	cmd.Stderr = io.MultiWriter(log, &text)
	require.NoError(tb, cmd.Start(), "the package %s must be installed", name)
	tb.Cleanup(func() {
		_ = await.Result(tb, cmd.Wait) // the end of the test has killed it
		if tb.Failed() {
			tb.Logf("the log of %s on node %d:\n%s", name, id, &text)
		}
	})
	return log
}
