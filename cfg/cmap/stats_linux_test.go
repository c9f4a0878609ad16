package cmap_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg/cmap"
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
	// The tool has a connection of its own, and most values keep moving.
	withoutVolatile := func(keys []corotool.Key) []corotool.Key {
		keys = slices.DeleteFunc(keys, func(k corotool.Key) bool {
			return strings.HasPrefix(k.Name, "stats.ipcs.service") && !strings.HasPrefix(k.Name, ownConnections)
		})
		for i, k := range keys {
			if !strings.HasSuffix(k.Name, ".procname") && !strings.HasSuffix(k.Name, ".enabled") {
				keys[i].Value = ""
			}
		}
		return keys
	}
	assert.EventuallyWithT(t, func(collectT *assert.CollectT) {
		entries, err := collect(s.Entries(ctx, ""))
		require.NoError(collectT, err)
		assert.Greater(collectT, len(entries), 200)
		assert.Equal(collectT, withoutVolatile(corotool.Keys(t, f.node, "-m", "stats")), withoutVolatile(asCmapctl(entries)))
	}, await.Timeout, tick)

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
			ctx, ipcConfig := await.Context(t), testcluster.Start(t, config).Node(1).IPC()
			ipcConfig.NoReconnect = true
			var listing sync.WaitGroup
			for range 3 {
				listing.Go(func() {
					for range 40 {
						s, err := cmap.OpenStats(ctx, ipcConfig)
						if !assert.NoError(t, err) {
							return
						}
						_, err = collect(s.Keys(ctx, "stats.ipcs."))
						assert.NoError(t, errors.Join(err, s.Close()))
					}
				})
			}
			listing.Wait()
		})
	}
}

func TestStatisticsCanBeWatched(t *testing.T) {
	ctx, f := start(t, nil)
	counter, snapshot := f.watch(ctx, "stats.srp.orf_token_rx", cmap.Config{Stats: true, Exact: true})
	require.Len(t, snapshot, 1)
	e := f.next(ctx, counter, cmap.Modified)
	assert.Equal(t, snapshot[0].Value, e.Old)
	assert.NotEqual(t, e.Old, e.Value)

	clients, _ := f.watch(ctx, "stats.ipcs.service1.", cmap.Config{Stats: true})
	corotool.Run(t, f.node, "cfgtool", "-s")
	added := f.next(ctx, clients, cmap.Added)
	for e, err := range clients.Events(ctx) {
		require.NoError(t, err)
		if e.Kind == cmap.Deleted && e.Key == added.Key {
			break
		}
	}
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
