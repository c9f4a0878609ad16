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
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
)

// recoveryLimit is how long a cluster without faults gets to be whole again.
const recoveryLimit = 2 * time.Minute

type campaign struct {
	abort context.CancelCauseFunc
	seats []*seat

	mu      sync.Mutex
	history *History
}

// Run puts a cluster through faults. Each node has a quorum watcher and a member
// of two groups; in one of them, every other member is SendOnly.
//
// It fails if a handle does, or if the clients do not all hear one another again
// once the faults are over. It returns the history in either case.
func Run(ctx context.Context, cluster *ipctest.Cluster, cfg faults.Config) (*History, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	nodes := cluster.Nodes()
	m := &campaign{abort: abort, history: &History{Nodes: len(nodes), Sends: map[ID]*Send{}, States: map[ipc.NodeID][]State{}}}

	working, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	for i, n := range nodes {
		workers.Go(func() { m.watch(working, n) })
		for _, s := range []*seat{{group: "readers"}, {group: "mixed", sendOnly: i%2 == 1}} {
			s.campaign, s.node, s.rand = m, n, rand.New(rand.NewPCG(cfg.Seed, uint64(1+len(m.seats))))
			m.seats = append(m.seats, s)
			workers.Go(func() { s.run(working) })
		}
	}

	driver := faults.NewDriver(cluster)
	err := m.settle(ctx, driver)
	if err == nil {
		err = driver.Run(ctx, cfg)
	}
	if err == nil {
		err = m.settle(ctx, driver)
	}
	stop()
	workers.Wait()
	m.history.Faults = driver.Log()
	for _, c := range m.history.Clients {
		c.Reveal(cluster.Node(c.Self.Node).Log())
	}
	return m.history, errors.Join(context.Cause(ctx), err)
}

func (m *campaign) watch(ctx context.Context, n *ipctest.Node) {
	w, err := quorum.Watch(ctx, &quorum.Config{IPC: *n.IPC()})
	if err != nil {
		m.abort(fmt.Errorf("node %d: %w", n.ID(), err))
		return
	}
	context.AfterFunc(ctx, func() { _ = w.Close() })
	defer w.Close()
	for s, err := range w.Events(context.Background()) {
		if err != nil {
			m.abort(fmt.Errorf("node %d: %w", n.ID(), err))
			return
		}
		m.mu.Lock()
		m.history.States[n.ID()] = append(m.history.States[n.ID()], State{s, time.Now()})
		m.mu.Unlock()
	}
}

// settle waits until the cluster is whole, and all clients show it.
func (m *campaign) settle(ctx context.Context, driver *faults.Driver) error {
	ctx, cancel := context.WithTimeout(ctx, recoveryLimit)
	defer cancel()
	if err := driver.Mend(ctx); err != nil {
		return err
	}
	for since := time.Now(); ; {
		err := m.unsettled(since)
		if err == nil || !sleep(ctx, 100*time.Millisecond) {
			return err
		}
	}
}

// unsettled returns what stands between the clients and normal service.
func (m *campaign) unsettled(since time.Time) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.seats {
		states := m.history.States[s.node.ID()]
		if len(states) == 0 || s.client == nil {
			return fmt.Errorf("node %d has not begun", s.node.ID())
		}
		if last := states[len(states)-1]; last.Status != quorum.Quorate || len(last.Members) != m.history.Nodes {
			return fmt.Errorf("node %d is still %v", s.node.ID(), last)
		}
		if !s.sendOnly {
			if err := s.client.unsettled(since, m.history.Nodes); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Client) unsettled(since time.Time, nodes int) error {
	heard := map[ipc.NodeID]bool{}
	for _, e := range slices.Backward(c.Events) {
		if e.Kind == cpg.Stalled {
			return fmt.Errorf("%v is still stalled", c)
		}
		if e.Kind == cpg.Resumed || e.Kind == cpg.Connected {
			break
		}
		if e.Kind == cpg.Message && e.At.After(since) {
			heard[e.From.Node] = true
		}
	}
	if len(heard) < nodes {
		return fmt.Errorf("%v hears only the nodes %v", c, slices.Sorted(maps.Keys(heard)))
	}
	return nil
}
