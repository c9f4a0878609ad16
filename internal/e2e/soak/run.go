package soak

import (
	"context"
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

type runner struct {
	*faults.Round
	slots []*clientSlot

	mu      sync.Mutex
	history *History
}

// Run is the work of a round. Each node has a quorum watcher and a member of two
// groups; in one of them, every other member is SendOnly.
//
// The round fails if a handle does, or if the clients do not all receive from one
// another again once the faults are over.
func Run(round *faults.Round) *History {
	r := &runner{Round: round, history: &History{Nodes: len(round.Nodes), Sends: map[ID]*Send{}, States: map[ipc.NodeID][]State{}}}
	for i, n := range r.Nodes {
		r.Go(func() { r.watch(r.Ctx, n) })
		for _, s := range []*clientSlot{{group: "readers"}, {group: "mixed", sendOnly: i%2 == 1}} {
			s.runner, s.node, s.rand = r, n, rand.New(rand.NewPCG(r.Seed, uint64(1+len(r.slots))))
			r.slots = append(r.slots, s)
			r.Go(func() { s.run(r.Ctx) })
		}
	}
	r.Unsettled = r.unsettled
	r.Inject()
	r.Stop()
	r.history.Faults = r.Log()
	for _, c := range r.history.Clients {
		c.ApplyDaemonLog(r.Cluster.Node(c.Self.Node).Log())
	}
	r.history.count(r.Count)
	r.Keep("history", r.history.timeline)
	return r.history
}

func (r *runner) watch(ctx context.Context, n *ipctest.Node) {
	w, err := quorum.Watch(ctx, &quorum.Config{IPC: *n.IPC()})
	if err != nil {
		r.Fail(fmt.Errorf("node %d: %w", n.ID(), err))
		return
	}
	context.AfterFunc(ctx, func() { _ = w.Close() })
	defer w.Close()
	for s, err := range w.Events(context.Background()) {
		if err != nil {
			r.Fail(fmt.Errorf("node %d: %w", n.ID(), err))
			return
		}
		r.mu.Lock()
		r.history.States[n.ID()] = append(r.history.States[n.ID()], State{s, time.Now()})
		r.mu.Unlock()
	}
}

// unsettled returns what stands between the clients and normal service.
func (r *runner) unsettled(since time.Time, _ []ipc.NodeID) error {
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
