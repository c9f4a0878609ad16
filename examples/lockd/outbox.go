package main

import (
	"encoding/json"
	"io"
	"sync"
	"sync/atomic"
)

const (
	// A client's requests wait while it has left more than maxUnread bytes unread, or
	// more than a page while all clients together have left maxTotalUnread. Beyond that
	// an outbox takes only the few replies that each open request can still get.
	maxUnread, maxTotalUnread = 1 << 20, 32 << 20
	// pageBytes is how much of a long status is queued at a time.
	pageBytes = 32 << 10
)

// An outbox holds the replies to one client, so that nothing else waits for it to read.
type outbox struct {
	total         *atomic.Int64 // the bytes in all outboxes
	queued, taken chan struct{} // These tell of a change to unread.
	broken        atomic.Bool   // A write has failed.

	mu       sync.Mutex
	unread   []byte
	inLine   bool   // The last line that was queued has yet to be finished.
	heldBack []byte // the replies that wait for that
	closed   bool
}

func newOutbox(total *atomic.Int64) *outbox {
	return &outbox{total: total, queued: make(chan struct{}, 1), taken: make(chan struct{}, 1)}
}

func wake(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// send queues a reply.
func (o *outbox) send(r reply) {
	line, _ := json.Marshal(r) // It has only strings and numbers.
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return
	}
	o.total.Add(int64(len(line) + 1))
	if o.inLine {
		o.heldBack = append(append(o.heldBack, line...), '\n')
		return
	}
	o.unread = append(append(o.unread, line...), '\n')
	wake(o.queued)
}

// sendPart queues a part of a line. Other replies follow the last part.
func (o *outbox) sendPart(part []byte, last bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.total.Add(int64(len(part)))
	o.unread, o.inLine = append(o.unread, part...), !last
	if last {
		o.unread, o.heldBack = append(o.unread, o.heldBack...), nil
	}
	wake(o.queued)
}

// full reports whether the next request or part must wait.
func (o *outbox) full() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.inLine {
		return len(o.unread) > 0
	}
	return len(o.unread) > maxUnread || len(o.unread) > pageBytes && o.total.Load() > maxTotalUnread
}

// close drops further replies, and makes writeTo return after the earlier ones.
func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	close(o.queued)
}

// writeTo goes on after an error, because the client's locks must stay held until it
// has closed the connection.
func (o *outbox) writeTo(w io.Writer) {
	for range o.queued {
		o.mu.Lock()
		lines := o.unread
		o.unread = nil
		o.mu.Unlock()
		wake(o.taken)
		if len(lines) > 0 && !o.broken.Load() {
			_, err := w.Write(lines)
			o.broken.Store(err != nil)
		}
		o.total.Add(-int64(len(lines)))
	}
}
