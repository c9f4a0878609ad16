package view_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

var soakFaults = flag.Int("faults", 5, "how many faults the soak test injects")

// A recorder is a member that sends all the time, and keeps what it sees.
type recorder struct {
	view.Record
	group  *view.Group
	latest atomic.Pointer[view.View]
}

func (r *recorder) read(t *testing.T) {
	for e, err := range r.group.Events(context.Background()) {
		assert.NoError(t, err)
		r.Events = append(r.Events, e)
		switch e.Kind {
		case view.Exchange:
			assert.NoError(t, r.group.HandOver(e.View.ID, view.StateOf(r.group.Self(), e.View)))
		case view.Installed:
			r.latest.Store(e.View)
		case view.Ended:
			r.latest.Store(nil)
		}
	}
}

func (r *recorder) send(ctx context.Context, t *testing.T, counter *atomic.Int64) {
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		for v, n := r.latest.Load(), rand.IntN(8); v != nil && n > 0; n-- {
			message := fmt.Appendf(nil, "%08d", counter.Add(1))
			if rand.IntN(1000) == 0 {
				message = append(message, make([]byte, 150_000)...)
			}
			if err := r.group.SendIn(ctx, v.ID, message); err == nil {
				r.Accepted[view.Label(message)] = v.ID
			} else {
				assert.ErrorIs(t, err, ipc.ErrNotSent)
			}
		}
	}
}

func TestSoakKeepsThePromisesOnARealCluster(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, &ipctest.Config{Nodes: 5})
	ctx, stop := context.WithCancel(t.Context())
	var senders, readers sync.WaitGroup
	var recorders []*recorder
	var counter atomic.Int64
	for _, m := range joinAll(t, c) {
		r := &recorder{Record: view.Record{Accepted: map[string]view.ID{}}, group: m.Group}
		recorders = append(recorders, r)
		readers.Go(func() { r.read(t) })
		senders.Go(func() { r.send(ctx, t, &counter) })
	}

	d := faults.NewDriver(c)
	assert.NoError(t, d.Run(ctx, faults.Config{Seed: faults.Seed(t), Faults: *soakFaults}))
	assert.NoError(t, d.Recover(await.Context(t)))
	assert.Eventually(t, func() bool {
		first := recorders[0].latest.Load()
		for _, r := range recorders {
			if v := r.latest.Load(); v == nil || !v.Quorate || len(v.Members) != len(recorders) || !assert.ObjectsAreEqual(first, v) {
				return false
			}
		}
		return true
	}, await.Timeout, 10*time.Millisecond, "the members do not find together again")

	stop()
	await.Return(t, senders.Wait)
	for _, r := range recorders {
		require.NoError(t, r.group.Close())
	}
	await.Return(t, readers.Wait)
	var records []view.Record
	seen := map[view.Kind]int{}
	for _, r := range recorders {
		records = append(records, r.Record)
		for _, e := range r.Events {
			seen[e.Kind]++
		}
	}
	t.Log(seen)
	assert.Positive(t, seen[view.Message])
	assert.NoError(t, view.Check(records))
	if t.Failed() {
		t.Log(d.Log())
	}
}
