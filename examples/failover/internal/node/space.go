package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
	"github.com/go-corosync/corosync/ipc"
)

// This file joins and leaves the lock space, and passes its lease on.

const spaceName = "failover"

// A space is this process's part in the lock space.
type space struct {
	*lock.Space // It is nil while the process is not a member.
	protection
	busy      bool               // A join, a leave or the taking of a lock is under way.
	stopJoin  context.CancelFunc // It is nil unless that is a join.
	joined    atomic.Bool        // It has been a member.
	renewals  uint64
	suspended bool // The services do not follow the lease.
	// abandoned is set from when the space was closed over a failed stop until all services have stopped.
	abandoned bool
	// confirmed is the node of an operator's confirmation, and failedFence that of the last fence if it has failed.
	confirmed, failedFence ipc.NodeID
	marker                 *lock.Held // see abandon
}

func (s *space) isOut() bool { return s.Space == nil && !s.busy }

func (s *space) describe() policy.Lock {
	if s.Space == nil {
		if s.busy {
			return policy.Lock{State: lock.StateChanging.String()}
		}
		return policy.Lock{State: lock.StateDisconnected.String()}
	}
	now := s.Status()
	l := policy.Lock{State: now.State.String(), Problem: lockhost.Problem(now), View: now.View, Fencing: now.Fencing}
	if now.State == lock.StateDisconnected || now.State == lock.StateInquorate || now.State == lock.StateIncompatible {
		return l
	}
	for _, m := range now.Members { // During a change, those of the last view stand.
		if !slices.Contains(now.Silent, m.Member) {
			l.Online = append(l.Online, m.Member)
		}
	}
	return l
}

func (p *process) renew() {
	s := &p.space
	if stats := s.Stats(); !s.suspended && !stats.Expiry.IsZero() && stats.Renewals != s.renewals {
		s.renewals = stats.Renewals
		p.host.Renew(stats.Expiry)
	}
}

func (p *process) steerSpace(out policy.Output) {
	s := &p.space
	if !out.Blocked {
		s.marker.Unlock()
		s.marker = nil
	}
	if s.abandoned && !out.Blocked && !p.holdsLocks() {
		s.abandoned = false
	}
	switch {
	case !out.Join && s.stopJoin != nil:
		s.stopJoin()
	case s.busy, s.abandoned:
	case s.Space == nil:
		if out.Join && p.peers.connected {
			p.join()
		}
	case !out.Join:
		p.leave()
	case out.Blocked:
		p.abandon(out.Report.Online)
	}
}

func (p *process) holdsLocks() bool {
	for _, w := range p.workers {
		if w.request != nil {
			return true
		}
	}
	return false
}

func (p *process) join() {
	s := &p.space
	events := make(chan lock.Event, 1024)
	c := p.lockConfig(events)
	ctx, cancel := context.WithCancel(p.ctx)
	s.busy, s.stopJoin = true, cancel
	go func() {
		defer cancel()
		joined, err := lock.Join(ctx, spaceName, &c)
		cancelled := ctx.Err() != nil
		p.post(func() {
			s.Space, s.busy, s.stopJoin, s.renewals = joined, false, nil, 0
			if err != nil && !cancelled {
				p.quit(err)
			}
		})
		if err == nil {
			s.joined.Store(true)
			go p.reportEvents(joined, events)
			p.follow(joined)
		}
	}()
}

// follow has the loop look at each change of a space's status, until that ends.
func (p *process) follow(joined *lock.Space) {
	for range joined.Watch(p.ctx) {
		p.post(func() {})
	}
	<-joined.Done()
	p.post(func() {
		if p.space.Space == joined {
			p.space.Space = nil
			p.quit(joined.Err())
		}
	})
}

func (p *process) reportEvents(joined *lock.Space, events <-chan lock.Event) {
	for {
		select {
		case e := <-events:
			if p.out.Event(e); e.Kind == lock.Fenced || e.Kind == lock.FenceFailed {
				p.post(func() { p.noteFence(e) })
			}
		case <-joined.Done():
			if len(events) == 0 {
				return
			}
		}
	}
}

// noteFence adds the outcome of a fence to the history. Of the failures in a row it notes the first.
func (p *process) noteFence(e lock.Event) {
	s, by := &p.space, "by "+p.nodes.Label(p.peers.self.Node)
	switch {
	case e.Kind == lock.Fenced:
		p.policy.Fenced(e.Node)
		if s.failedFence = 0; s.confirmed == e.Node {
			s.confirmed = 0
		} else {
			p.record(control.Event{Kind: "fenced", Node: e.Node, Why: by})
		}
	case s.failedFence != e.Node:
		s.failedFence = e.Node
		p.record(control.Event{Kind: "fence-failed", Node: e.Node, Why: by + ": " + e.Err.Error()})
	}
}

// end takes the space away from the loop, and ends it in the background.
func (p *process) end(how func(*lock.Space)) {
	s := &p.space
	joined := s.Space
	s.Space, s.busy = nil, true
	go func() {
		how(joined)
		p.post(func() { s.busy = false })
	}()
}

func (p *process) leave() {
	p.end(func(joined *lock.Space) {
		ctx, cancel := context.WithTimeout(p.ctx, joined.Stats().Lease) // The loss of another node holds it up for nearly that long.
		defer cancel()
		if err := joined.Leave(ctx); err != nil {
			p.out.Log.Warn("could not leave cleanly, so the other nodes may fence this one", "cause", lockhost.Explain(err))
		}
		<-joined.Done()
	})
}

// abandon stops renewing after a failed stop, so that this node is reset or fenced. If nothing
// could do that, it keeps its locks.
func (p *process) abandon(online []cpg.Member) {
	s := &p.space
	witnessed := slices.ContainsFunc(online, func(m cpg.Member) bool { return m.Node != p.peers.self.Node })
	switch {
	case p.Config.Watchdog == "" && (s.fence.Load() == nil || !witnessed):
	case s.Stats().Held > 0:
		p.out.Log.Error("a stop has failed, so this node stops renewing its lease, and is reset or fenced")
		s.abandoned = true
		p.end(func(joined *lock.Space) { _ = joined.Close() })
	case online != nil: // A member that holds nothing is left alone.
		joined, name := s.Space, fmt.Sprint("\x00blocked/", p.peers.self)
		s.busy = true
		go func() {
			ctx, cancel := context.WithTimeout(p.ctx, time.Second)
			defer cancel()
			marker, err := joined.Lock(ctx, name, lock.Shared)
			if err != nil {
				<-ctx.Done()
			}
			p.post(func() { s.marker, s.busy = marker, false })
		}()
	}
}

// confirm takes an operator's word that a node is off. If a service has awaited that, the lock space need not have.
func (p *process) confirm(request control.Message, awaited bool) {
	s, label := &p.space, p.nodes.Label(request.Node)
	if s.Status().View != request.View {
		p.answer(request, errors.New("the members have changed meanwhile; look at the status, and try again"))
		return
	}
	joined := s.Space
	awaited = p.policy.Fenced(request.Node) || awaited
	s.confirmed = request.Node
	go func() {
		ctx, cancel := context.WithTimeout(p.ctx, 30*time.Second)
		defer cancel()
		err := joined.ConfirmFenced(ctx, request.Node)
		p.post(func() {
			if err != nil {
				s.confirmed = 0
			}
			switch {
			case err == nil || awaited:
				p.record(control.Event{Kind: "confirmed", Node: request.Node, Why: "an operator has said that it is off"})
				err = nil
			case errors.Is(err, ipc.ErrInvalid):
				err = fmt.Errorf("%s is not waiting to be fenced; the state is %q", label, joined.Status().State)
			}
			p.answer(request, lockhost.Explain(err))
		})
	}()
}
