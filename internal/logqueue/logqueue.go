// Package logqueue keeps the program's log handler out of the library's way. The
// handler runs on a goroutine of its own, so one that blocks delays only the log
// of its own handle.
package logqueue

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	// maxRecords is how many records may wait. Further ones are only counted.
	maxRecords = 256
	// flushLimit is how long a flush waits for a handler.
	flushLimit = 100 * time.Millisecond
)

// New returns a logger that never blocks, and passes its records on to logger,
// which may be nil. The function flush waits briefly until they have been passed on.
func New(logger *slog.Logger) (_ *slog.Logger, flush func()) {
	if logger == nil {
		return slog.New(slog.DiscardHandler), func() {}
	}
	q := new(queue)
	return slog.New(handler{q, logger.Handler}), q.flush
}

// A handler calls no method of the program's handler, and leaves that to the
// queue's goroutine.
type handler struct {
	queue *queue
	next  func() slog.Handler
}

func (handler) Enabled(context.Context, slog.Level) bool { return true }

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.queue, sync.OnceValue(func() slog.Handler { return h.next().WithAttrs(attrs) })}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.queue, sync.OnceValue(func() slog.Handler { return h.next().WithGroup(name) })}
}

func (h handler) Handle(_ context.Context, r slog.Record) error {
	q := h.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.entries) == maxRecords {
		q.entries[maxRecords-1].droppedAfter++
		return nil
	}
	q.entries = append(q.entries, entry{handler: h.next, record: r.Clone()})
	if q.drained == nil {
		q.drained = make(chan struct{})
		go q.drain()
	}
	return nil
}

type entry struct {
	handler      func() slog.Handler
	record       slog.Record
	droppedAfter int
}

type queue struct {
	mu      sync.Mutex
	entries []entry
	drained chan struct{} // It is nil unless drain is running, which closes it.
}

func (q *queue) drain() {
	ctx := context.Background()
	for e, ok := q.take(); ok; e, ok = q.take() {
		h := e.handler()
		if h.Enabled(ctx, e.record.Level) {
			_ = h.Handle(ctx, e.record) // A Logger ignores this error too.
		}
		if e.droppedAfter > 0 {
			slog.New(h).Warn("the log handler was too slow, and records were dropped", "count", e.droppedAfter)
		}
	}
}

// take returns the oldest entry. If there is none, drain must end.
func (q *queue) take() (e entry, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.entries) == 0 {
		close(q.drained)
		q.entries, q.drained = nil, nil
		return e, false
	}
	e, q.entries = q.entries[0], q.entries[1:]
	return e, true
}

func (q *queue) flush() {
	q.mu.Lock()
	drained := q.drained
	q.mu.Unlock()
	if drained != nil {
		select {
		case <-drained:
		case <-time.After(flushLimit):
		}
	}
}
