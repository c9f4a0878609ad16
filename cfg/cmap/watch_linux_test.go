package cmap_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/ipc"
)

func TestAWatchGivesASnapshotAndThenChanges(t *testing.T) {
	ctx, f := start(t, nil)
	one, text := cmap.ValueOf(uint16(1)), cmap.ValueOf("text")
	require.NoError(t, f.c.Set(ctx, "test.ab", one))
	prefix, snapshot := f.watch(ctx, "test.a", cmap.Config{})
	assert.Equal(t, []cmap.Entry{{Key: "test.ab", Value: one}}, snapshot)
	exact, snapshot := f.watch(ctx, "test.a", cmap.Config{Exact: true})
	assert.Empty(t, snapshot)
	all, snapshot := f.watch(ctx, "", cmap.Config{})
	assert.Contains(t, snapshot, cmap.Entry{Key: "totem.token", Value: cmap.ValueOf(uint32(1000))})

	corotool.Run(t, f.node, "cmapctl", "-d", "test.ab")
	require.NoError(t, f.c.Set(ctx, "test.b", one))
	corotool.Run(t, f.node, "cmapctl", "-s", "test.a", "u16", "1")
	require.NoError(t, f.c.Set(ctx, "test.a", one))
	require.NoError(t, f.c.Set(ctx, "test.a", text))
	require.NoError(t, f.c.Delete(ctx, "test.a"))

	events := []cmap.Event{
		{Kind: cmap.Deleted, Epoch: 1, Key: "test.ab", Old: one},
		{Kind: cmap.Added, Epoch: 1, Key: "test.a", Value: one},
		{Kind: cmap.Modified, Epoch: 1, Key: "test.a", Value: text, Old: one},
		{Kind: cmap.Deleted, Epoch: 1, Key: "test.a", Old: text},
	}
	for w, want := range map[*cmap.Watcher][]cmap.Event{prefix: events, exact: events[1:]} {
		for _, e := range want {
			assert.Equal(t, e, f.next(w, e.Kind))
		}
		require.NoError(t, w.Close())
		rest, err := collect(w.Events(ctx))
		require.NoError(t, err)
		require.Len(t, rest, 1)
		assert.ErrorIs(t, rest[0].Err, ipc.ErrClosed)
	}
	for e, err := range all.Events(ctx) {
		require.NoError(t, err)
		if e.Key == "test.b" {
			break
		}
	}
}

// A writer counts up all keys in turn. At any one moment their values then fall
// by at most one from the first key to the last, and the next change is known.
func TestASnapshotIsOfOneMomentAndLeavesNoGap(t *testing.T) {
	ctx, f := start(t, nil)
	keys := f.fill(ctx, 40)
	writing, stop := context.WithCancel(ctx)
	var writer sync.WaitGroup
	defer await.Return(t, writer.Wait)
	defer stop()
	writer.Go(func() {
		for i := 0; writing.Err() == nil; i++ {
			assert.NoError(t, f.c.Adjust(ctx, keys[i%len(keys)], 1))
		}
	})
	valueAfter := func(steps, key int) cmap.Value {
		return cmap.ValueOf(uint32((steps - key + len(keys) - 1) / len(keys)))
	}

	for range 10 {
		w, snapshot := f.watch(ctx, "test.", cmap.Config{})
		require.Len(t, snapshot, len(keys))
		steps := 0
		for _, e := range snapshot {
			n, err := cmap.As[uint32](e.Value)
			require.NoError(t, err)
			steps += int(n)
		}
		for i, e := range snapshot {
			require.Equal(t, cmap.Entry{Key: keys[i], Value: valueAfter(steps, i)}, e)
		}
		for range 100 {
			i := steps % len(keys)
			want := cmap.Event{Kind: cmap.Modified, Epoch: 1, Key: keys[i], Old: valueAfter(steps, i), Value: valueAfter(steps+1, i)}
			require.Equal(t, want, f.next(w, cmap.Modified))
			steps++
		}
		require.NoError(t, w.Close())
	}
}

func TestAWatchResumesWithANewSnapshotAfterACrash(t *testing.T) {
	ctx, f := start(t, nil)
	require.NoError(t, cmap.Set(ctx, f.c, "totem.cluster_motto", "old"))
	w, snapshot := f.watch(ctx, "totem.cluster_", cmap.Config{})
	require.Len(t, snapshot, 2)

	require.NoError(t, f.cluster.Reconfigure(map[string]string{"totem.cluster_name": "second"}))
	require.NoError(t, f.node.Restart())
	assert.ErrorIs(t, f.next(w, cmap.Disconnected).Err, ipc.ErrDisconnected)
	assert.Equal(t, cmap.Event{Kind: cmap.Connected, Epoch: 2, Snapshot: []cmap.Entry{{Key: "totem.cluster_name", Value: cmap.ValueOf("second")}}},
		f.next(w, cmap.Connected))

	require.NoError(t, cmap.Set(ctx, f.c, "totem.cluster_motto", "new"))
	assert.Equal(t, cmap.Event{Kind: cmap.Added, Epoch: 2, Key: "totem.cluster_motto", Value: cmap.ValueOf("new")}, f.next(w, cmap.Added))
}

func TestASlowReaderGetsANewSnapshotInPlaceOfAGap(t *testing.T) {
	ctx, f := start(t, nil)
	key := f.fill(ctx, 1)[0]
	w, _ := f.watch(ctx, key, cmap.Config{IPC: ipc.Config{MaxQueueBytes: 2000}})
	for range 100 {
		require.NoError(t, f.c.Adjust(ctx, key, 1))
	}
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		assert.Contains(collect, corotool.Run(t, f.node, "cmapctl", "-m", "stats", "-g", "stats.ipcs.global.active"), "= 2", "our client and the tool")
	}, await.Timeout, await.Tick)

	count := uint32(0)
	for e, err := range w.Events(ctx) {
		require.NoError(t, err)
		if e.Kind == cmap.Disconnected {
			assert.ErrorIs(t, e.Err, ipc.ErrSlowConsumer)
			break
		}
		count++
		require.Equal(t, cmap.ValueOf(count), e.Value)
	}
	assert.Equal(t, []cmap.Entry{{Key: key, Value: cmap.ValueOf(uint32(100))}}, f.next(w, cmap.Connected).Snapshot)
}

func TestAStallIsReportedAndRecorded(t *testing.T) {
	ctx, f := start(t, nil)
	stats := f.stats(ctx)
	const stall = 1500 * time.Millisecond
	w, _ := f.watch(ctx, "test.", cmap.Config{IPC: ipc.Config{StallTimeout: stall}})

	began := time.Now()
	require.NoError(t, f.node.Stop())
	assert.ErrorIs(t, f.next(w, cmap.Stalled).Err, ipc.ErrStalled)
	require.NoError(t, f.node.Continue())
	assert.Equal(t, ipc.Epoch(1), f.next(w, cmap.Resumed).Epoch)

	// A probe for the size of these keys would crash the daemon, so reading them
	// shows that none is sent.
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		misses, err := stats.SchedMisses(ctx)
		require.NoError(collect, err)
		require.NotEmpty(collect, misses)
		assert.WithinRange(collect, misses[0].At, began, time.Now())
		tool := corotool.Keys(t, f.node, "-m", "stats", "stats.schedmiss.0.")
		require.Len(collect, tool, 2)
		delay, err := time.ParseDuration(tool[0].Value + "ms")
		require.NoError(collect, err)
		assert.InDelta(collect, delay, misses[0].Delay, float64(time.Microsecond))
		assert.Equal(collect, tool[1].Value, cmap.ValueOf(misses[0].At.UnixMilli()).String())
	}, await.Timeout, await.Tick)
	_, snapshot := f.watch(ctx, "stats.schedmiss.0.delay", cmap.Config{Stats: true, Exact: true})
	assert.Len(t, snapshot, 1)

	cleared := time.Now()
	require.NoError(t, stats.Clear(ctx, cmap.CountersSchedMiss))
	misses, err := stats.SchedMisses(ctx)
	require.NoError(t, err)
	for _, miss := range misses {
		assert.True(t, miss.At.After(cleared))
	}
}
