package conn

import (
	"context"
	"sync"
	"time"
)

const (
	minPause    = 100 * time.Microsecond
	maxPause    = 20 * time.Millisecond
	firstReport = time.Second // each later report comes after twice the time
)

// A Wait is the waiting that one operation does. It ends with the caller's
// context or the connection, logs when it takes long, and gives errors that
// say what was awaited, for how long, and what stood in the way.
type Wait struct {
	c        *Conn
	end      context.Context
	start    time.Time
	pause    time.Duration
	reported time.Duration
	refused  bool // the daemon has answered TRY_AGAIN
	calling  bool // it is that of a Call
	quiet    bool
}

// NewWait returns a Wait that also ends with end, which is the connection's
// context or a child of it.
func (c *Conn) NewWait(end context.Context) Wait { return Wait{c: c, end: end} }

func (w *Wait) begin() {
	if w.start.IsZero() {
		w.start = time.Now()
	}
}

// Check returns an error if the wait has ended.
func (w *Wait) Check(ctx context.Context, what string) error {
	if err := Cause(w.end); err != nil || ctx.Err() == nil {
		return err
	}
	if w.start.IsZero() {
		return ctx.Err()
	}
	return Expired{ctx.Err(), w.elapsed(), what, w.hindrance()}
}

func (w *Wait) elapsed() time.Duration { return time.Since(w.start).Round(time.Millisecond) }

func (w *Wait) hindrance() error {
	switch {
	case w.c.Stalled():
		return ErrStalled
	case w.c.FlowControl():
		return errFlowControl
	case w.refused:
		return CodeTryAgain
	case w.calling && w.elapsed() >= firstReport && w.c.inspect(transport.unread):
		return ErrStalled // which a client, having no probe, can only infer
	}
	return nil
}

// report logs the wait if that is due.
func (w *Wait) report(what string) {
	waited := w.elapsed()
	if w.quiet || waited < max(firstReport, 2*w.reported) {
		return
	}
	w.reported = waited
	log := w.c.log.With("waited", waited)
	if why := w.hindrance(); why != nil {
		log = log.With("cause", why)
	}
	log.Warn("waiting for " + what)
}

// Pause sleeps a little longer each time, for a change that nothing signals.
func (w *Wait) Pause(ctx context.Context, what string) error {
	w.pause = min(max(2*w.pause, minPause), maxPause)
	_, err := w.sleep(ctx, what, w.pause, nil)
	return err
}

// For waits until it has received from ready.
func (w *Wait) For(ctx context.Context, what string, ready <-chan struct{}) error {
	for {
		if ok, err := w.sleep(ctx, what, max(firstReport, w.reported), ready); ok || err != nil {
			return err
		}
	}
}

var timers = sync.Pool{New: func() any { return time.NewTimer(time.Hour) }}

func (w *Wait) sleep(ctx context.Context, what string, limit time.Duration, ready <-chan struct{}) (bool, error) {
	w.begin()
	timer := timers.Get().(*time.Timer)
	defer timers.Put(timer)
	defer timer.Stop()
	timer.Reset(limit)
	select {
	case <-ready:
		return true, nil
	case <-timer.C:
		w.report(what)
	case <-ctx.Done():
	case <-w.end.Done():
	}
	return false, w.Check(ctx, what)
}

// Signal leaves a token in ch, which has room for one, unless one is there.
func Signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// A Lock is a fair mutex that can be waited for under a context. Receiving
// from it acquires it.
type Lock chan struct{}

// NewLock returns a Lock that is free.
func NewLock() Lock {
	l := make(Lock, 1)
	l.Release()
	return l
}

// Acquire takes the lock, as a part of w.
func (l Lock) Acquire(ctx context.Context, w *Wait, what string) error {
	select {
	case <-l:
		return nil
	default:
		return w.For(ctx, what, l)
	}
}

// Release frees the lock.
func (l Lock) Release() { l <- struct{}{} }

// Either returns a child of ctx that also ends with other, and with its cause.
func Either(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
