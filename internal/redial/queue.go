package redial

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/go-corosync/corosync/internal/fifo"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// entryCost is what each event counts toward the bound beyond its own bytes,
// so that empty ones are bounded too.
const entryCost = 64

type entry[E any] struct {
	event   E
	payload int // its length in Queue.payloads
	cost    int
}

// A Queue holds the events that were read and not yet taken. An event can have
// a payload, which is copied in and out without allocating. The methods are
// safe for concurrent use.
type Queue[E any] struct {
	// Ready holds a token when TryPop may have something new to say. Whoever
	// receives from it must call TryPop.
	Ready chan struct{}
	// Done is closed by End, however many events are left.
	Done chan struct{}

	limit  int
	demand chan struct{} // wakes AwaitDemand

	mu       sync.Mutex
	entries  fifo.Queue[entry[E]]
	payloads fifo.Queue[byte]
	bytes    int
	// One event of any size is admitted beyond the limit. These are its cost, or
	// 0 if there is none, and the number of entries before it.
	extra, beforeExtra int
	demanded           bool // A taker has found the queue empty since the last event.
	err                error
}

// NewQueue returns an empty queue that is bounded by limit bytes.
func NewQueue[E any](limit int) *Queue[E] {
	return &Queue[E]{Ready: make(chan struct{}, 1), Done: make(chan struct{}), limit: limit, demand: make(chan struct{}, 1)}
}

// Push appends an event that holds size bytes of memory, and a copy of payload.
// Past the bound it refuses with [ipc.ErrSlowConsumer].
func (q *Queue[E]) Push(event E, size int, payload []byte) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	cost := entryCost + size + len(payload)
	over := cost > q.limit-(q.bytes-q.extra)
	if over && q.extra != 0 {
		return fmt.Errorf("%w: %d events of %d bytes are waiting, and MaxQueueBytes is %d",
			ipc.ErrSlowConsumer, q.entries.Len(), q.bytes, q.limit)
	}
	if len(payload) > 0 {
		q.payloads.Push(payload...)
	}
	if over {
		q.extra, q.beforeExtra = cost, q.entries.Len()
	}
	q.add(entry[E]{event, len(payload), cost})
	return nil
}

// Force appends an event whatever the bound. It is for events that must not be
// refused, and of which an epoch has few.
func (q *Queue[E]) Force(event E, size int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.add(entry[E]{event: event, cost: entryCost + size})
}

func (q *Queue[E]) add(e entry[E]) {
	q.entries.Push(e)
	q.bytes += e.cost
	q.demanded = false
	wait.Signal(q.Ready)
}

// TryPop takes the oldest event if there is one, and appends its payload to buf.
// Once the queue has ended and is empty, it returns the reason.
func (q *Queue[E]) TryPop(buf []byte) (event E, payload []byte, ok bool, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.entries.Len() == 0 && q.err == nil {
		q.demanded = true
		wait.Signal(q.demand)
		return event, buf, false, nil
	}
	// Ready gets a token even if this event is the last. A select loop then calls
	// once more and finds the queue empty, which is what AwaitDemand waits for.
	wait.Signal(q.Ready)
	if q.entries.Len() == 0 {
		return event, buf, false, q.err
	}
	e := q.entries.Pop()
	q.bytes -= e.cost
	if q.beforeExtra == 0 {
		q.extra = 0
	} else {
		q.beforeExtra--
	}
	return e.event, q.payloads.PopAppend(slices.Grow(buf, e.payload), e.payload), true, nil
}

// Pop is TryPop that waits for an event.
func (q *Queue[E]) Pop(ctx context.Context, buf []byte) (event E, payload []byte, err error) {
	err = wait.Until(ctx, q.Ready, func() (ok bool, err error) {
		event, payload, ok, err = q.TryPop(buf)
		return ok, err
	})
	return event, payload, err
}

// Len returns the number of events, and what they count toward the bound.
func (q *Queue[E]) Len() (events, bytes int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.entries.Len(), q.bytes
}

// AwaitDemand returns once all that is queued now has been taken and a taker has
// asked for more, or when stop is closed.
func (q *Queue[E]) AwaitDemand(stop <-chan struct{}) {
	for !q.isDemanded() {
		select {
		case <-q.demand:
		case <-stop:
			return
		}
	}
}

func (q *Queue[E]) isDemanded() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.demanded
}

// End gives the error that follows the last event. A later call replaces it.
func (q *Queue[E]) End(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err == nil {
		close(q.Done)
	}
	q.err = err
	wait.Signal(q.Ready)
}
