package cmap_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func asCmapctl(entries []cmap.Entry) []corotool.Key {
	keys := make([]corotool.Key, len(entries))
	for i, e := range entries {
		keys[i] = corotool.Key{Name: e.Key, Type: e.Value.Type().String(), Value: e.Value.String()}
		if x, err := cmap.As[float64](e.Value); err == nil {
			keys[i].Value = fmt.Sprintf("%f", x)
		}
	}
	return keys
}

func (f fixture) fill(ctx context.Context, n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprintf("test.%03d", i))
		require.NoError(f.t, cmap.Set(ctx, f.c, keys[i], uint32(0)))
	}
	return keys
}

func TestTheWholeMapAgreesWithCmapctl(t *testing.T) {
	ctx, f := start(t, &ipctest.Config{Nodes: 3, Links: 2})
	for _, node := range f.cluster.Nodes() {
		c := f.open(ctx, node.IPC())
		// The counters of messages can move just after the start.
		assert.EventuallyWithT(t, func(collectT *assert.CollectT) {
			entries, err := collect(c.Entries(ctx, ""))
			require.NoError(collectT, err)
			assert.Greater(collectT, len(entries), 100)
			assert.Equal(collectT, corotool.Keys(t, node, "-b"), asCmapctl(entries))
		}, await.Timeout, await.Tick)
	}
}

func TestALoopsBodyMayChangeTheMap(t *testing.T) {
	ctx, f := start(t, nil)
	want := f.fill(ctx, 5)
	var seen []string
	for key, err := range f.c.Keys(ctx, "test.") {
		require.NoError(t, err)
		seen = append(seen, key)
		// Under an open iterator the daemon would put off the first deletion,
		// and free the key at the second.
		require.NoError(t, f.c.Delete(ctx, key))
		_, err = f.c.Get(ctx, key)
		require.ErrorIs(t, err, ipc.CodeNotExist)
		require.ErrorIs(t, f.c.Delete(ctx, key), ipc.CodeNotExist)
		if len(seen) == 4 {
			break
		}
	}
	assert.Equal(t, want[:4], seen)
	left, err := collect(f.c.Keys(ctx, "test."))
	require.NoError(t, err)
	assert.Equal(t, want[4:], left)
}

// On the socket transport, each request overwrites the prefix of an iterator
// that has not moved yet.
func TestConcurrentListsKeepTheirPrefixes(t *testing.T) {
	ctx, f := start(t, &ipctest.Config{Settings: map[string]string{"system.qb_ipc_type": "socket"}})
	var wg sync.WaitGroup
	for _, key := range f.fill(ctx, 4) {
		wg.Go(func() {
			for range 100 {
				keys, err := collect(f.c.Keys(ctx, key))
				if !assert.NoError(t, err) || !assert.Equal(t, []string{key}, keys) {
					return
				}
			}
		})
	}
	await.Return(t, wg.Wait)
}

func TestACancelledListLeavesNoIteratorAndNoReply(t *testing.T) {
	ctx, f := start(t, nil)
	keys := f.fill(ctx, 300)
	config := f.node.IPC()
	config.NoReconnect = true
	c := f.open(ctx, config)
	for limit := time.Microsecond; ; limit += limit / 2 {
		short, cancel := context.WithTimeout(ctx, limit)
		got, err := collect(c.Keys(short, "test."))
		cancel()
		if err == nil {
			require.Equal(t, keys, got)
			break
		}
		require.ErrorIs(t, err, context.DeadlineExceeded)
		name, err := cmap.Get[string](ctx, c, "totem.cluster_name")
		require.NoError(t, err)
		require.Equal(t, "ipctest", name)
	}
	for _, key := range keys {
		require.NoError(t, c.Delete(ctx, key))
	}
	assert.NotRegexp(t, `(?m)^test\.`, corotool.Run(t, f.node, "cmapctl"), "an iterator still holds a key")
}
