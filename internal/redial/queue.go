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
	limit  int
	filled chan struct{} // wakes a taker
	demand chan struct{} // wakes awaitDemand

	mu       sync.Mutex
	entries  fifo.Queue[entry[E]]
	payloads fifo.Queue[byte]
	bytes    int
	// One event, however large, is admitted beyond the limit.
	extra, beforeExtra int  // its cost or 0, and the entries before it
	takers             int  // waiting on filled
	demanded           bool // a taker has found the queue empty since the last event
	err                error
}

func newQueue[E any](limit int) *Queue[E] {
	return &Queue[E]{limit: limit, filled: make(chan struct{}, 1), demand: make(chan struct{}, 1)}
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

// Force appends an event whatever the bound, for those that must not be
// refused and of which an epoch has few.
func (q *Queue[E]) Force(event E, size int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.add(entry[E]{event: event, cost: entryCost + size})
}

func (q *Queue[E]) add(e entry[E]) {
	q.entries.Push(e)
	q.bytes += e.cost
	q.demanded = false
	if q.takers > 0 {
		wait.Signal(q.filled)
	}
}

// Pop waits for the oldest event, and appends its payload to buf. Once the
// stream has ended and the queue is empty, it returns the reason.
func (q *Queue[E]) Pop(ctx context.Context, buf []byte) (event E, payload []byte, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for ctx.Err() == nil && q.entries.Len() == 0 && q.err == nil {
		q.demanded = true
		wait.Signal(q.demand)
		q.takers++
		q.mu.Unlock()
		select {
		case <-q.filled:
		case <-ctx.Done():
		}
		q.mu.Lock()
		q.takers--
	}
	if q.takers > 0 {
		wait.Signal(q.filled) // there may be something for the next one too
	}
	switch {
	case ctx.Err() != nil:
		return event, buf, ctx.Err()
	case q.entries.Len() == 0:
		return event, buf, q.err
	}
	e := q.entries.Pop()
	q.bytes -= e.cost
	if q.beforeExtra == 0 {
		q.extra = 0
	} else {
		q.beforeExtra--
	}
	return e.event, q.payloads.PopAppend(slices.Grow(buf, e.payload), e.payload), nil
}

// Empty reports whether a taker would have to wait.
func (q *Queue[E]) Empty() bool {
	events, _ := q.Len()
	return events == 0
}

// Len returns the number of events, and what they count toward the bound.
func (q *Queue[E]) Len() (events, bytes int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.entries.Len(), q.bytes
}

// awaitDemand returns once all that is queued now has been taken, and a taker
// has asked for more.
func (q *Queue[E]) awaitDemand(ctx context.Context) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.demanded && ctx.Err() == nil {
		q.mu.Unlock()
		select {
		case <-q.demand:
		case <-ctx.Done():
		}
		q.mu.Lock()
	}
}

func (q *Queue[E]) end(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.err = err
	wait.Signal(q.filled)
}
