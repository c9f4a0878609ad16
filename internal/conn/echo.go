package conn

import (
	"context"
	"time"
)

// echoLimit is the longest time for which a caller reads in AwaitEcho. Setting a timer
// can wake another thread, so one deadline serves all calls until half of it is over.
const echoLimit = 100 * time.Millisecond

// A poller lets one goroutine at a time sleep until the daemon notifies or hangs up.
type poller interface {
	setNotifications(on bool)
	// wait calls done now and after each notification or hang-up, until that reports
	// true. It reports false if the deadline has passed first.
	wait(done func(uintptr) bool) bool
	setDeadline(time.Time)
	// interrupt moves the deadline into the past. It may be called at any time.
	interrupt()
	close()
}

// An echoWaiter is what AwaitEcho keeps from call to call, so that it sets few timers and
// allocates nothing. Its fields are under readMu.
type echoWaiter struct {
	poller
	read      func(uintptr) bool // It dispatches, and reports whether there was anything new.
	deadline  time.Time
	listening bool // Its notifications are on. They stay so until the connection's goroutine reads.

	lastDone <-chan struct{} // that of the last caller's context
	unwatch  func() bool     // It is nil unless the end of that context interrupts.
}

// AwaitEcho lets a caller that would sleep until a lone echo comes read the events in
// its own goroutine, and reports whether it has. The echo then wakes one thread, where
// a hand-over from the connection's goroutine would wake a second.
//
// It returns when done reports true, ctx or the connection ends, or the echo is no longer
// the only one due. It may return sooner, as when somebody else is reading, and the caller
// must then wait as usual. It calls done under the reader's lock.
func (r *Reader) AwaitEcho(ctx context.Context, done func() bool) bool {
	if r.echoesDue.Load() != 1 || !r.readMu.TryLock() {
		return false
	}
	defer r.readMu.Unlock()
	w := r.echoWaiter()
	if w == nil {
		return false
	}
	if now := time.Now(); w.deadline.Sub(now) < echoLimit/2 {
		w.deadline = now.Add(echoLimit)
		w.setDeadline(w.deadline) // This undoes an interrupt, so the loop looks for its reasons first.
	}
	if repeated := w.watch(ctx); !repeated {
		defer w.stopWatching()
	}

	r.conn.t.setNotifications(false)
	w.listen(true)
	for r.echoesDue.Load() == 1 && !done() && ctx.Err() == nil && r.conn.Err() == nil {
		if !w.wait(w.read) {
			w.deadline = time.Time{}
			break
		}
	}
	r.resumeNotifications()
	r.dispatch()
	return true
}

// echoWaiter returns nil if there is no handler, the connection has ended, or the
// process has no descriptor to spare.
func (r *Reader) echoWaiter() *echoWaiter {
	if r.handler == nil || r.conn.Err() != nil {
		return nil
	}
	if w := r.waiter.Load(); w != nil {
		return w
	}
	p, err := r.conn.t.newPoller()
	if err != nil {
		return nil
	}
	w := &echoWaiter{poller: p, listening: true, read: func(uintptr) bool {
		r.drainNotifications()
		told := r.changesTold
		return r.dispatch() > 0 || r.changesTold != told || r.conn.Err() != nil
	}}
	r.waiter.Store(w)
	return w
}

func (w *echoWaiter) listen(on bool) {
	if w != nil && w.listening != on {
		w.listening = on
		w.setNotifications(on)
	}
}

// watch has the end of ctx interrupt the wait, and reports whether the last caller had
// the same context. Such a one stays watched after the call, since watching allocates.
// A context for a single call does not, since its end would interrupt the next call.
func (w *echoWaiter) watch(ctx context.Context) (repeated bool) {
	done := ctx.Done()
	if repeated = done == w.lastDone; !repeated {
		w.stopWatching()
		w.lastDone = done
	}
	if done != nil && w.unwatch == nil {
		w.unwatch = context.AfterFunc(ctx, w.interrupt)
	}
	return repeated
}

func (w *echoWaiter) stopWatching() {
	if w.unwatch != nil {
		w.unwatch()
		w.unwatch = nil
	}
}

func (w *echoWaiter) close() {
	w.stopWatching()
	w.poller.close()
}
