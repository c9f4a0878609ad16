package cpg

import (
	"cmp"
	"errors"
	"sync"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/losslog"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
)

var errDropped = errs.NotSent(errors.New("corosync dropped the message: its send queue was full, or a membership change was under way"))

// An inflight owns what a session has sent and not yet seen back. Senders add to
// it, the reader removes from it, and it wakes whoever waits for that. Its methods
// are safe for concurrent use, and call their function arguments under its lock.
type inflight struct {
	// window bounds the bytes in flight, so that one member cannot fill the daemon's send
	// queue. It is the length of the longest request, of which that queue holds at least four.
	window     int
	link       *redial.Link
	losses     *losslog.Log
	room       chan struct{} // wakes the sender that waits for the window
	markerWake chan struct{} // wakes markerLoop

	mu       sync.Mutex
	queue    recordQueue
	wantRoom bool
	markers  markerState
}

// An outcome is what became of a record, for those who wait for it. Its fields
// are under the inflight's lock until done is closed.
type outcome struct {
	done    chan struct{}
	err     error
	claimed bool // SendConfirmed will report err, so the loss log need not.
}

func (o *outcome) settle(err error) {
	if o != nil {
		o.err = err
		close(o.done)
	}
}

// addMessages adds the messages that send accepts, while the window has room. An
// echo cannot come between the send and its record, since both are under the lock.
func (f *inflight) addMessages(batch [][]byte, confirm bool, send func([]byte) (bool, error)) (n int, o *outcome, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for ; n < len(batch) && f.queue.bytes < f.window; n++ {
		if ok, err := send(batch[n]); !ok {
			return n, o, err
		}
		o = f.added(f.queue.addMessage(batch[n]), confirm)
	}
	return n, o, nil
}

// addFragment adds a fragment that is about to be sent.
func (f *inflight) addFragment(part cpgwire.Part, size int, whole *buffer, confirm bool) *outcome {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.added(f.queue.addFragment(part, size, whole), confirm && part == cpgwire.Last)
}

// withdrawNewest takes back a fragment or marker that the daemon has refused.
func (f *inflight) withdrawNewest() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.queue.withdrawNewest()
	f.removed()
}

// added follows each addition. It gives the record an outcome if asked to.
func (f *inflight) added(r *record, confirm bool) *outcome {
	f.link.SetEchoesDue(f.queue.records.Len())
	if !f.markers.awake {
		f.markers.awake = true
		wait.Signal(f.markerWake)
	}
	if confirm {
		r.outcome = &outcome{done: make(chan struct{}), claimed: true}
	}
	return r.outcome
}

// removed follows each removal.
func (f *inflight) removed() {
	for f.queue.records.Len() > 0 && f.queue.records.Front().kind == withdrawn {
		_, o := f.queue.remove(false)
		o.settle(nil)
	}
	f.link.SetEchoesDue(f.queue.records.Len())
	// A sender of short messages is woken only at half, so that it writes many at
	// once. With a few long ones in flight, the daemon would run out of work by then.
	if f.wantRoom && (f.queue.bytes <= f.window/2 || f.queue.bytes < f.window && f.queue.records.Len() <= f.window/minBuffer) {
		f.wantRoom = false
		wait.Signal(f.room)
	}
}

// echo accounts for an event that this member has caused. It calls lost for each
// message that the echo proves dropped, and then deliver with the echo's record,
// which is nil if there is none. If either fails, that record stays in flight.
func (f *inflight) echo(s shape, data []byte, lost func(message []byte) error, deliver func(*record) error) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.removed()
	before, ok := f.queue.find(s, data)
	if !ok {
		return deliver(nil)
	}
	for range before {
		if message := f.removeLost(errDropped, true); message != nil {
			err = cmp.Or(lost(message), err)
		}
	}
	if err == nil {
		err = deliver(f.queue.records.Front())
	}
	if err == nil {
		_, o := f.queue.remove(false)
		o.settle(nil)
	}
	return err
}

// abort removes all records at the end of the epoch, and returns their messages.
func (f *inflight) abort(cause error) (unconfirmed [][]byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.queue.records.Len() > 0 {
		if message := f.removeLost(errs.Unconfirmed(cause), false); message != nil {
			unconfirmed = append(unconfirmed, message)
		}
	}
	return unconfirmed
}

// removeLost removes the oldest record as not delivered back, and returns its
// message if it has one.
func (f *inflight) removeLost(why error, dropped bool) []byte {
	message, o := f.queue.remove(true)
	// A Flush that the outcome wakes must find the loss in the log.
	if message != nil && (o == nil || !o.claimed) {
		f.losses.Add(f.link.Epoch, message, dropped)
	}
	o.settle(why)
	return message
}

// full reports whether the window is full. If so, room gets a token later.
func (f *inflight) full() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wantRoom = f.queue.bytes >= f.window
	return f.wantRoom
}

// newest returns the outcome of the newest message, or nil if none is in flight.
func (f *inflight) newest() *outcome {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.queue.last
	if r == nil {
		return nil
	}
	if r.outcome == nil {
		r.outcome = &outcome{done: make(chan struct{})}
	}
	return r.outcome
}

// unclaim leaves the reporting of an outcome to the loss log, and reports false
// if it is settled already.
func (f *inflight) unclaim(o *outcome) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	o.claimed = false
	return !wait.IsClosed(o.done)
}

func (f *inflight) bytes() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.queue.bytes
}
