package lock

import (
	"context"
	"time"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
)

// A Held is a lock that was granted. It must be unlocked, also after it is lost. Its
// methods are safe for concurrent use.
type Held struct {
	space    *Space
	answered chan struct{}
	denial   error // It is set before answered is closed.

	// The fields below are under the space's lock. Most locks never need the
	// context or the channels, so these are made on demand.
	request    request
	cause      error // why the lock is over, or nil
	ctx        context.Context
	cancel     context.CancelCauseFunc
	wanted     chan struct{}
	conversion *conversion
}

// A conversion is a call of Convert that waits.
type conversion struct {
	answered chan struct{}
	err      error
}

func (h *Held) isZero() bool { return h == nil || h.space == nil }

// Context returns a context that ends when the lock is lost or unlocked. After a loss,
// [context.Cause] wraps [ErrLost] and the reason. Stop using the lock at once then.
func (h *Held) Context() context.Context {
	if h.isZero() {
		return wait.EndedPeriod(wrap("hold", errs.ErrZeroHandle)).Context(context.Background())
	}
	h.space.mu.Lock()
	defer h.space.mu.Unlock()
	if h.ctx == nil {
		h.ctx, h.cancel = context.WithCancelCause(context.Background())
		if h.cause != nil {
			h.cancel(wrap("hold", h.cause))
		}
	}
	return h.ctx
}

// Token returns the fencing token of the latest grant of, or conversion to, Exclusive.
// It is 0 if there has been none. A name's tokens rise, though not by one, so a resource
// that refuses tokens below the highest it has seen is safe from an earlier holder.
func (h *Held) Token() uint64 {
	if h.isZero() {
		return 0
	}
	h.space.mu.Lock()
	defer h.space.mu.Unlock()
	return h.request.token
}

// Wanted returns a channel that is closed once another request waits for this lock's
// present mode. A try does not count. So a holder can keep a lock, and what it has
// cached under it, until somebody else needs it. Call Wanted again after a conversion.
// A loss or an unlock does not close the channel, so wait for [Held.Context] too.
func (h *Held) Wanted() <-chan struct{} {
	if h.isZero() {
		return wait.Closed
	}
	h.space.mu.Lock()
	defer h.space.mu.Unlock()
	if h.request.wanted {
		return wait.Closed
	}
	if h.wanted == nil {
		h.wanted = make(chan struct{})
	}
	return h.wanted
}

// Convert changes the lock's mode, and keeps the lock meanwhile. A conversion to a
// weaker mode never waits. Any other waits only for the holders that do not admit the
// new mode, and so goes before requests for the lock. If one of those holders waits for
// this one in turn, the error wraps [ErrDeadlock].
//
// After any error the lock is as it was, unless that wraps [ErrLost] or, after Unlock,
// [ipc.ErrClosed]. Only one conversion can wait at a time.
func (h *Held) Convert(ctx context.Context, mode Mode) error {
	if h.isZero() {
		return wrap("convert", errs.ErrZeroHandle)
	}
	c, err := h.beginConversion(ctx.Err(), mode)
	if err != nil {
		return wrap("convert", err)
	}
	select {
	case <-c.answered:
	case <-ctx.Done():
		h.withdraw(ctx.Err(), c.answered)
	}
	return wrap("convert", c.err)
}

func (h *Held) beginConversion(expired error, mode Mode) (*conversion, error) {
	s, now := h.space, time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch err := checkMode(mode); {
	case err != nil:
		return nil, err
	case h.cause != nil:
		return nil, h.cause
	case expired != nil:
		return nil, expired
	case h.conversion != nil:
		return nil, errs.Invalid("another conversion of this lock is under way")
	}
	c := &conversion{answered: make(chan struct{})}
	h.conversion = c
	if err := s.machine.convert(&h.request, mode, now); err != nil {
		h.conversion = nil
		return nil, err
	}
	s.afterInput()
	return c, nil
}

// withdraw ends a wait, unless it has been answered.
func (h *Held) withdraw(why error, answered <-chan struct{}) {
	s := h.space
	s.mu.Lock()
	defer s.mu.Unlock()
	if !wait.IsClosed(answered) {
		s.machine.withdraw(&h.request, s.explain(why))
		s.afterInput()
	}
}

// Unlock gives the lock up, and ends its context. It never waits, and may be called
// twice. A later request of this process finds the lock given up; for those of other
// processes, see [Space.Flush].
//
// A lock that was lost still counts as held until it is unlocked, in every view that
// includes this member.
func (h *Held) Unlock() {
	if h.isZero() {
		return
	}
	s := h.space
	s.mu.Lock()
	defer s.mu.Unlock()
	h.lost(errUnlocked)
	s.machine.unlock(&h.request, errUnlocked)
	s.afterInput()
}

// The methods below implement client.

func (h *Held) decided(err error) {
	h.denial = err
	close(h.answered)
}

func (h *Held) converted(err error) {
	h.conversion.err = err
	close(h.conversion.answered)
	h.conversion = nil
}

func (h *Held) becameWanted() {
	if h.wanted != nil {
		close(h.wanted)
		h.wanted = nil
	}
}

func (h *Held) lost(why error) {
	if h.cause == nil {
		h.cause = why
		if h.cancel != nil {
			h.cancel(wrap("hold", why))
		}
	}
}
