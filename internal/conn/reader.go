package conn

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/internal/wait"
)

const (
	// pollLimit is how long a caller polls for an echo. It is a few times what
	// an echo takes on a single idle node.
	pollLimit = 150 * time.Microsecond
	// maxPollPause is the longest time without polling after polls that failed.
	maxPollPause = time.Second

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
// turns notifications off: a caller polls for its echo, or the goroutine lets
// a backlog gather. They are always on again before readMu is released.
type Reader struct {
	conn    *Conn
	arrived chan struct{} // Without a handler, this wakes Recv.

	echoesDue    atomic.Int32
	pollAfter    atomic.Int64  // Nobody polls before this time on the clock.
	stallChanges atomic.Uint64 // It is odd during a stall.
	stallCause   atomic.Pointer[error]

	readMu      sync.Mutex
	handler     Handler
	pass        func(msg []byte) error // It calls handler.Event, and is kept so that dispatch allocates nothing.
	changesTold uint64
	pollPause   time.Duration
}

var clockStart = time.Now()

func clock() time.Duration { return time.Since(clockStart) }

// run is the connection's goroutine. It ends with the connection, after it has
// dispatched the events that had arrived by then.
func (r *Reader) run() {
	for ended := false; !ended; {
		r.conn.t.awaitNotifications(func() bool {
			r.readMu.Lock()
			defer r.readMu.Unlock()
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

// drainNotifications reports whether events may have come, and ends the
// connection if the daemon has hung up.
func (r *Reader) drainNotifications() bool {
	notified, err := r.conn.t.drainNotifications()
	_ = r.conn.Fail(err)
	return notified
}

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
		r.conn.t.interrupt()
	}
}

// Stalled reports whether the daemon counts as stalled.
func (r *Reader) Stalled() bool { return r.stallChanges.Load()%2 == 1 }

// SetEchoesDue tells the reader how many of this side's messages are in flight.
func (r *Reader) SetEchoesDue(n int) { r.echoesDue.Store(int32(n)) }

// WorthPolling reports whether a lone echo is due, and recent polls have found
// theirs in time.
func (r *Reader) WorthPolling() bool {
	return r.echoesDue.Load() == 1 && clock() >= time.Duration(r.pollAfter.Load())
}

// Poll lets a caller that waits for an echo read in its own goroutine, if that
// is worth it and nobody else is reading. It returns once it has dispatched
// events, or after pollLimit, and reports whether the caller should look again.
//
// Between looks it yields the processor, which the daemon may need. A poll that
// fails, as on a real network or a busy machine, makes the next ones rarer.
func (r *Reader) Poll() bool {
	if !r.WorthPolling() || !r.readMu.TryLock() {
		return false
	}
	defer r.readMu.Unlock()
	if r.conn.Err() != nil {
		return false
	}
	r.conn.t.setNotifications(false)
	start, took := clock(), time.Duration(0)
	found := false
	for !found && took < pollLimit {
		if r.drainNotifications() {
			found = r.dispatch() > 0
		}
		found = found || r.echoesDue.Load() == 0
		if !found {
			yield()
		}
		took = clock() - start
	}
	r.resumeNotifications()
	r.dispatch()

	if took < pollLimit {
		r.pollPause /= 2
	} else {
		r.pollPause = min(2*r.pollPause+took, maxPollPause)
		r.pollAfter.Store(int64(clock() + r.pollPause))
	}
	return true
}
