package locks

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// A resource knows until when its last holder has worked, or may work.
type resource struct {
	mu    sync.Mutex
	user  context.Context // that of the last holder, until it unlocks
	ended time.Time       // when that was seen to end
	token uint64
	node  atomic.Uint32
}

func TestSoakWithTheZeroConfigNoHoldersOverlap(t *testing.T) {
	t.Parallel()
	// This is the default StopTime, less what a busy machine takes to note the end of a context.
	const stopTime = 1500 * time.Millisecond
	c := testcluster.Start(t, &ipctest.Config{Nodes: 3})
	ctx, stop := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	defer await.Return(t, workers.Wait)
	defer stop()

	var resources [4]resource
	var grants [3]atomic.Int64
	var losses atomic.Int64
	work := func(r *resource, h *lock.Held) {
		r.mu.Lock()
		if r.user != nil {
			assert.True(t, !r.ended.IsZero() && time.Since(r.ended) >= stopTime, "the last holder was told at %v, of %v", r.ended, context.Cause(r.user))
		}
		assert.Greater(t, h.Token(), r.token)
		own := h.Context()
		r.user, r.ended, r.token = own, time.Time{}, h.Token()
		r.mu.Unlock()
		note := func(f func()) {
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.user == own {
				f()
			}
		}
		finished := time.After(rand.N(8 * time.Second >> rand.IntN(8)))
		if r == &resources[0] { // Its holder is a leader, which never gives up.
			finished = nil
		}
		select {
		case <-finished:
		case <-ctx.Done():
		case <-own.Done():
			note(func() { r.ended = time.Now() })
			losses.Add(1)
			time.Sleep(stopTime)
		}
		note(func() { r.user = nil })
	}
	for i, n := range c.Nodes() {
		config := lock.Config{IPC: *n.IPC()}
		config.IPC.Logger = slog.New(slog.DiscardHandler)
		s, err := lock.Join(ctx, "soak", &config)
		require.NoError(t, err)
		t.Cleanup(func() { _ = s.Close() })
		for j := range resources {
			workers.Go(func() {
				for ctx.Err() == nil {
					// The value makes the request a long packet.
					if h, err := s.Campaign(ctx, fmt.Sprint(j), make([]byte, 1000)); err == nil {
						grants[i].Add(1)
						resources[j].node.Store(uint32(n.ID()))
						work(&resources[j], h)
						h.Unlock()
					}
				}
			})
		}
	}
	awaitGrants := func() {
		for i := range grants {
			before := grants[i].Load()
			await.Until(t, "each node is granted a lock", func() bool { return grants[i].Load() > before })
		}
	}
	awaitGrants()
	kinds := append(faults.DaemonFaults(), faults.OneWayLoss, faults.LongPacketLoss)
	driver := faults.NewDriver(c)
	await.Until(t, "there is a leader", func() bool { return resources[0].node.Load() != 0 })
	leader := resources[0].node.Load()
	require.NoError(t, driver.Do(ctx, faults.Step{Action: faults.OneWayLoss, Sides: [][]ipc.NodeID{{ipc.NodeID(leader)}}}))
	await.Until(t, "there is another", func() bool { return resources[0].node.Load() != leader })
	require.NoError(t, driver.Recover(await.Context(t)))
	require.NoError(t, driver.Run(ctx, faults.Config{Seed: faults.Seed(t), Kinds: kinds, Faults: max(*soakFaults, len(kinds)), MeanGap: 6 * time.Second}))
	awaitGrants()
	t.Logf("%d grants and %d losses under these faults:\n%v", grants[0].Load()+grants[1].Load()+grants[2].Load(), losses.Load(), driver.Log())
}
