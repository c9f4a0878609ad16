package conn

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/internal/wait"
)

const (
	// backlog is how many echoes must be due before events are left to gather
	// for batchPause. The daemon needs about that long to deliver them.
	backlog    = 256
	batchPause = time.Millisecond
)

// AllWaiting is a limit that takes all waiting events, since no connection holds so many.
const AllWaiting = 1 << 16

// A Handler takes a connection's events. Its methods are called under the
// reader's lock, so they must not block or close the connection.
type Handler interface {
	// Event takes an event, which is valid only during the call.
	Event(msg []byte)
	// Stall says why the daemon counts as stalled, or with nil that it no
	// longer does. The two alternate.
	Stall(cause error)
}

// A Reader reads a connection's events. Whoever holds readMu does the
// reading, and dispatch is the one call that hands events to the handler.
//
// The connection's goroutine reads when the daemon notifies it. Waking it is
// expensive for both sides, so there are two cases in which the holder of readMu
// turns notifications off: a caller waits for its echo itself, or the goroutine
// lets a backlog gather. They are always on again before readMu is released.
type Reader struct {
	conn    *Conn
	arrived chan struct{} // Without a handler, this wakes Recv.

	echoesDue    atomic.Int32
	stallChanges atomic.Uint64 // It is odd during a stall.
	stallCause   atomic.Pointer[error]
	waiter       atomic.Pointer[echoWaiter] // The first AwaitEcho makes it.

	readMu      sync.Mutex
	handler     Handler
	pass        func(msg []byte) error // It calls handler.Event, and is kept so that dispatch allocates nothing.
	changesTold uint64
}

// run is the connection's goroutine. It ends with the connection, after it has
// dispatched the events that had arrived by then.
func (r *Reader) run() {
	for ended := false; !ended; {
		r.conn.t.awaitNotifications(func() bool {
			r.readMu.Lock()
			defer r.readMu.Unlock()
			r.waiter.Load().listen(false) // They would wake a thread during a backlog.
			r.drainNotifications()
			ended = r.conn.Err() != nil
			for r.dispatch() > 0 && r.echoesDue.Load() >= backlog && r.conn.Err() == nil {
				r.conn.t.setNotifications(false)
				time.Sleep(batchPause)
				r.resumeNotifications()
			}
			return ended
		})
	}
}

// drainNotifications ends the connection if the daemon has hung up.
func (r *Reader) drainNotifications() { _ = r.conn.Fail(r.conn.t.drainNotifications()) }

// resumeNotifications turns them on again. Those that came meanwhile wake
// nobody, so it drains them, and its caller must dispatch.
func (r *Reader) resumeNotifications() {
	r.conn.t.setNotifications(true)
	r.drainNotifications()
}

// dispatch hands the waiting events to the handler, and returns their number.
// Changes of the stall follow, since the daemon sent the events before those.
// The caller holds readMu.
func (r *Reader) dispatch() int {
	if r.handler == nil {
		wait.Signal(r.arrived)
		return 0
	}
	changes := r.stallChanges.Load()
	n, err := r.conn.t.events(AllWaiting, r.pass)
	if err != nil {
		r.handler = nil // An event was bad, and passing on later ones would hide the gap.
		_ = r.conn.Fail(err)
		return 0
	}
	r.tellStalls(changes)
	return n
}

func (r *Reader) tellStalls(changes uint64) {
	for ; r.changesTold < changes; r.changesTold++ {
		if r.changesTold%2 == 0 {
			r.handler.Stall(*r.stallCause.Load())
		} else {
			r.handler.Stall(nil)
		}
	}
}

// Listen has all events passed to h from here on, and passes those that are
// waiting before it returns. A stall that is under way comes first, because a
// daemon that has just woken up still describes its old ring. If h is nil, events
// are left for [Reader.ReadEvents] and [Reader.Recv].
func (r *Reader) Listen(h Handler) {
	r.readMu.Lock()
	defer r.readMu.Unlock()
	if r.conn.closed {
		return
	}
	r.handler = h
	if h != nil {
		r.pass = func(msg []byte) error {
			h.Event(msg)
			return nil
		}
		changes := r.stallChanges.Load()
		r.changesTold = changes - changes%2
		r.tellStalls(changes)
		r.dispatch()
	}
}

// SetStalled records why the daemon counts as stalled, or with nil that it no
// longer does. It does not wait for the handler. Calls must not overlap.
func (r *Reader) SetStalled(cause error) {
	if cause != nil {
		r.stallCause.Store(&cause)
	}
	if r.Stalled() != (cause != nil) {
		r.stallChanges.Add(1)
		r.interrupt()
	}
}

// interrupt wakes the connection's goroutine, and a caller in AwaitEcho.
func (r *Reader) interrupt() {
	r.conn.t.interrupt()
	if w := r.waiter.Load(); w != nil {
		w.interrupt()
	}
}

// Stalled reports whether the daemon counts as stalled.
func (r *Reader) Stalled() bool { return r.stallChanges.Load()%2 == 1 }

// SetEchoesDue tells the reader how many of this side's messages are in flight.
func (r *Reader) SetEchoesDue(n int) { r.echoesDue.Store(int32(n)) }
