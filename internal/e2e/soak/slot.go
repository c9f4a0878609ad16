package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const (
	sendersPerClient = 2
	// meanLife is the mean time after which a client makes way for a new one.
	meanLife = time.Minute
)

// A clientSlot runs one client after another, in one group on one node.
type clientSlot struct {
	*runner
	node     *ipctest.Node
	group    string
	sendOnly bool
	rand     *rand.Rand

	client *Client // the latest, under mu
}

func (s *clientSlot) run(ctx context.Context) {
	for ctx.Err() == nil {
		g, err := cpg.Join(ctx, s.group, &cpg.Config{IPC: *s.node.IPC(), SendOnly: s.sendOnly})
		if err == nil {
			s.serve(ctx, g)
		} else if ctx.Err() == nil {
			s.Fail(fmt.Errorf("node %d: %w", s.node.ID(), err))
		}
	}
}

// serve uses a group for a while, and then ends it in the midst of its sends.
func (s *clientSlot) serve(ctx context.Context, g *cpg.Group) {
	s.mu.Lock()
	c := &Client{Number: len(s.history.Clients), Group: s.group, Self: g.Self(), SendOnly: s.sendOnly}
	s.history.Clients, s.client = append(s.history.Clients, c), c
	s.mu.Unlock()

	var workers sync.WaitGroup
	if !s.sendOnly {
		workers.Go(func() { s.read(c, g) })
	}
	sending, stop := context.WithCancel(ctx)
	for i := range sendersPerClient {
		first := ID{Sender: uint32(1 + c.Number*sendersPerClient + i)}
		w := &sender{runner: s.runner, client: c, group: g, last: first, rand: rand.New(rand.NewPCG(s.rand.Uint64(), 0))}
		workers.Go(func() { w.run(sending) })
	}

	faults.Pause(ctx, time.Duration(s.rand.Float64()*2*float64(meanLife)))
	ending, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if s.rand.IntN(2) == 0 {
		s.noteLosses(c, g.Leave(ending))
	}
	_ = g.Close() // always nil
	stop()
	workers.Wait()
	s.noteLosses(c, g.Flush(ending))
}

func (s *clientSlot) read(c *Client, g *cpg.Group) {
	for got, err := range g.Events(context.Background()) {
		if err != nil {
			s.Fail(fmt.Errorf("%v: %w", c, err))
			return
		}
		e := Event{Event: got, At: time.Now(), ID: identify(got.Data), Pending: identifyAll(got.Unconfirmed)}
		e.Data, e.Unconfirmed, e.Session = nil, nil, nil
		s.mu.Lock()
		c.Events = append(c.Events, e)
		s.mu.Unlock()
	}
}

func (r *runner) noteLosses(c *Client, err error) {
	var losses *cpg.LossError
	if errors.As(err, &losses) {
		r.mu.Lock()
		defer r.mu.Unlock()
		c.Lost = append(c.Lost, identifyAll(losses.Lost)...)
		c.Unconfirmed = append(c.Unconfirmed, identifyAll(losses.Unconfirmed)...)
	}
}
