package cmap_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// once returns a configuration with which a crash of the daemon fails each call.
func (f fixture) once() *ipc.Config {
	config := f.node.IPC()
	config.NoReconnect, config.StallTimeout = true, -1
	return config
}

// A hookedContext calls hook whenever it is asked whether it has ended, as it is before
// each request.
type hookedContext struct {
	context.Context
	hook func()
}

func (c hookedContext) Err() error {
	c.hook()
	return c.Context.Err()
}

// repeat runs step in the background, until it fails or the test ends.
func repeat(t *testing.T, step func() error) {
	var running sync.WaitGroup
	running.Go(func() {
		for t.Context().Err() == nil {
			if err := step(); t.Context().Err() == nil && !assert.NoError(t, err) {
				return
			}
		}
	})
	t.Cleanup(func() { await.Return(t, running.Wait) })
}

// listings has each way in which a handle comes to have an iterator on the keys under "app.".
var listings = map[string]func(context.Context, fixture) func() error{
	"Keys": func(ctx context.Context, f fixture) func() error {
		c := f.open(ctx, f.once())
		return func() error {
			_, err := collect(c.Keys(ctx, "app."))
			return err
		}
	},
	"Watch": func(ctx context.Context, f fixture) func() error {
		return func() error {
			w, err := cmap.Watch(ctx, "app.", &cmap.Config{IPC: *f.once()})
			if err != nil {
				return err
			}
			return w.Close()
		}
	},
	"cancelled Keys": func(ctx context.Context, f fixture) func() error {
		c := f.open(ctx, f.once())
		return cutShort(ctx, func(ctx context.Context) { _, _ = collect(c.Keys(ctx, "app.")) })
	},
	"cancelled Watch": func(ctx context.Context, f fixture) func() error {
		// A watch lists under a derived context, which calls no hook. So the limit closes in on the end of that listing.
		limit := time.Millisecond
		return func() error {
			short, cancel := context.WithTimeout(ctx, limit)
			defer cancel()
			if w, err := cmap.Watch(short, "app.", &cmap.Config{IPC: *f.once()}); err == nil {
				limit -= limit / 4
				return w.Close()
			}
			limit += limit / 16
			return nil
		}
	},
	"closed client": func(ctx context.Context, f fixture) func() error {
		return cutShort(ctx, func(short context.Context) {
			if c, err := cmap.Open(ctx, f.once()); err == nil {
				context.AfterFunc(short, func() { _ = c.Close() })
				_, _ = collect(c.Keys(hookedContext{ctx, func() { _ = short.Err() }}, "app."))
				_ = c.Close()
			}
		})
	},
}

// cutShort returns a step that cancels the call at another of its requests each time.
func cutShort(ctx context.Context, call func(context.Context)) func() error {
	round := 0
	return func() error {
		round++
		short, cancel := context.WithCancel(ctx)
		defer cancel()
		var asked atomic.Int64
		at := int64(round % 16)
		call(hookedContext{short, func() {
			if asked.Add(1) == at {
				cancel()
			}
		}})
		return nil
	}
}

// Under an iterator, the second deletion of a key crashes the daemon, and a key that is
// added beside a longer one vanishes.
func TestWritesTakeTurnsWithListings(t *testing.T) {
	for name, listing := range listings {
		for _, keys := range [][]string{{"app.busy"}, {"app.node10", "app.node1"}} {
			t.Run(name+"/"+keys[0], func(t *testing.T) {
				ctx, f := start(t, nil)
				c := f.open(ctx, f.once())
				require.NoError(t, cmap.Set(ctx, c, "app.a", "v"))
				require.NoError(t, cmap.Set(ctx, c, "app.z", "v"))
				repeat(t, listing(ctx, f))
				for range 300 {
					for _, key := range keys {
						require.NoError(t, cmap.Set(ctx, c, key, "v"))
					}
					for _, key := range keys {
						require.NoError(t, c.Delete(ctx, key))
					}
					require.ErrorIs(t, testutil.ErrorOf(c.Get(ctx, keys[0])), ipc.CodeNotExist, "the key has outlived its deletion")
				}
				left, err := collect(c.Keys(ctx, "app."))
				require.NoError(t, err)
				assert.Equal(t, []string{"app.a", "app.z"}, left)
			})
		}
	}
}

// The daemon enters the name of a watch, and each key of a reloaded file, into the same
// tree. The key beside it is then listed twice, and outlives its deletion.
func TestWatchesAndReloadsTakeTurnsWithListings(t *testing.T) {
	for name, enter := range map[string]func(ctx context.Context, f fixture, key string){
		"Watch": func(ctx context.Context, f fixture, key string) {
			f.watch(ctx, key, cmap.Config{Exact: true})
		},
		"Reload": func(ctx context.Context, f fixture, key string) {
			require.NoError(f.t, f.cluster.Reconfigure(map[string]string{key: "v"}))
			c, err := cfg.Open(ctx, f.once())
			require.NoError(f.t, err)
			defer c.Close()
			require.NoError(f.t, c.Reload(ctx))
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, f := start(t, nil)
			lister := f.open(ctx, f.once())
			repeat(t, func() error {
				_, err := collect(lister.Keys(ctx, "app."))
				return err
			})
			for i := range 25 {
				key := fmt.Sprintf("app.%c_node1", 'a'+i)
				require.NoError(t, cmap.Set(ctx, f.c, key+"0", "v"))
				enter(ctx, f, key)
				require.NoError(t, f.c.Delete(ctx, key+"0"))
				_, err := f.c.Get(ctx, key+"0")
				require.ErrorIs(t, err, ipc.CodeNotExist)
			}
		})
	}
}

// startPendingReload returns once a reload that adds "app.new" has been sent. The daemon
// cannot carry it out while node 2 is stopped.
func startPendingReload(t *testing.T) (_ context.Context, _ fixture, _ *cfg.Client, cancel func(), result func() error) {
	ctx, f := start(t, &ipctest.Config{Nodes: 2, Settings: map[string]string{"totem.token": "20000"}})
	config := f.node.IPC()
	log := testcluster.LogOf(config)
	c := testutil.Closing(cfg.Open(ctx, config))(t)
	require.NoError(t, f.cluster.Reconfigure(map[string]string{"app.new": "v"}))
	require.NoError(t, f.cluster.Node(2).Stop())
	short, cancel := context.WithCancel(ctx)
	result = await.Background(func() error { return c.Reload(short) })
	log.Await(t, "waiting for the daemon's reply")
	return ctx, f, c, cancel, result
}

func TestOnlyListingsWaitForAReloadAndUntilItIsAnswered(t *testing.T) {
	for name, want := range map[string]error{"patient": nil, "cancelled": context.Canceled, "closed": ipc.ErrClosed} {
		t.Run(name, func(t *testing.T) {
			ctx, f, admin, cancel, reloaded := startPendingReload(t)
			switch name {
			case "cancelled":
				cancel()
			case "closed":
				require.NoError(t, admin.Close())
			}
			if want != nil {
				err := reloaded()
				require.ErrorIs(t, err, want)
				require.ErrorIs(t, err, ipc.ErrUnconfirmed)
			}

			clientConfig, watchConfig := f.once(), f.once()
			clientLog, watchLog := testcluster.LogOf(clientConfig), testcluster.LogOf(watchConfig)
			watchConfig.GiveUpAfter = 900 * time.Millisecond // A wait is first logged after a second.
			c := f.open(ctx, clientConfig)
			listed := await.Go(func() ([]string, error) { return collect(c.Keys(ctx, "app.")) })
			watched := await.Go(func() (*cmap.Watcher, error) { return cmap.Watch(ctx, "app.", &cmap.Config{IPC: *watchConfig}) })
			clientLog.Await(t, "reloading keys")
			watchLog.Await(t, "reloading keys")

			require.NoError(t, cmap.Set(ctx, c, "app.own", "v"))
			require.NoError(t, c.Delete(ctx, "app.own"))
			_, snapshot := f.watch(ctx, "app.new", cmap.Config{Exact: true})
			require.Empty(t, snapshot, "these calls have waited for the reload")

			require.NoError(t, f.cluster.Node(2).Continue())
			keys, err := listed()
			require.NoError(t, err)
			assert.Equal(t, []string{"app.new"}, keys)
			w, err := watched()
			require.NoError(t, err)
			defer w.Close()
			assert.Len(t, f.next(w, cmap.Connected).Snapshot, 1)
			if want == nil {
				assert.NoError(t, reloaded())
			}
		})
	}
}

func TestAReloadAndItsTurnEndWithTheDaemon(t *testing.T) {
	for name, want := range map[string]error{"patient": ipc.ErrDisconnected, "cancelled": context.Canceled} {
		t.Run(name, func(t *testing.T) {
			ctx, f, _, cancel, reloaded := startPendingReload(t)
			if name == "cancelled" {
				cancel()
			} else {
				require.NoError(t, f.node.Kill())
			}
			err := reloaded()
			assert.ErrorIs(t, err, want)
			assert.ErrorIs(t, err, ipc.ErrUnconfirmed)
			require.NoError(t, f.cluster.Node(2).Kill())
			require.NoError(t, f.node.Restart())
			assert.NoError(t, testutil.ErrorOf(f.c.Nodes(ctx)))
		})
	}
}
