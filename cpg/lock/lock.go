package lock

import (
	"context"
	"errors"
	"os"

	"github.com/go-corosync/corosync/cpg/lock/internal/core"
	"github.com/go-corosync/corosync/cpg/lock/internal/table"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
)

var ownPID = uint32(os.Getpid())

// Do runs f under a lock, and unlocks when f returns. It waits as [Space.Lock] does. The
// context of f ends with ctx, and when the lock is lost: f must then return within
// [Config.StopTime]. Do returns the error of f, joined with the loss if there was one.
//
// If f panics, nobody knows what it has left running. So that counts as a crash: the lock
// is not unlocked, the space is closed, and the panic goes on.
func (s *Space) Do(ctx context.Context, name string, mode Mode, f func(context.Context, *Held) error) error {
	if f == nil {
		return wrap("request", errs.Invalid("the function is nil"))
	}
	h, err := s.Lock(ctx, name, mode)
	if err != nil {
		return err
	}
	ctx, release := h.bind(ctx)
	defer release()
	returned := false
	defer func() {
		if !returned {
			s.fail(errPanic)
		}
	}()
	err = f(ctx, h)
	returned = true
	loss := context.Cause(h.Context())
	if h.Unlock(); errors.Is(loss, ErrLost) && !errors.Is(err, ErrLost) {
		return errors.Join(err, loss)
	}
	return err
}

// Lock waits until it has the lock of that name in a mode. Locks are granted in order
// of request, so none overtakes an earlier one that waits; only [Null] is granted at
// once. The wait lasts through partitions and restarts of corosync.
//
// The context bounds only the wait. After an error nothing is held or queued. Locks are
// not reentrant: a second request of this process waits as any other does.
func (s *Space) Lock(ctx context.Context, name string, mode Mode) (*Held, error) {
	return s.acquire(ctx, Request{Name: name, Mode: mode, PID: ownPID})
}

// TryLock is [Space.Lock] that fails with [ErrTaken] if it would have to wait for other
// holders or waiters, and with [ErrUnavailable] if nothing can be granted. It does wait
// for the cluster's answer, for up to 5 s through a change of members, and for the time
// that a space's first members give earlier holders to stop. It does not wait for a fence,
// or through [Config.StartupGrace]: the error then names the node.
func (s *Space) TryLock(ctx context.Context, name string, mode Mode) (*Held, error) {
	return s.acquire(ctx, Request{Name: name, Mode: mode, Try: true, PID: ownPID})
}

func (s *Space) acquire(ctx context.Context, r Request) (*Held, error) {
	if err := s.check(ctx); err != nil {
		return nil, wrap("request", err)
	}
	p, err := s.Enqueue(r)
	if err != nil {
		return nil, err
	}
	return p.Wait(ctx)
}

// Enqueue asks for a lock, and does not wait for the answer. It is for a server that
// must keep its clients' requests in order: they queue in the order of the calls.
// Each [Pending] must be ended by Wait or Cancel.
func (s *Space) Enqueue(r Request) (*Pending, error) {
	if err := s.check(context.Background()); err != nil {
		return nil, wrap("request", err)
	}
	if err := r.check(); err != nil {
		return nil, wrap("request", err)
	}
	p := &Pending{held: Held{space: s, answered: make(chan struct{})}}
	h := &p.held
	h.request = core.Request{Name: r.Name, Value: string(r.Value), Mode: table.Mode(r.Mode), Try: r.Try, PID: r.PID}
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.core.Lock(&h.request, s.roughNow())
	if err == nil {
		s.requests[h.request.ID] = h
	}
	if s.flushRequest(); err != nil {
		return nil, wrap("request", err)
	}
	return p, nil
}

// A Pending is a request that has its place in the queue. Its methods are safe for
// concurrent use.
type Pending struct{ held Held }

// Done returns a channel that is closed once the request is granted or has failed.
func (p *Pending) Done() <-chan struct{} {
	if p == nil || p.held.space == nil {
		return wait.Closed
	}
	return p.held.answered
}

// Wait waits for the answer, and is otherwise [Space.Lock]. If ctx ends first, the
// request is withdrawn. Further calls give the same answer.
func (p *Pending) Wait(ctx context.Context) (*Held, error) {
	if p == nil || p.held.space == nil {
		return nil, wrap("request", errs.ErrZeroHandle)
	}
	h := &p.held
	select {
	case <-h.answered:
	case <-ctx.Done():
		h.withdraw(ctx.Err(), h.answered)
	}
	if h.denial != nil {
		return nil, wrap("request", h.denial)
	}
	return h, nil
}

// Cancel withdraws the request, or unlocks it if it has been granted. It never waits.
func (p *Pending) Cancel() {
	if p != nil {
		p.held.Unlock()
	}
}

// Flush waits until this member's unlocks and conversions so far have gone round the
// cluster, so that no later try on any node finds the old locks. It does not wait while
// this node is without quorum.
func (s *Space) Flush(ctx context.Context) error {
	if err := s.check(ctx); err != nil {
		return wrap("flush", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	target, _ := s.core.Progress()
	return wrap("flush", s.await(ctx, func() bool {
		_, settled := s.core.Progress()
		return settled >= target
	}))
}
