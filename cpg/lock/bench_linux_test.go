package lock_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func threeNodes(b *testing.B) *ipctest.Cluster {
	return testcluster.Start(b, &ipctest.Config{Nodes: 3})
}

// BenchmarkUncontended times a lock with its unlock, and a bare message from send to
// delivery. They take turns in runs of 100.
func BenchmarkUncontended(b *testing.B) {
	c, ctx := threeNodes(b), await.Context(b)
	s := joinAll(b, c, lock.Config{})[0]
	g, err := cpg.Join(ctx, "echo", &cpg.Config{IPC: *c.Node(1).IPC()})
	require.NoError(b, err)
	defer g.Close()
	var locks, echoes time.Duration
	var e cpg.Event
	for b.Loop() {
		start := time.Now()
		for i := 0; i < 100 && err == nil; i++ {
			var h *lock.Held
			h, err = s.Lock(ctx, "x", lock.Exclusive)
			h.Unlock()
		}
		locks, start = locks+time.Since(start), time.Now()
		for i := 0; i < 100 && err == nil; i++ {
			err = g.Send(ctx, make([]byte, 64))
			for e.Kind = 0; err == nil && e.Kind != cpg.Message; {
				err = g.NextInto(ctx, &e)
			}
		}
		echoes += time.Since(start)
		require.NoError(b, err)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(locks.Microseconds())/float64(100*b.N), "µs/lock")
	b.ReportMetric(float64(echoes.Microseconds())/float64(100*b.N), "µs/echo")
	b.ReportMetric(float64(locks)/float64(echoes), "lock/echo")
}

// BenchmarkCallers has 1,024 callers on one node lock and unlock a name each.
func BenchmarkCallers(b *testing.B) {
	s, ctx := joinAll(b, threeNodes(b), lock.Config{})[0], await.Context(b)
	var callers sync.WaitGroup
	var begun atomic.Int64
	b.ResetTimer()
	for i := range 1024 {
		callers.Go(func() {
			for name := fmt.Sprint("resource/", i); begun.Add(1) <= int64(b.N); {
				h, err := s.Lock(ctx, name, lock.Exclusive)
				if err != nil {
					b.Error(err)
					return
				}
				h.Unlock()
			}
		})
	}
	await.Return(b, callers.Wait)
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "locks/s")
}

// BenchmarkResume times from the end of one member to the grant of a lock that it held,
// while the other two hold 100,000.
func BenchmarkResume(b *testing.B) {
	c := threeNodes(b)
	s := joinAll(b, c, lock.Config{})
	assert.NoError(b, s[2].Close())
	for i := range 100_000 {
		_, err := s[i%2].Enqueue(lock.Request{Name: fmt.Sprintf("resource/%08d", i), Mode: lock.Exclusive})
		require.NoError(b, err)
	}
	for b.Loop() {
		b.StopTimer()
		victim := join(b, c.Node(3), lock.Config{})
		hold(b, victim, "gate", lock.Exclusive)
		awaitState(b, s[1], lock.StateGranting, 3)
		p := queue(b, s[0], "gate", lock.Exclusive)
		b.StartTimer()
		assert.NoError(b, victim.Close())
		granted(b, p).Unlock()
	}
	b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms/resume")
}
