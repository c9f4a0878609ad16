package lock

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg/lock/internal/clock"
	"github.com/go-corosync/corosync/cpg/lock/internal/core"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/ipc"
)

var errLapsed = errors.New("a member on that node was heard before the others had the confirmation; check the node, and confirm again")

// ConfirmFenced tells all members that a node can do no more harm, in place of a
// call of [Config.Fence] that has succeeded. It is for an operator who has switched
// the node off by hand. A false confirmation lets two holders overlap.
//
// It returns once the fence is no longer due, and also ends a node's [Config.StartupGrace].
// If there was nothing to confirm, the error wraps [ipc.ErrInvalid], and without quorum
// [ErrUnavailable]. If ctx ends first, the confirmation still takes effect. It counts only
// for the members that had gone from that node by then.
func (s *Space) ConfirmFenced(ctx context.Context, node ipc.NodeID) error {
	const op = "confirm fenced"
	if err := s.check(ctx); err != nil {
		return wrap(op, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	targets, err := s.core.Confirm(node)
	if err != nil {
		return wrap(op, err)
	}
	s.flush()
	var done, lapsed bool
	if err := s.await(ctx, func() bool { done, lapsed = s.core.Confirmed(targets); return done || lapsed }); err != nil {
		return wrap(op, errs.Unconfirmed(err))
	}
	if lapsed {
		return wrap(op, errs.Mark(errLapsed, ErrUnavailable))
	}
	s.log.Warn("a fence was confirmed by hand", "node", node)
	s.report(Event{Kind: Fenced, Node: node})
	return nil
}

type nodeNameKey struct{}

// NodeName returns the name of the node that a call of [Config.Fence] is for, given that
// call's context. It is the name in corosync.conf, or else the first address. It is empty if
// this member has never seen the node configured.
func NodeName(ctx context.Context) string {
	name, _ := ctx.Value(nodeNameKey{}).(string)
	return name
}

// setFences starts the calls that are new, and cancels those that are no longer listed. The
// caller holds mu.
func (s *Space) setFences(calls []core.FenceCall) {
	for call, cancel := range s.fences {
		if !slices.Contains(calls, call) {
			cancel()
			delete(s.fences, call)
		}
	}
	for _, call := range calls {
		if s.fences[call] == nil {
			ctx, cancel := context.WithCancel(context.Background())
			s.fences[call] = cancel
			s.fencing.Go(func() { s.fence(ctx, call) })
		}
	}
}

func (s *Space) fence(ctx context.Context, call core.FenceCall) {
	asking, cancel := context.WithTimeout(ctx, askLimit)
	_ = s.readCluster(asking, true) // What cannot be read must not hold up a fence.
	cancel()
	s.mu.Lock()
	named := context.WithValue(ctx, nodeNameKey{}, s.names[call.Node])
	s.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	e := Event{Kind: Fenced, Node: call.Node}
	if err := s.config.Fence(named, call.Node); err != nil {
		e.Kind, e.Err = FenceFailed, errs.Mark(errors.New(err.Error()), err) // Its Error method must not run under the lock.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.core.Fenced(call, e.Err, clock.Now()) {
		s.report(e)
	}
	s.flush()
}

// awaitFences waits a moment for the calls that were cancelled.
func (s *Space) awaitFences() {
	done := make(chan struct{})
	go func() {
		s.fencing.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(fenceExitLimit):
	}
}
