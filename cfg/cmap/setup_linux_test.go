package cmap_test

import (
	"context"
	"iter"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A fixture is a cluster, and a client of its first node.
type fixture struct {
	t       *testing.T
	cluster *ipctest.Cluster
	node    *ipctest.Node
	c       *cmap.Client
}

func start(t *testing.T, config *ipctest.Config) (context.Context, fixture) {
	t.Parallel()
	f := fixture{t: t, cluster: testcluster.Start(t, config)}
	ctx := await.Context(t)
	f.node = f.cluster.Nodes()[0]
	f.c = f.open(ctx, f.node.IPC())
	return ctx, f
}

func (f fixture) open(ctx context.Context, config *ipc.Config) *cmap.Client {
	f.t.Helper()
	return testutil.Closing(cmap.Open(ctx, config))(f.t)
}

func (f fixture) stats(ctx context.Context) *cmap.StatsClient {
	f.t.Helper()
	return testutil.Closing(cmap.OpenStats(ctx, f.node.IPC()))(f.t)
}

// watch returns a watcher and its first snapshot. Stall detection is off unless
// config asks for it, because a busy machine could add stall events.
func (f fixture) watch(ctx context.Context, prefix string, config cmap.Config) (*cmap.Watcher, []cmap.Entry) {
	f.t.Helper()
	config.IPC.SocketDir = f.node.IPC().SocketDir
	if config.IPC.StallTimeout == 0 {
		config.IPC.StallTimeout = -1
	}
	w := testutil.Closing(cmap.Watch(ctx, prefix, &config))(f.t)
	return w, f.next(w, cmap.Connected).Snapshot
}

func (f fixture) next(w *cmap.Watcher, want cmap.Kind) cmap.Event {
	f.t.Helper()
	e := await.Next(f.t, w.Next)
	require.Equal(f.t, want.String(), e.Kind.String(), "%+v", e)
	return e
}

func collect[E any](seq iter.Seq2[E, error]) (all []E, _ error) {
	for e, err := range seq {
		if err != nil {
			return all, err
		}
		all = append(all, e)
	}
	return all, nil
}
