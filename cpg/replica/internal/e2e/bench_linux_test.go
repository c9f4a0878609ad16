package e2e

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/replica"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// A counter counts commands. Its snapshots have ballast, which is never in memory.
type counter struct {
	ballast int64
	count   atomic.Uint64
}

func (c *counter) Apply([]byte) []byte {
	c.count.Add(1)
	return nil
}

type counterImage struct {
	count   uint64
	ballast int64
}

func (c *counter) Snapshot() (io.WriterTo, error) {
	return counterImage{c.count.Load(), c.ballast}, nil
}

func (i counterImage) WriteTo(w io.Writer) (int64, error) {
	if _, err := fmt.Fprintln(w, i.count); err != nil {
		return 0, err
	}
	return io.CopyN(w, rand.NewChaCha8([32]byte{}), i.ballast)
}

func (c *counter) Restore(r io.Reader) error {
	var count uint64
	if _, err := fmt.Fscanln(r, &count); err != nil {
		return err
	}
	c.count.Store(count)
	_, err := io.CopyN(io.Discard, r, c.ballast)
	return err
}

// counters are three replicas with the real limits, on real nodes but in this process.
type counters struct {
	cluster  *ipctest.Cluster
	replicas [3]*replica.Replica
	machines [3]*counter
	dirs     [3]string
}

func startCounters(b *testing.B, ballast int64) *counters {
	c := &counters{cluster: testcluster.Start(b, testcluster.Stable(3))}
	for i := range c.replicas {
		c.open(b, i, ballast)
	}
	for _, r := range c.replicas {
		require.NoError(b, r.WaitVoter(b.Context()))
	}
	return c
}

func (c *counters) open(b *testing.B, i int, ballast int64) {
	c.machines[i], c.dirs[i] = &counter{ballast: ballast}, b.TempDir()
	var err error
	c.replicas[i], err = tryOpen(b.Context(), b, c.cluster.Nodes()[i], c.dirs[i], c.machines[i])
	require.NoError(b, err)
}

// requireCount checks that every replica has applied each command once.
func (c *counters) requireCount(b *testing.B, want uint64) {
	for i, r := range c.replicas {
		require.NoError(b, r.Barrier(b.Context()))
		require.Equal(b, want, c.machines[i].count.Load())
	}
}

// watch measures often, until the function that it returns is called for the highest value.
func watch(measure func() int64) func() int64 {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan int64)
	go func() {
		highest := measure()
		for faults.Pause(ctx, 20*time.Millisecond) {
			highest = max(highest, measure())
		}
		result <- highest
	}()
	return func() int64 { cancel(); return <-result }
}

// heapBytes includes garbage that has not been collected yet.
func heapBytes() int64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

func dirBytes(dir string) (size int64) {
	entries, _ := os.ReadDir(dir) // Files come and go meanwhile.
	for _, e := range entries {
		if info, err := e.Info(); err == nil {
			size += info.Size()
		}
	}
	return size
}

// While an empty replica fetches 200 MB, each of the others has a caller.
func BenchmarkTransfer(b *testing.B) {
	const ballast = 200e6
	c := startCounters(b, ballast)
	var commands atomic.Uint64
	for range 9 { // The log must be too short for the new replica.
		_, err := c.replicas[0].Apply(b.Context(), make([]byte, replica.MaxCommandBytes))
		require.NoError(b, err)
		commands.Add(1)
	}
	for dirBytes(c.dirs[0]) < ballast || dirBytes(c.dirs[1]) < ballast {
		time.Sleep(10 * time.Millisecond)
	}
	var worst [2]time.Duration
	var growth int64
	for b.Loop() {
		require.NoError(b, c.replicas[2].Close())
		runtime.GC()
		before, peak := heapBytes(), watch(heapBytes)
		fetching, fetched := context.WithCancel(b.Context())
		var callers sync.WaitGroup
		for i := range worst {
			callers.Go(func() {
				for ; fetching.Err() == nil; commands.Add(1) {
					start := time.Now()
					_, err := c.replicas[i].Apply(b.Context(), make([]byte, 64))
					assert.NoError(b, err)
					worst[i] = max(worst[i], time.Since(start))
				}
			})
		}
		c.open(b, 2, ballast)
		err := c.replicas[2].WaitVoter(b.Context())
		fetched()
		callers.Wait()
		require.NoError(b, err)
		require.Greater(b, dirBytes(c.dirs[2]), int64(ballast), "it has fetched a snapshot")
		growth = max(growth, peak()-before)
	}
	c.requireCount(b, commands.Load())
	b.ReportMetric(max(worst[0], worst[1]).Seconds()*1000, "worst-Apply-ms")
	b.ReportMetric(float64(growth)/1e6, "heap-growth-MB")
	b.ReportMetric(float64(commands.Load()), "commands")
	assert.Less(b, growth, int64(ballast/2))
}

// leader returns the index of the replica that leads.
func (c *counters) leader() int { return int(c.replicas[0].Status().Leader) - 1 }

// A disk is replaced while a state of 1 GB gets 8 MB of commands a second, for 150 s in all.
func BenchmarkLargeState(b *testing.B) {
	const ballast, commandBytes, perSecond = 1e9, 100e3, 80
	c := startCounters(b, ballast)
	for b.Loop() {
		var writer sync.WaitGroup
		leader := c.replicas[c.leader()]
		writer.Go(func() {
			for start, n := time.Now(), 0; n < 150*perSecond; n++ {
				time.Sleep(time.Until(start.Add(time.Duration(n) * time.Second / perSecond)))
				_, err := leader.Apply(b.Context(), make([]byte, commandBytes))
				assert.NoError(b, err)
			}
		})
		for leader.Stats().Snapshots == 0 {
			time.Sleep(10 * time.Millisecond)
		}
		replaced, start := (c.leader()+1)%3, time.Now()
		require.NoError(b, c.replicas[replaced].Close())
		c.open(b, replaced, ballast)
		require.NoError(b, c.replicas[replaced].WaitVoter(b.Context()))
		b.ReportMetric(time.Since(start).Seconds(), "s-to-vote")
		writer.Wait()
		b.ReportMetric(float64(c.replicas[replaced].Stats().Fetches), "fetches")
		b.ReportMetric(float64(leader.Stats().SnapshotBytes)/1e9, "leader-snapshots-GB")
		b.ReportMetric(float64(leader.Stats().Commands)*commandBytes/1e9, "commands-GB")
	}
}

// Every node sends at 100 Mbit/s. The rates are those of messages and commands of 1 MB.
func BenchmarkSlowLink(b *testing.B) {
	c, message := startCounters(b, 0), make([]byte, 1e6)
	for _, node := range c.cluster.Nodes() {
		testenv.Run(b, node.Command(b.Context(), "tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "100mbit", "burst", "32k", "latency", "200ms"))
	}
	g, err := cpg.Join(b.Context(), "plain", &cpg.Config{IPC: *c.cluster.Node(1).IPC(), SendOnly: true})
	require.NoError(b, err)
	defer g.Close()
	report := func(name string, callers int, send func(caller int) error) {
		var running sync.WaitGroup
		const count = 24
		start := time.Now()
		for i := range callers {
			running.Go(func() {
				for range count / callers {
					assert.NoError(b, send(i))
				}
			})
		}
		running.Wait()
		b.ReportMetric(count/time.Since(start).Seconds(), name+"-MB/s")
	}
	apply := func(i int) error {
		_, err := c.replicas[i%3].Apply(b.Context(), message)
		return err
	}
	for b.Loop() {
		report("cpg", 1, func(int) error { return g.SendConfirmed(b.Context(), message) })
		report("leader", 1, func(int) error { return apply(c.leader()) })
		report("follower", 1, func(int) error { return apply(c.leader() + 1) })
		report("twelve-callers", 12, apply)
	}
	b.ReportMetric(float64(c.replicas[0].Stats().Resends+c.replicas[1].Stats().Resends+c.replicas[2].Stats().Resends), "resends")
}

// The figures are the busiest corosync's share of a core, with default timeouts.
func BenchmarkIdle(b *testing.B) {
	c := &counters{cluster: testcluster.Start(b, &ipctest.Config{Nodes: 3, Settings: map[string]string{"totem.token": "3000"}})}
	report := func(unit string) {
		const period = 10 * time.Second
		var used [3]time.Duration
		time.Sleep(2 * time.Second)
		for i, node := range c.cluster.Nodes() {
			used[i] = testcluster.CPUTime(node.PID())
		}
		time.Sleep(period)
		for i, node := range c.cluster.Nodes() {
			used[i] = testcluster.CPUTime(node.PID()) - used[i]
		}
		b.ReportMetric(100*slices.Max(used[:]).Seconds()/period.Seconds(), unit)
	}
	report("%-alone")
	for i := range c.replicas {
		c.open(b, i, 0)
	}
	require.NoError(b, c.replicas[0].WaitVoter(b.Context()))
	report("%-with-replicas")
}

// The peaks of the first and the last million commands show whether anything grows.
func BenchmarkTenMillionCommands(b *testing.B) {
	const million, callers = 1_000_000, 1000
	c := startCounters(b, 0)
	var heap, disk []int64
	for b.Loop() {
		for range 10 {
			heapPeak, diskPeak := watch(heapBytes), watch(func() int64 { return dirBytes(c.dirs[0]) })
			var running sync.WaitGroup
			for i := range callers {
				running.Go(func() {
					command := make([]byte, 64)
					for range million / callers {
						if _, err := c.replicas[i%3].Apply(b.Context(), command); err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			running.Wait()
			heap, disk = append(heap, heapPeak()/1e6), append(disk, diskPeak()/1e6)
		}
	}
	c.requireCount(b, uint64(len(heap))*million)
	b.Logf("peak MB in each million: heap of all three %v, one directory %v", heap, disk)
	assert.Less(b, heap[len(heap)-1], heap[0]*3/2)
	assert.Less(b, disk[len(disk)-1], disk[0]*2)
}
