// Package logqueue keeps the program's log handler out of the library's way. The
// handler runs on a goroutine of its own, so one that blocks delays only the log
// of its own handle.
package logqueue

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxRecords is how many records may wait. Further ones are only counted.
	maxRecords = 256
	// flushLimit is how long a flush waits for a handler.
	flushLimit = 100 * time.Millisecond
)

// New returns a logger that never blocks, and passes its records on to logger. If that
// is nil, warnings and errors go to [slog.Default] as it is when they are logged. The
// function flush waits briefly until the records have been passed on.
//
// A logger that has a queue already is returned as it is, and its owner flushes it.
func New(logger *slog.Logger) (_ *slog.Logger, flush func()) {
	h := handler{queue: new(queue), logger: logger, derive: func(h slog.Handler) slog.Handler { return h }}
	if logger != nil {
		if _, ok := logger.Handler().(handler); ok {
			return logger, func() {}
		}
	}
	return slog.New(h), h.queue.flush
}

// Until is for a logger from [New]. It returns one that shares its queue, and drops
// all records once quiet is set.
func Until(logger *slog.Logger, quiet *atomic.Bool) *slog.Logger {
	h := logger.Handler().(handler)
	h.quiet = quiet
	return slog.New(h)
}

// A handler calls no method of the program's handler, and leaves that to the
// queue's goroutine.
type handler struct {
	queue  *queue
	logger *slog.Logger                    // nil for the default
	derive func(slog.Handler) slog.Handler // adds the attributes and groups
	quiet  *atomic.Bool                    // may be nil
}

func (h handler) Enabled(_ context.Context, level slog.Level) bool {
	return (h.logger != nil || level >= slog.LevelWarn) && (h.quiet == nil || !h.quiet.Load())
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	derive := h.derive
	h.derive = func(next slog.Handler) slog.Handler { return derive(next).WithAttrs(slices.Clone(attrs)) }
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	derive := h.derive
	h.derive = func(next slog.Handler) slog.Handler { return derive(next).WithGroup(name) }
	return h
}

func (h handler) Handle(_ context.Context, r slog.Record) error {
	q := h.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.entries) == maxRecords {
		q.entries[maxRecords-1].droppedAfter++
		return nil
	}
	q.entries = append(q.entries, entry{next: cmp.Or(h.logger, slog.Default()).Handler(), derive: h.derive, record: r.Clone()})
	if q.drained == nil {
		q.drained = make(chan struct{})
		go q.drain()
	}
	return nil
}

type entry struct {
	next         slog.Handler
	derive       func(slog.Handler) slog.Handler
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
		h := e.derive(e.next)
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
