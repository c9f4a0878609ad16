package redial

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// A Handler is a service's side of one epoch. Begin is called first, and End last.
// Event and Stall are called in between, by whoever reads the connection. The calls
// never overlap, and must not block.
type Handler interface {
	// Begin announces the epoch. An error ends it.
	Begin() error
	// Event takes an event, which is valid only during the call. An error
	// ends the epoch, and no later event is passed on.
	Event(msg []byte) error
	// Stall says why the daemon counts as stalled, or with nil that it answers
	// again and its ring is current. An error ends the epoch.
	Stall(cause error) error
	// End announces the end of the epoch. All its events have been passed on,
	// and the connection is closed.
	End(cause error)
}

// A Finalizer is a Handler with something to tell the daemon before a close.
type Finalizer interface {
	// Finalize is called once the epoch has ended, while the connection may still
	// work and events may still come. It blocks for a bounded time.
	// queueHasRoom reports whether the daemon's send queue is known to have room.
	Finalize(queueHasRoom func() bool)
}

// StreamConfig describes a subscription whose events are of type E.
type StreamConfig[E any] struct {
	// Service and Op name the subscription in errors.
	Service, Op string
	IPC         *ipc.Config
	// OnDemand delays each redial until the program has taken all events and
	// asks for another.
	OnDemand bool
	// Subscribe prepares a new connection, on which it may also receive
	// events. It puts nothing into the queue; the Handler does. An error is
	// final unless the connection was lost.
	Subscribe func(ctx context.Context, l *Link, q *Queue[E]) (Handler, error)
	// Ended, if not nil, is called after the last epoch, before Done is closed.
	Ended func()
}

// A Stream is a subscription that is renewed after each loss of the daemon. A nil
// Stream has ended with [ipc.ErrInvalid], as far as its events, Done, Err and Close tell.
type Stream[E any] struct {
	Queue *Queue[E]

	cfg     StreamConfig[E]
	d       *dialer
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
}

// OpenStream returns once the first epoch has begun. The context bounds only that.
func OpenStream[E any](ctx context.Context, cfg StreamConfig[E]) (*Stream[E], error) {
	d, err := newDialer(cfg.Service, cfg.IPC)
	if err != nil {
		return nil, Wrap(cfg.Service, cfg.Op, err)
	}
	s := &Stream[E]{Queue: NewQueue[E](d.cfg.MaxQueueBytes), cfg: cfg, d: d}
	first, err := s.begin(ctx)
	if err != nil {
		d.flushLog()
		return nil, Wrap(cfg.Service, cfg.Op, err)
	}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	s.running.Go(func() {
		s.cancel(s.run(first))
		if cfg.Ended != nil {
			cfg.Ended()
		}
		s.Queue.End(s.Cause())
		d.flushLog()
	})
	return s, nil
}

func (s *Stream[E]) begin(ctx context.Context) (*epoch, error) {
	ctx, cancel := s.d.outage(ctx)
	defer cancel()
	var e *epoch
	_, err := s.d.connect(ctx, func(ctx context.Context, l *Link) (err error) {
		e = newEpoch(l, s.d.options())
		if e.handler, err = s.cfg.Subscribe(ctx, l, s.Queue); err != nil {
			e.stopProbe()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	e.start()
	return e, nil
}

// run returns the reason why there is no next epoch.
func (s *Stream[E]) run(e *epoch) (err error) {
	for ; err == nil; e, err = s.begin(s.ctx) {
		cause := e.serve(s.ctx)
		if s.ctx.Err() != nil || errors.Is(cause, ipc.ErrClosed) {
			return ipc.ErrClosed
		}
		s.d.cfg.Logger.Warn("lost the connection to corosync", "epoch", e.link.Epoch, "cause", cause)
		if s.d.cfg.NoReconnect {
			return noReconnect(cause)
		}
		s.d.lost(time.Since(e.link.since))
		// With a full queue, the next epoch would only end the same way.
		if s.cfg.OnDemand || errors.Is(cause, ipc.ErrSlowConsumer) {
			s.Queue.AwaitDemand(s.ctx.Done())
		}
	}
	return err
}

// Next waits for the next event of a stream without payloads.
func (s *Stream[E]) Next(ctx context.Context) (event E, err error) {
	if s == nil {
		return event, zeroHandle("next")
	}
	event, _, err = s.Queue.Pop(ctx, nil)
	return event, s.NextError(ctx, err)
}

// TryNext is Next that never waits. It leaves event alone unless it reports true.
func (s *Stream[E]) TryNext(event *E) (bool, error) {
	switch {
	case s == nil:
		return false, zeroHandle("next")
	case event == nil:
		return false, Wrap(s.cfg.Service, "next", errs.Invalid("the event to fill in is nil"))
	}
	next, _, ok, err := s.Queue.TryPop(nil)
	if ok {
		*event = next
	}
	return ok, Wrap(s.cfg.Service, "next", err)
}

// Ready returns a channel that holds a token when TryNext may have something to say.
func (s *Stream[E]) Ready() <-chan struct{} {
	if s == nil {
		return wait.Closed
	}
	return s.Queue.Ready
}

// NextError turns the error of a wait for the queue into the program's. If ctx has
// ended during an outage, it tells why there is no connection.
func (s *Stream[E]) NextError(ctx context.Context, err error) error {
	if err != nil && errors.Is(err, ctx.Err()) {
		err = s.Explain(err)
	}
	return Wrap(s.cfg.Service, "next", err)
}

// Explain adds to err why there is no connection, if there is an outage.
func (s *Stream[E]) Explain(err error) error {
	if failure := s.d.failure.Load(); failure != nil {
		return fmt.Errorf("%w: %w", err, *failure)
	}
	return err
}

// Context returns a context that ends when there will be no further epoch.
func (s *Stream[E]) Context() context.Context { return s.ctx }

// Cause returns nil, or the reason why there will be no further epoch.
func (s *Stream[E]) Cause() error { return wait.Cause(s.ctx) }

// Done returns a channel that is closed when the last epoch is over, and all that
// it held has been freed.
func (s *Stream[E]) Done() <-chan struct{} {
	if s == nil {
		return wait.Closed
	}
	return s.Queue.Done
}

// Err returns nil until Done is closed, and then Cause as the program's error.
func (s *Stream[E]) Err() error {
	switch {
	case s == nil:
		return zeroHandle("connection")
	case !wait.IsClosed(s.Queue.Done):
		return nil
	}
	return Wrap(s.cfg.Service, "connection", s.Cause())
}

// Close ends the epoch with [ipc.ErrClosed], and waits until all is freed.
// What is queued can still be taken.
func (s *Stream[E]) Close() error {
	if s == nil {
		return zeroHandle("close")
	}
	s.cancel(ipc.ErrClosed)
	s.running.Wait()
	s.Queue.End(ipc.ErrClosed)
	return nil
}

// Events yields what next returns. It just ends at [ipc.ErrClosed], and ends
// after yielding any other error.
func Events[E any](ctx context.Context, next func(context.Context) (E, error)) iter.Seq2[E, error] {
	return func(yield func(E, error) bool) {
		for {
			event, err := next(ctx)
			if errors.Is(err, ipc.ErrClosed) || !yield(event, err) || err != nil {
				return
			}
		}
	}
}
