package cmap_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

var ownConnections = fmt.Sprintf("stats.ipcs.service0.%d.", os.Getpid())

func TestStatisticsAgreeWithCmapctl(t *testing.T) {
	ctx, f := start(t, &ipctest.Config{Nodes: 3, Links: 2})
	s := f.stats(ctx)
	// Most values keep moving.
	withoutVolatile := func(keys []corotool.Key) []corotool.Key {
		for i, k := range keys {
			if !strings.HasSuffix(k.Name, ".procname") && !strings.HasSuffix(k.Name, ".enabled") {
				keys[i].Value = ""
			}
		}
		return keys
	}
	assert.EventuallyWithT(t, func(collectT *assert.CollectT) {
		all := slices.DeleteFunc(corotool.Keys(t, f.node, "-m", "stats"), func(k corotool.Key) bool {
			return strings.HasPrefix(k.Name, "stats.ipcs.service")
		})
		assert.Greater(collectT, len(all), 200)
		own := corotool.Keys(t, f.node, "-m", "stats", ownConnections)
		assert.NotEmpty(collectT, own)
		for prefix, want := range map[string][]corotool.Key{"": all, "stats": all, "stats.": all, ownConnections: own} {
			entries, err := collect(s.Entries(ctx, prefix))
			require.NoError(collectT, err)
			assert.Equal(collectT, withoutVolatile(want), withoutVolatile(asCmapctl(entries)), prefix)
		}
	}, await.Timeout, await.Tick)

	closed := func() uint64 {
		n, err := cmap.Get[uint64](ctx, s, "stats.ipcs.global.closed")
		require.NoError(t, err)
		return n
	}
	for range 3 {
		corotool.Run(t, f.node, "cmapctl", "-g", "totem.token")
	}
	before := closed()
	require.NoError(t, s.Clear(ctx, cmap.CountersIPC))
	assert.Less(t, closed(), before)
	for _, part := range []cmap.Counters{cmap.CountersKnet, cmap.CountersTotem, cmap.CountersAll} {
		assert.NoError(t, s.Clear(ctx, part))
	}
	assert.ErrorIs(t, s.Clear(ctx, "other"), errors.ErrUnsupported)

	require.NoError(t, f.node.Restart())
	_, err := s.Get(ctx, "stats.srp.orf_token_rx")
	assert.NoError(t, err, "the new connection is on the same map")
	_, err = s.Get(ctx, "totem.token")
	assert.ErrorIs(t, err, ipc.CodeNotExist)
}

// Without turns, this crashes every release of corosync 3 now and then.
func TestHandlesCanListConnectionsWhileOthersClose(t *testing.T) {
	for name, config := range map[string]*ipctest.Config{"real": nil, "3.1.2": {Simulated: true, Version: ipctest.Corosync312}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ipcConfig := testcluster.Start(t, config).Node(1).IPC()
			ipcConfig.NoReconnect = true
			var listing sync.WaitGroup
			for range 3 {
				listing.Go(func() {
					for range 40 {
						ctx := await.Context(t) // The deadline is for a hang. All rounds together take long on the socket transport.
						s, err := cmap.OpenStats(ctx, ipcConfig)
						if !assert.NoError(t, err) {
							return
						}
						_, err = collect(s.Keys(ctx, "stats.ipcs.service"))
						assert.NoError(t, errors.Join(err, s.Close()))
					}
				})
			}
			listing.Wait()
		})
	}
}

// Before each request of a listing, another program's connection closes twice under the
// same name. That would crash the daemon if the iterator stood on one of its keys.
func TestAllStatisticsAreSafeToListWhileOthersConnect(t *testing.T) {
	for name, list := range map[string]func(context.Context, fixture, string) []cmap.Entry{
		"Entries": func(ctx context.Context, f fixture, prefix string) []cmap.Entry {
			s, err := cmap.OpenStats(ctx, f.once())
			require.NoError(f.t, err)
			defer s.Close()
			entries, err := collect(s.Entries(ctx, prefix))
			require.NoError(f.t, err)
			return entries
		},
		"Watch": func(ctx context.Context, f fixture, prefix string) []cmap.Entry {
			// A watch lists under a derived context, which does not call the hook. So this does, meanwhile.
			var listed atomic.Bool
			var connecting sync.WaitGroup
			connecting.Go(func() {
				for ctx.Err() == nil && !listed.Load() {
					continue
				}
			})
			defer connecting.Wait()
			defer listed.Store(true)
			_, snapshot := f.watch(ctx, prefix, cmap.Config{IPC: *f.once(), Stats: true})
			return snapshot
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, f := start(t, nil)
			var mu sync.Mutex
			var other *conn.Conn
			reconnect := func() {
				mu.Lock()
				defer mu.Unlock()
				for range 2 {
					if other != nil {
						other.Close()
					}
					// An urgent handshake waits for no listing, like that of another process.
					other, _ = conn.Dial(ctx, "cfg", conn.Options{SocketDir: f.node.IPC().SocketDir, Small: true, Urgent: true})
				}
			}
			defer func() {
				if assert.NotNil(t, other, "the daemon has crashed") {
					other.Close()
				}
			}()
			entries := list(hookedContext{ctx, reconnect}, f, "stats.ipcs.")
			require.Len(t, entries, 2)
			assert.Equal(t, "stats.ipcs.global.active", entries[0].Key)
		})
	}
}

func TestStatisticsCanBeWatched(t *testing.T) {
	ctx, f := start(t, nil)
	counter, snapshot := f.watch(ctx, "stats.srp.orf_token_rx", cmap.Config{Exact: true})
	require.Len(t, snapshot, 1)
	e := f.next(counter, cmap.Modified)
	assert.Equal(t, snapshot[0].Value, e.Old)
	assert.NotEqual(t, e.Old, e.Value)

	clients, _ := f.watch(ctx, "stats.ipcs.service1.", cmap.Config{Stats: true})
	corotool.Run(t, f.node, "cfgtool", "-s")
	added := f.next(clients, cmap.Added)
	for e, err := range clients.Events(ctx) {
		require.NoError(t, err)
		if e.Kind == cmap.Deleted && e.Key == added.Key {
			break
		}
	}
}

func TestAWatchOfAllStatisticsHasNoKeysOfConnections(t *testing.T) {
	ctx, f := start(t, nil)
	for prefix, config := range map[string]cmap.Config{"stats.": {}, "stats": {}, "": {Stats: true}} {
		w, snapshot := f.watch(ctx, prefix, config)
		assert.Greater(t, len(snapshot), 50)
		f.open(ctx, f.node.IPC())
		_, err := f.c.Get(ctx, "totem.token") // By now the daemon has told of the new connection.
		require.NoError(t, err)
		require.NoError(t, w.Close())
		events, err := collect(w.Events(ctx))
		require.NoError(t, err)
		assert.NotContains(t, fmt.Sprint(snapshot, events), "stats.ipcs.service")
	}
}

func TestANameOfTheOtherMapGetsAnErrorWithTheCure(t *testing.T) {
	ctx, f := start(t, nil)
	s := f.stats(ctx)
	for cure, failures := range map[string][]error{
		"OpenStats": {
			testutil.ErrorOf(collect(f.c.Keys(ctx, "stats."))), testutil.ErrorOf(collect(f.c.Entries(ctx, "stats"))),
			testutil.ErrorOf(f.c.Get(ctx, "stats.srp.mcast_tx")), f.c.Delete(ctx, "stats.srp.mcast_tx"), f.c.Adjust(ctx, "stats.srp.mcast_tx", 1),
			cmap.Set(ctx, f.c, "stats.own", "v"), cmap.Set(ctx, f.c, "stats", "v"),
		},
		"StatsClient.Clear": {cmap.Set(ctx, f.c, "stats.clear.all", uint32(1)), f.c.Adjust(ctx, "stats.clear.all", 1)},
		"use Open, or Watch without Config.Stats": {
			testutil.ErrorOf(collect(s.Keys(ctx, "totem."))), testutil.ErrorOf(collect(s.Entries(ctx, "srp."))), testutil.ErrorOf(s.Get(ctx, "totem.token")),
			testutil.ErrorOf(cmap.Watch(ctx, "totem.", &cmap.Config{IPC: *f.node.IPC(), Stats: true})),
		},
	} {
		for _, err := range failures {
			assert.ErrorContains(t, err, cure)
			assert.ErrorIs(t, err, ipc.CodeNotExist)
			assert.ErrorIs(t, err, ipc.ErrInvalid)
		}
	}

	assert.NoError(t, testutil.ErrorOf(collect(f.c.Keys(ctx, "statsd."))))
	assert.NoError(t, testutil.ErrorOf(collect(s.Keys(ctx, "stats.none."))))
	assert.ErrorContains(t, testutil.ErrorOf(collect(f.c.Keys(ctx, "stats."))), "OpenStats", "a refused key was stored")

	corotool.Run(t, f.node, "cmapctl", "-s", "stats.own", "u32", "1")
	assert.ErrorIs(t, f.c.Adjust(ctx, "stats.own", 1), ipc.ErrInvalid)
	own, err := collect(f.c.Keys(ctx, "stats."))
	require.NoError(t, err)
	assert.Equal(t, []string{"stats.own"}, own)
	assert.NoError(t, f.c.Delete(ctx, "stats.own"))
}

func TestAProcessNameCannotBeWatched(t *testing.T) {
	ctx, f := start(t, nil)
	keys, err := collect(f.stats(ctx).Keys(ctx, ownConnections))
	require.NoError(t, err)
	i := slices.IndexFunc(keys, func(key string) bool { return strings.HasSuffix(key, ".procname") })
	require.GreaterOrEqual(t, i, 0)
	for _, exact := range []bool{true, false} {
		config := &cmap.Config{IPC: *f.node.IPC(), Stats: true, Exact: exact}
		_, err := cmap.Watch(ctx, keys[i], config)
		assert.ErrorIs(t, err, ipc.ErrNotSent)
		assert.ErrorContains(t, err, "would corrupt")
		_, err = cmap.Watch(ctx, keys[i]+"\x00", config)
		assert.ErrorIs(t, err, cmap.ErrBadKey)
	}
}

func TestVersion24IsNotAskedForStatistics(t *testing.T) {
	ctx, f := start(t, nil)
	corotool.Pretend24(t, f.node)
	_, errOpen := cmap.OpenStats(ctx, f.node.IPC())
	_, errWatch := cmap.Watch(ctx, "stats.", &cmap.Config{IPC: *f.node.IPC(), Stats: true})
	for _, err := range []error{errOpen, errWatch} {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "needs corosync 3.0")
	}
}
