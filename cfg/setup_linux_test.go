package cfg_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func start(t *testing.T, config *ipctest.Config) (context.Context, *ipctest.Cluster) {
	t.Parallel()
	cluster := testcluster.Start(t, config)
	return await.Context(t), cluster
}

func open(t *testing.T, ctx context.Context, config *ipc.Config) *cfg.Client {
	t.Helper()
	return testutil.Closing(cfg.Open(ctx, config))(t)
}

// watch returns a watcher whose Connected has been taken.
func watch(t *testing.T, ctx context.Context, node *ipctest.Node) *cfg.Watcher {
	t.Helper()
	w := testutil.Closing(cfg.Watch(ctx, &cfg.Config{IPC: testcluster.Unprobed(node)}))(t)
	next(t, w, cfg.Connected)
	return w
}

func next(t *testing.T, w *cfg.Watcher, want cfg.Kind) cfg.Event {
	t.Helper()
	e := await.Next(t, w.Next)
	require.Equal(t, want.String(), e.Kind.String(), "%+v", e)
	return e
}
