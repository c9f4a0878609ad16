package liveness

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func dial(t *testing.T, node *ipctest.Node) (*conn.Conn, conn.Options) {
	opts := conn.Options{SocketDir: node.IPC().SocketDir}
	c, err := conn.Dial(await.Context(t), "cmap", opts)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c, opts
}

// watch returns a watcher that tells c of stalls.
func watch(t *testing.T, c *conn.Conn, opts conn.Options, timeout time.Duration) *Watcher {
	w := Watch(c, opts, timeout, c.SetStalled)
	t.Cleanup(w.Close)
	return w
}

func TestAStoppedDaemonStallsUntilItIsContinued(t *testing.T) {
	for name, settings := range map[string]map[string]string{"votequorum": nil, "handshakes": {"quorum": ""}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := testcluster.Start(t, &ipctest.Config{Settings: settings}).Node(1)
			early, opts := dial(t, node)
			late, _ := dial(t, node)
			watch(t, early, opts, 500*time.Millisecond)
			require.NoError(t, node.Stop())
			await.Until(t, "the daemon is blamed", func() bool { return early.Obstacle(0) == errs.ErrStalled }) //nolint:errorlint // and no other cause

			watch(t, late, opts, 500*time.Millisecond)
			assert.True(t, late.Stalled(), "a new watcher must learn of a stall at once")
			require.NoError(t, node.Continue())
			await.Until(t, "both have resumed", func() bool { return !early.Stalled() && !late.Stalled() })
		})
	}
}

func TestOneProbeServesADaemonAndEndsWithItsLastWatcher(t *testing.T) {
	cluster := ipctest.Start(t, &ipctest.Config{Simulated: true, Nodes: 2})
	c, opts := dial(t, cluster.Node(1))
	elsewhere, otherOpts := dial(t, cluster.Node(2))
	first, second := watch(t, c, opts, time.Minute), watch(t, c, opts, time.Minute)
	assert.Same(t, first.m, second.m)
	assert.NotSame(t, first.m, watch(t, c, opts, time.Hour).m)
	assert.NotSame(t, first.m, watch(t, elsewhere, otherOpts, time.Minute).m)

	await.Until(t, "the probe has connected", first.QueueHasRoom)
	first.Close()
	assert.True(t, second.QueueHasRoom())
	second.Close()
	assert.Nil(t, second.m.probe.votes.Load())
	assert.NotContains(t, shared.monitors, second.key)
}

func TestADeadDaemonIsNotSilent(t *testing.T) {
	node := ipctest.Start(t, &ipctest.Config{Simulated: true}).Node(1)
	p := probe{opts: conn.Options{SocketDir: node.IPC().SocketDir}}
	defer p.disconnect()
	require.True(t, p.ask(await.Context(t), time.Minute))
	require.NoError(t, node.Stop())
	assert.False(t, p.ask(await.Within(t, 200*time.Millisecond), 100*time.Millisecond))
	require.NoError(t, node.Kill())
	assert.True(t, p.ask(await.Context(t), time.Minute))
}
