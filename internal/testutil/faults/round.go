package faults

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/qdevice"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// A Round is one cluster of a soak. After a failure, its methods neither wait nor take steps.
type Round struct {
	T       *testing.T
	Seed    uint64
	Cluster *ipctest.Cluster
	// Nodes are those that run corosync.
	Nodes []*ipctest.Node
	// Dir is a directory that all nodes share.
	Dir string
	// Ctx ends at the first failure, or at Stop.
	Ctx context.Context
	// Unsettled says what keeps the workload from normal service on some nodes, going by
	// what has begun since a time. The workload must set it.
	Unsettled func(since time.Time, nodes []ipc.NodeID) error
	// AfterStep, if set, is told of each step that was taken.
	AfterStep func(Step)

	cancel   context.CancelFunc
	running  sync.WaitGroup
	device   *qdevice.Cluster
	ids      []ipc.NodeID
	plan     Config
	hosts    map[ipc.NodeID]*Host
	evidence map[string]func() string
	victim   atomic.Uint32 // the node of the latest fault, if no other node may suffer from that

	stepping sync.Mutex            // It is held during a step.
	open     map[ipc.NodeID]Action // the end of each fault that is in force, by its target

	mu       sync.Mutex
	log      Log
	counts   map[string]int
	failures []error
}

// Inject waits for normal service, carries out the round's faults, and waits for it again.
// The workload can have faults of its own beside those, until their context ends.
func (r *Round) Inject(own ...func(context.Context)) {
	r.Settle()
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(r.Ctx)
	for _, f := range own {
		running.Go(func() { f(ctx) })
	}
	// Further plans make up for the faults that have met a fenced node.
	for plan := r.plan; plan.Faults > 0 && r.Ctx.Err() == nil; plan.Seed, plan.Single = plan.Seed+1<<32, 0 {
		steps, err := Plan(r.ids, plan)
		r.Fail(err)
		var last time.Duration
		for _, s := range steps {
			if s.AfterTakeover {
				r.await(slices.DeleteFunc(slices.Clone(r.ids), r.isVictim))
			} else { // The pause counts from the end of the previous step, so a slow step shortens no fault.
				Pause(r.Ctx, s.At-last)
			}
			if last = s.At; s.Action.IsFault() {
				r.victim.Store(uint32(s.victim()))
			}
			if r.Do(s) && s.Action.IsFault() {
				plan.Faults--
				r.Count("faults", 1)
				r.Count(fmt.Sprintf("faults on %d nodes", len(r.ids)), 1)
				r.Count(fmt.Sprintf("faults (%s)", s.Action), 1)
				if s.victim() != 0 {
					r.Count("faults with healthy nodes", 1)
				}
			}
			if s.Single && !s.Action.IsFault() {
				r.Settle()
			}
		}
	}
	stop()
	running.Wait()
	r.Settle()
}

// Healthy reports whether the latest fault came alone, and hit only another node.
func (r *Round) Healthy(node ipc.NodeID) bool {
	return r.Ctx.Err() == nil && !r.isVictim(0) && !r.isVictim(node)
}

func (r *Round) isVictim(node ipc.NodeID) bool { return r.victim.Load() == uint32(node) }

// Settle waits until the cluster is whole, and the workload shows it.
func (r *Round) Settle() { r.await(r.ids) }

func (r *Round) await(nodes []ipc.NodeID) {
	ctx, cancel := context.WithTimeout(r.Ctx, await.Timeout)
	defer cancel()
	since := time.Now()
	r.Until(func() error {
		if err := r.Unsettled(since, nodes); err != nil || len(nodes) < len(r.ids) {
			return err
		}
		if err := r.Cluster.WaitMembers(ctx, nodes...); err != nil || r.device == nil {
			return err
		}
		return r.device.CheckVotes(ctx)
	})
}

// Until waits until pending returns nil, and fails the round after [await.Timeout].
func (r *Round) Until(pending func() error) {
	for start := time.Now(); r.Ctx.Err() == nil; Pause(r.Ctx, 100*time.Millisecond) {
		if err := pending(); err == nil {
			return
		} else if time.Since(start) > await.Timeout {
			r.Fail(fmt.Errorf("after a wait of %v, %w", await.Timeout, err))
		}
	}
}

// Go runs a part of the workload, which must return when Ctx ends.
func (r *Round) Go(f func()) { r.running.Go(f) }

// Stop ends Ctx, and waits for all that Go and Supervise have started.
func (r *Round) Stop() {
	r.cancel()
	await.Return(r.T, r.running.Wait)
}

// Fail ends the round with an error, unless that is nil.
func (r *Round) Fail(err error) {
	if err != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.failures = append(r.failures, fmt.Errorf("%s %w", time.Now().Format(clock), err))
		r.cancel()
	}
}

// Count adds to one of the soak's totals, and returns this round's part of it.
func (r *Round) Count(what string, more int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[what] += more
	return r.counts[what]
}

// Keep has a file written to Dir if the test fails.
func (r *Round) Keep(name string, text func() string) { r.evidence[name] = text }

// Pause reports whether the time has passed before ctx ended.
func Pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
