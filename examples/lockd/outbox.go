package main

import (
	"bytes"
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
	unread   bytes.Buffer
	inLine   bool         // The last line that was queued has yet to be finished.
	heldBack bytes.Buffer // the replies that wait for that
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
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return
	}
	to := &o.unread
	if o.inLine {
		to = &o.heldBack
	}
	before := to.Len()
	_ = json.NewEncoder(to).Encode(&r) // It has only strings and numbers.
	o.total.Add(int64(to.Len() - before))
	wake(o.queued)
}

// sendPart queues a part of a line. Other replies follow the last part.
func (o *outbox) sendPart(part []byte, last bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.total.Add(int64(len(part)))
	o.unread.Write(part)
	if o.inLine = !last; last {
		o.unread.Write(o.heldBack.Bytes())
		o.heldBack = bytes.Buffer{}
	}
	wake(o.queued)
}

// full reports whether the next request or part must wait.
func (o *outbox) full() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.inLine {
		return o.unread.Len() > 0
	}
	return o.unread.Len() > maxUnread || o.unread.Len() > pageBytes && o.total.Load() > maxTotalUnread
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
	var lines bytes.Buffer
	for range o.queued {
		o.mu.Lock()
		lines, o.unread = o.unread, lines
		o.mu.Unlock()
		wake(o.taken)
		if lines.Len() > 0 && !o.broken.Load() {
			_, err := w.Write(lines.Bytes())
			o.broken.Store(err != nil)
		}
		o.total.Add(-int64(lines.Len()))
		if lines.Reset(); lines.Cap() > 2*pageBytes {
			lines = bytes.Buffer{}
		}
	}
}
