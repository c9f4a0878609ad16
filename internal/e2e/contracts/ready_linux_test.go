package contracts

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

type watcher[E any] interface {
	io.Closer
	Ready() <-chan struct{}
	TryNext(*E) (bool, error)
}

// selectLoop follows a watcher through a restart and its Close, with one TryNext for each
// receive from Ready. The function begins returns the epoch that an event begins, or 0.
func selectLoop[E any, W watcher[E]](t *testing.T, watch func(context.Context, ipc.Config) (W, error), begins func(E) ipc.Epoch) {
	t.Parallel()
	node := testcluster.Start(t, nil).Node(1)
	w := testutil.Closing(watch(await.Context(t), testcluster.Unprobed(node)))(t)
	assert.ErrorIs(t, testutil.ErrorOf(w.TryNext(nil)), ipc.ErrInvalid)

	var e E
	ready := w.Ready()
	until := func(done func(ok bool, err error) bool) {
		for await.Recv(t, ready); !done(w.TryNext(&e)); {
			await.Recv(t, ready)
		}
	}
	for epoch := range ipc.Epoch(2) {
		if epoch > 0 {
			require.NoError(t, node.Restart())
		}
		until(func(ok bool, err error) bool {
			require.NoError(t, err)
			return ok && begins(e) == epoch+1
		})
	}
	last := e
	until(func(ok bool, err error) bool {
		require.NoError(t, err)
		if ok {
			last = e
		}
		return !ok
	})
	assert.Equal(t, last, e, "without an event, TryNext leaves its argument alone")

	require.NoError(t, w.Close())
	until(func(_ bool, err error) bool { return err != nil })
	assert.NotEqual(t, last, e, "the end of the epoch comes before the error")
	await.Recv(t, ready)
	assert.ErrorIs(t, testutil.ErrorOf(w.TryNext(&e)), ipc.ErrClosed)
}

func epochIf(begins bool, epoch ipc.Epoch) ipc.Epoch {
	if begins {
		return epoch
	}
	return 0
}

func TestEveryWatcherServesASelectLoop(t *testing.T) {
	t.Parallel()
	t.Run("quorum", func(t *testing.T) {
		selectLoop(t, func(ctx context.Context, c ipc.Config) (*quorum.Watcher, error) {
			return quorum.Watch(ctx, &quorum.Config{IPC: c})
		}, func(s quorum.State) ipc.Epoch { return epochIf(s.Status == quorum.Quorate, s.Epoch) })
	})
	t.Run("votequorum", func(t *testing.T) {
		selectLoop(t, func(ctx context.Context, c ipc.Config) (*votequorum.Watcher, error) {
			return votequorum.Watch(ctx, &votequorum.Config{IPC: c})
		}, func(e votequorum.Event) ipc.Epoch { return epochIf(e.Kind == votequorum.Connected, e.Epoch) })
	})
	t.Run("cfg", func(t *testing.T) {
		selectLoop(t, func(ctx context.Context, c ipc.Config) (*cfg.Watcher, error) {
			return cfg.Watch(ctx, &cfg.Config{IPC: c})
		}, func(e cfg.Event) ipc.Epoch { return epochIf(e.Kind == cfg.Connected, e.Epoch) })
	})
	t.Run("cmap", func(t *testing.T) {
		selectLoop(t, func(ctx context.Context, c ipc.Config) (*cmap.Watcher, error) {
			return cmap.Watch(ctx, "totem.", &cmap.Config{IPC: c})
		}, func(e cmap.Event) ipc.Epoch { return epochIf(e.Kind == cmap.Connected, e.Epoch) })
	})
}
