package main

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func quantile(samples []time.Duration, percent int) float64 {
	slices.Sort(samples)
	return float64(samples[len(samples)*percent/100]) / float64(time.Microsecond)
}

// BenchmarkUncontendedLock times a lock, from the client's request to its grant,
// and a bare CPG message from send to delivery. They take turns in runs of 100.
func BenchmarkUncontendedLock(b *testing.B) {
	c := testcluster.Start(b, &ipctest.Config{Nodes: 3})
	p := startDaemons(b, c)[0].connect()
	ctx := await.Context(b)
	g, err := cpg.Join(ctx, "echo", &cpg.Config{IPC: *c.Node(1).IPC()})
	require.NoError(b, err)
	defer g.Close()
	var locks, echoes []time.Duration
	var e cpg.Event
	for b.Loop() {
		for range 100 {
			start := time.Now()
			err := p.send(exclusive(1, "x"))
			r, _ := p.receive()
			locks = append(locks, time.Since(start))
			require.NoError(b, err)
			require.Equal(b, eventGranted, r.Event)
			p.call(unlock(1), eventReleased)
		}
		for range 100 {
			start := time.Now()
			err := g.Send(ctx, make([]byte, 64))
			for e.Kind = 0; err == nil && e.Kind != cpg.Message; {
				err = g.NextInto(ctx, &e)
			}
			echoes = append(echoes, time.Since(start))
			require.NoError(b, err)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(quantile(locks, 50), "µs/lock")
	b.ReportMetric(quantile(locks, 99), "µs/lock-p99")
	b.ReportMetric(quantile(echoes, 50), "µs/echo")
	b.ReportMetric(quantile(echoes, 99), "µs/echo-p99")
	b.ReportMetric(quantile(locks, 50)/quantile(echoes, 50), "lock/echo")
}

// BenchmarkResume times from the death of a fourth daemon to the grant of a lock
// that it held, while the other three hold many.
func BenchmarkResume(b *testing.B) {
	c := testcluster.Start(b, &ipctest.Config{Nodes: 3})
	for _, held := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint("locks=", held), func(b *testing.B) {
			daemons := startDaemons(b, c)
			for i, d := range daemons {
				d.connect().holdMany(i, held, len(daemons))
			}
			waiter := daemons[0].connect()
			for b.Loop() {
				b.StopTimer()
				victim := startDaemon(b, c.Node(3))
				victim.connect().call(exclusive(1, "gate"), eventGranted)
				waiter.post(exclusive(1, "gate"))
				waiter.call(try(2, "gate"), eventDenied)
				b.StartTimer()
				victim.Signal(syscall.SIGKILL)
				waiter.expect(1, eventGranted)
				b.StopTimer()
				waiter.call(unlock(1), eventReleased)
				b.StartTimer()
			}
			b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms/resume")
		})
	}
}

// BenchmarkLossUnderStatus kills corosync while 100,000 locks are held and 40 clients
// keep asking for the status. It gives the worst of all runs: the time until a holder of
// one lock and the holder of the rest have heard of each loss, and the daemon's growth.
func BenchmarkLossUnderStatus(b *testing.B) {
	const held, askers = 100_000, 40
	c := testcluster.Start(b, testcluster.Stable(1))
	var one, all time.Duration
	var growth int
	for b.Loop() {
		d := startDaemons(b, c)[0]
		single, many := d.connect(), d.connect()
		single.call(exclusive(1, "single"), eventGranted)
		many.holdMany(0, held, 1)
		before := testenv.MemoryBytes(b, d.PID(), "VmRSS")

		var answered atomic.Int64
		var asking sync.WaitGroup
		for range askers {
			p := d.connect()
			asking.Go(func() {
				for p.send(request{Op: opStatus}) == nil && skipLines(p, 1) == nil {
					answered.Add(1)
				}
			})
		}
		await.Until(b, "the clients get answers", func() bool { return answered.Load() >= 5*askers })
		start := time.Now()
		heard := await.Go(func() (time.Duration, error) {
			err := skipLines(many, held)
			return time.Since(start), err
		})
		require.NoError(b, c.Node(1).Kill())
		single.expect(1, eventLost)
		one = max(one, time.Since(start))
		last, err := heard()
		require.NoError(b, err)
		all, growth = max(all, last), max(growth, testenv.MemoryBytes(b, d.PID(), "VmHWM")-before)

		d.Signal(syscall.SIGKILL)
		await.Return(b, asking.Wait)
		require.NoError(b, c.Node(1).Restart())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(one.Milliseconds()), "ms/one")
	b.ReportMetric(float64(all.Milliseconds()), "ms/all")
	b.ReportMetric(float64(growth>>20), "MiB-growth")
}

// skipLines reads n lines, after which nothing may have been sent.
func skipLines(r io.Reader, n int) (err error) {
	for buffer, size := make([]byte, 64<<10), 0; n > 0 && err == nil; n -= bytes.Count(buffer[:size], []byte("\n")) {
		size, err = r.Read(buffer)
	}
	return err
}

func (p *peer) holdMany(first, end, step int) {
	var sender sync.WaitGroup
	defer await.Return(p.tb, sender.Wait)
	sender.Go(func() {
		for i := first; i < end; i += step {
			assert.NoError(p.tb, p.send(exclusive(uint64(i), fmt.Sprintf("resource/%08d", i))))
		}
	})
	for i := first; i < end; i += step {
		r, err := p.receive()
		require.NoError(p.tb, err)
		require.Equal(p.tb, eventGranted, r.Event)
	}
}
