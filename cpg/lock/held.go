package lock

import (
	"context"
	"time"

	"github.com/go-corosync/corosync/cpg/lock/internal/clock"
	"github.com/go-corosync/corosync/cpg/lock/internal/core"
	"github.com/go-corosync/corosync/cpg/lock/internal/table"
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
	request    core.Request
	cause      error // why the lock is over, or nil
	ctx        context.Context
	cancels    []context.CancelCauseFunc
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
// [context.Cause] wraps [ErrLost] and the reason. Stop within [Config.StopTime] then.
//
// Each call of its methods compares the lease with the clock. So after a pause of the process,
// the first look finds it ended. A context that is derived from it ends a moment later.
func (h *Held) Context() context.Context {
	if h.isZero() {
		return wait.EndedPeriod(wrap("hold", errs.ErrZeroHandle)).Context(context.Background())
	}
	h.space.mu.Lock()
	defer h.space.mu.Unlock()
	if h.ctx == nil {
		h.ctx = h.adopt(context.WithCancelCause(context.Background()))
	}
	return h.ctx
}

// bind returns a child of parent that ends with the lock.
func (h *Held) bind(parent context.Context) (context.Context, context.CancelFunc) {
	// Cancelling a context calls its parent, which may be another lock's and take mu. So the
	// one that is cancelled under mu has a plain parent.
	plain, release := context.WithCancel(parent)
	h.space.mu.Lock()
	defer h.space.mu.Unlock()
	return h.adopt(context.WithCancelCause(plain)), release
}

func (h *Held) adopt(ctx context.Context, cancel context.CancelCauseFunc) context.Context {
	if h.cancels = append(h.cancels, cancel); h.cause != nil {
		cancel(wrap("hold", h.cause))
	}
	return leaseContext{ctx, h.space}
}

// A leaseContext does not rely on a timer, which after a pause may fire too late.
type leaseContext struct {
	context.Context
	space *Space
}

func (c leaseContext) check() context.Context {
	if c.Context.Err() == nil {
		c.space.checkLease()
	}
	return c.Context
}

func (c leaseContext) Err() error            { return c.check().Err() }
func (c leaseContext) Done() <-chan struct{} { return c.check().Done() }

// Value is what [context.Cause] calls.
func (c leaseContext) Value(key any) any { return c.check().Value(key) }

// Expiry returns the present end of the lease, which each renewal moves on. It is zero once
// the lock is lost or unlocked. Pass it to what must stop without this process, such as a
// child or an address, and allow for that in [Config.StopTime]. Set [Config.SharesLease] if
// you do. A call turns that on too, but only for the members that hear of it.
func (h *Held) Expiry() time.Time {
	if h.isZero() {
		return time.Time{}
	}
	h.space.checkLease()
	h.space.mu.Lock()
	defer h.space.mu.Unlock()
	if h.cause != nil {
		return time.Time{}
	}
	expiry := h.space.core.Expiry()
	h.space.core.ShareLease()
	h.space.flush()
	return clock.Time(expiry)
}

// Value returns the lock's value block as of the grant or the last conversion to a stronger
// mode, or what SetValue has set since. The block belongs to the name. It begins empty, and
// lasts while anybody holds or awaits the lock, in any mode. It is not valid from when a
// holder that could write was lost until the next SetValue.
func (h *Held) Value() (value []byte, valid bool) {
	if h.isZero() {
		return nil, false
	}
	h.space.mu.Lock()
	defer h.space.mu.Unlock()
	return append(value, h.request.Block.Value...), !h.request.Block.Invalid
}

// SetValue sets the value block, to at most [MaxBlockBytes]. That takes ProtectedWrite or
// Exclusive. Others see it from the unlock, [Space.Leave] or the next conversion to a weaker mode.
func (h *Held) SetValue(value []byte) error {
	const op = "set value"
	if h.isZero() {
		return wrap(op, errs.ErrZeroHandle)
	}
	h.space.checkLease()
	h.space.mu.Lock()
	defer h.space.mu.Unlock()
	switch {
	case h.cause != nil:
		return wrap(op, h.cause)
	case len(value) > MaxBlockBytes:
		return wrap(op, errs.Invalid("the value has %d bytes, and may have at most %d", len(value), MaxBlockBytes))
	case !h.request.Mode.Writes():
		return wrap(op, errs.Invalid("the lock is held as %v, and only protected-write and exclusive can write", Mode(h.request.Mode)))
	}
	h.request.SetBlock(string(value))
	return nil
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
	return h.request.Token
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
	if h.request.Wanted {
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
	s := h.space
	s.checkLease()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch err := mode.check(); {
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
	err := s.core.Convert(&h.request, table.Mode(mode), clock.Now())
	if err != nil {
		h.conversion = nil
	}
	s.flush()
	return c, err
}

// withdraw ends a wait, unless it has been answered.
func (h *Held) withdraw(why error, answered <-chan struct{}) {
	s := h.space
	s.mu.Lock()
	defer s.mu.Unlock()
	if !wait.IsClosed(answered) {
		s.core.Withdraw(&h.request, s.core.Explain(why, &h.request))
		s.flush()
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
	// A writer that was lost must not set the value block, so for that a suspend must count too.
	if h.request.Written || s.lapsed(s.roughNow()) {
		s.flush()
	}
	h.end(errUnlocked)
	s.core.Unlock(&h.request, errUnlocked)
	s.flushRequest()
	delete(s.requests, h.request.ID)
}

// take passes a notice on to whoever waits for it.
func (h *Held) take(n core.Notice) {
	switch n.Kind {
	case core.Decided:
		if h.denial = n.Err; n.Err != nil {
			delete(h.space.requests, n.ID)
		}
		close(h.answered)
	case core.Converted:
		h.conversion.err = n.Err
		close(h.conversion.answered)
		h.conversion = nil
	case core.Wanted:
		if h.wanted != nil {
			close(h.wanted)
			h.wanted = nil
		}
	case core.Lost:
		h.end(n.Err)
	}
}

func (h *Held) end(why error) {
	if h.cause == nil {
		h.cause = why
		for _, cancel := range h.cancels {
			cancel(wrap("hold", why))
		}
	}
}
