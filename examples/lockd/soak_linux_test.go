package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

var soakFaults = flag.Int("faults", 4, "how many faults each soak test injects")

// A host is a node's lockd and clients, with a power switch. A fence command
// leaves a file named for the node, and waits for the host to remove it.
type host struct {
	t        *testing.T
	node     *ipctest.Node
	dir      string
	history  *history
	fences   *atomic.Int64
	faulting context.Context // ends when the host is to cause no more faults of its own
}

const fenceScript = `f=$(mktemp %s/fence.$LOCKD_NODE.XXXXXX) && while [ -e $f ]; do sleep 0.05; done`

func (h *host) socket() string { return filepath.Join(h.dir, fmt.Sprint("lockd", h.node.ID())) }

func (h *host) fenceRequests() []string {
	files, _ := filepath.Glob(fmt.Sprintf("%s/fence.%d.*", h.dir, h.node.ID()))
	return files
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (h *host) run(ctx context.Context) {
	for ctx.Err() == nil {
		h.powerOn(ctx)
		// The host stays off for long enough to answer the fence that the power cut
		// itself causes.
		for boot := time.Now(); time.Since(boot) < time.Second && pause(ctx, 20*time.Millisecond); {
			for _, file := range h.fenceRequests() {
				assert.NoError(h.t, os.Remove(file))
				h.fences.Add(1)
				boot = time.Now()
			}
		}
	}
}

// powerOn returns when the host is fenced, or its lockd has been ended at random.
func (h *host) powerOn(ctx context.Context) {
	power, cut := context.WithCancel(ctx)
	defer cut()
	cmd := clitest.Command(power, h.t, h.node, "serve", "-listen", h.socket(), "-fence", fmt.Sprintf(fenceScript, h.dir))
	output := new(clitest.Output)
	cmd.Stdout, cmd.Stderr = output, output
	if !assert.NoError(h.t, cmd.Start()) {
		return
	}
	var running sync.WaitGroup
	running.Go(func() { h.work(power, "quick", 10*time.Millisecond) })
	running.Go(func() { h.work(power, "quick", 10*time.Millisecond) })
	running.Go(func() { h.work(power, "slow", 8*time.Second) }) // long enough to outlast a fault
	running.Go(func() {
		err := cmd.Wait()
		assert.True(h.t, err == nil || power.Err() != nil, "lockd on node %d: %v\n%s", h.node.ID(), err, output)
		assert.NotContains(h.t, output.String(), "DATA RACE")
		cut()
	})
	for pause(power, 20*time.Millisecond) && len(h.fenceRequests()) == 0 {
		switch dice := rand.IntN(4000); {
		case h.faulting.Err() != nil:
		case dice == 0:
			cut()
		case dice == 1 && output.String() != "":
			_ = cmd.Process.Signal(syscall.SIGTERM)
		}
	}
	cut()
	running.Wait()
}

// work takes locks until the power is cut. It takes no notice of a lost lock, so
// that only the fence keeps it from overlapping with the next holder.
func (h *host) work(power context.Context, kind string, longest time.Duration) {
	c, err := dial(power, h.socket(), await.Patience)
	if err != nil {
		return
	}
	defer c.Close()
	defer context.AfterFunc(power, func() { _ = c.Close() })()
	until := func(r request, events ...string) (answer reply, err error) {
		for err = c.send(r); err == nil && answer.Event != events[0] && answer.Event != events[len(events)-1]; {
			answer, err = c.receive()
			assert.NotEqual(h.t, eventError, answer.Event, answer.Error)
		}
		return answer, err
	}
	for pause(power, rand.N(40*time.Millisecond)) {
		r := request{Op: opLock, Name: fmt.Sprint(kind, rand.IntN(3)), Shared: rand.IntN(3) == 0, Try: rand.IntN(5) == 0, TimeoutMS: rand.Uint32N(3) * 100}
		t := lockUse{name: r.Name, asked: h.history.now()}
		answer, err := until(r, eventGranted, eventDenied)
		if answer.Event == eventGranted {
			t.token, t.granted = answer.Token, h.history.now()
			assert.Equal(h.t, r.Shared, t.token == 0)
			pause(power, time.Microsecond+rand.N(longest))
			t.stopped = h.history.now()
			h.history.add(t)
			_, err = until(unlock(0), eventReleased)
		}
		if err != nil {
			return
		}
	}
}

func TestCampaignHistoriesAreLinearizable(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{3, 5} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			t.Parallel()
			soak(t, testcluster.Start(t, &ipctest.Config{Nodes: nodes}))
		})
	}
}

func soak(t *testing.T, c *ipctest.Cluster) {
	dir, history, fences := clitest.TempDir(t), &history{start: time.Now()}, new(atomic.Int64)
	ctx, stop := context.WithCancel(t.Context())
	faulting, stopFaulting := context.WithCancel(ctx)
	var hosts sync.WaitGroup
	defer await.Return(t, hosts.Wait)
	defer stop()
	defer stopFaulting()
	for _, n := range c.Nodes() {
		hosts.Go(func() { (&host{t, n, dir, history, fences, faulting}).run(ctx) })
	}
	await.Until(t, "locks are granted", func() bool { return history.grantsSince(0) > 0 })

	d := faults.NewDriver(c)
	defer func() {
		if t.Failed() {
			t.Log(d.Log())
		}
	}()
	require.NoError(t, d.Run(ctx, faults.Config{Seed: faults.Seed(t), Faults: *soakFaults, MeanGap: 4 * time.Second}))
	stopFaulting()
	require.NoError(t, d.Recover(await.Context(t)))
	recovered := history.now()
	await.Until(t, "locks are granted again", func() bool { return history.grantsSince(recovered) > 100 })
	stop()
	await.Return(t, hosts.Wait)

	t.Logf("%d grants and %d fences", len(history.uses), fences.Load())
	assert.Positive(t, fences.Load()) // any four faults have one that ends a membership
	requireLinearizable(t, history.uses)
}
