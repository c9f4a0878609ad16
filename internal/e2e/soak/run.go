package soak

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
)

// recoveryLimit is how long a cluster without faults gets to be whole again.
const recoveryLimit = 2 * time.Minute

type runner struct {
	abort context.CancelCauseFunc
	slots []*clientSlot

	mu      sync.Mutex
	history *History
}

// Run puts a cluster through faults. Each node has a quorum watcher and a member
// of two groups; in one of them, every other member is SendOnly.
//
// It fails if a handle does, or if the clients do not all receive from one another
// again once the faults are over. It returns the history in either case. The
// history is nil only if a client does not stop.
func Run(ctx context.Context, cluster *ipctest.Cluster, cfg faults.Config) (*History, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	nodes := cluster.Nodes()
	r := &runner{abort: abort, history: &History{Nodes: len(nodes), Sends: map[ID]*Send{}, States: map[ipc.NodeID][]State{}}}

	working, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	for i, n := range nodes {
		workers.Go(func() { r.watch(working, n) })
		for _, s := range []*clientSlot{{group: "readers"}, {group: "mixed", sendOnly: i%2 == 1}} {
			s.runner, s.node, s.rand = r, n, rand.New(rand.NewPCG(cfg.Seed, uint64(1+len(r.slots))))
			r.slots = append(r.slots, s)
			workers.Go(func() { s.run(working) })
		}
	}

	driver := faults.NewDriver(cluster)
	err := r.settle(ctx, driver)
	if err == nil {
		err = driver.Run(ctx, cfg)
	}
	if err == nil {
		err = r.settle(ctx, driver)
	}
	stop()
	stuck := await.Background(func() error {
		workers.Wait()
		return nil
	})()
	if stuck != nil {
		return nil, errors.Join(context.Cause(ctx), err, fmt.Errorf("stopping the clients: %w", stuck))
	}
	r.history.Faults = driver.Log()
	for _, c := range r.history.Clients {
		c.ApplyDaemonLog(cluster.Node(c.Self.Node).Log())
	}
	return r.history, errors.Join(context.Cause(ctx), err)
}

func (r *runner) watch(ctx context.Context, n *ipctest.Node) {
	w, err := quorum.Watch(ctx, &quorum.Config{IPC: *n.IPC()})
	if err != nil {
		r.abort(fmt.Errorf("node %d: %w", n.ID(), err))
		return
	}
	context.AfterFunc(ctx, func() { _ = w.Close() })
	defer w.Close()
	for s, err := range w.Events(context.Background()) {
		if err != nil {
			r.abort(fmt.Errorf("node %d: %w", n.ID(), err))
			return
		}
		r.mu.Lock()
		r.history.States[n.ID()] = append(r.history.States[n.ID()], State{s, time.Now()})
		r.mu.Unlock()
	}
}

// settle waits until the cluster is whole, and all clients show it.
func (r *runner) settle(ctx context.Context, driver *faults.Driver) error {
	ctx, cancel := context.WithTimeout(ctx, recoveryLimit)
	defer cancel()
	if err := driver.Recover(ctx); err != nil {
		return err
	}
	for since := time.Now(); ; {
		err := r.unsettled(since)
		if err == nil || !sleep(ctx, 100*time.Millisecond) {
			return err
		}
	}
}

// unsettled returns what stands between the clients and normal service.
func (r *runner) unsettled(since time.Time) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.slots {
		states := r.history.States[s.node.ID()]
		if len(states) == 0 || s.client == nil {
			return fmt.Errorf("node %d has not begun", s.node.ID())
		}
		if last := states[len(states)-1]; last.Status != quorum.Quorate || len(last.Members) != r.history.Nodes {
			return fmt.Errorf("node %d is still %v", s.node.ID(), last)
		}
		if !s.sendOnly {
			if err := s.client.unsettled(since, r.history.Nodes); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Client) unsettled(since time.Time, nodes int) error {
	received := map[ipc.NodeID]bool{}
	for _, e := range slices.Backward(c.Events) {
		if e.Kind == cpg.Stalled {
			return fmt.Errorf("%v is still stalled", c)
		}
		if e.Kind == cpg.Resumed || e.Kind == cpg.Connected {
			break
		}
		if e.Kind == cpg.Message && e.At.After(since) {
			received[e.From.Node] = true
		}
	}
	if len(received) < nodes {
		return fmt.Errorf("%v receives only from the nodes %v", c, slices.Sorted(maps.Keys(received)))
	}
	return nil
}
