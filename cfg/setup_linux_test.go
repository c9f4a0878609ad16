package cfg_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const tick = 20 * time.Millisecond

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func start(t *testing.T, config *ipctest.Config) (context.Context, *ipctest.Cluster) {
	t.Parallel()
	cluster := testcluster.Start(t, config)
	return await.Context(t), cluster
}

func open(t *testing.T, ctx context.Context, config *ipc.Config) *cfg.Client {
	t.Helper()
	c, err := cfg.Open(ctx, config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

// watch returns a watcher whose Connected has been taken.
func watch(t *testing.T, ctx context.Context, node *ipctest.Node) *cfg.Watcher {
	t.Helper()
	config := &cfg.Config{IPC: *node.IPC()}
	config.IPC.StallTimeout = -1 // a busy machine must not add events
	w, err := cfg.Watch(ctx, config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, w.Close()) })
	next(t, ctx, w, cfg.Connected)
	return w
}

func next(t *testing.T, ctx context.Context, w *cfg.Watcher, want cfg.Kind) cfg.Event {
	t.Helper()
	e, err := w.Next(ctx)
	require.NoError(t, err)
	require.Equal(t, want.String(), e.Kind.String(), "%+v", e)
	return e
}
