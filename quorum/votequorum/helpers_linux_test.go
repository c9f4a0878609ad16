package votequorum_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	vq "github.com/go-corosync/corosync/quorum/votequorum"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, n *ipctest.Node) *vq.Client {
	t.Helper()
	return testutil.Closing(vq.Open(await.Context(t), n.IPC()))(t)
}

// openObserved also returns a context that ends once a request's reply is long in coming.
func openObserved(t *testing.T, n *ipctest.Node) (*vq.Client, context.Context) {
	t.Helper()
	cfg := n.IPC()
	unanswered := testcluster.LogOf(cfg).UntilNext(t, "waiting for the daemon's reply")
	c := testutil.Closing(vq.Open(await.Context(t), cfg))(t)
	return c, unanswered
}

func watch(t *testing.T, cfg ipc.Config) *vq.Watcher {
	t.Helper()
	return testutil.Closing(vq.Watch(await.Context(t), &vq.Config{IPC: cfg}))(t)
}

// next returns the stream's next event of a kind.
func next(t *testing.T, w *vq.Watcher, kind vq.Kind) vq.Event {
	t.Helper()
	return await.First(t, w.Next, func(e vq.Event) bool { return e.Kind == kind })
}

// awaitInfo waits until the information on a node meets a condition.
func awaitInfo(t *testing.T, c *vq.Client, node ipc.NodeID, ok func(vq.Info) bool) {
	t.Helper()
	ctx := await.Context(t)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		info, err := c.Info(ctx, node)
		require.NoError(t, err)
		require.True(t, ok(info), "%+v", info)
	}, await.Timeout, await.Tick)
}

// awaitDevice waits until the local node has exactly these of the device's flags.
func awaitDevice(t *testing.T, c *vq.Client, flags vq.Flags) {
	t.Helper()
	const all = vq.DeviceRegistered | vq.DeviceAlive | vq.DeviceVoting | vq.DeviceMasterWins
	awaitInfo(t, c, 0, func(i vq.Info) bool { return i.Flags&all == flags })
}

// awaitConnections waits until the daemon has this many clients of votequorum.
func awaitConnections(t *testing.T, n *ipctest.Node, want int) {
	t.Helper()
	await.Until(t, fmt.Sprintf("votequorum has %d clients", want), func() bool {
		return strings.Count(corotool.Run(t, n, "cmapctl", "-m", "stats", "stats.ipcs.service5."), ".procname") == want
	})
}

func requireRefusal(t *testing.T, err error, code ipc.Code, text string) {
	t.Helper()
	require.ErrorAs(t, err, new(*ipc.OpError))
	require.ErrorIs(t, err, code)
	require.ErrorContains(t, err, text)
}
