package votequorum

import (
	"cmp"
	"context"
	"iter"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// Config configures a [Watcher]. The zero value works, and so does a nil pointer.
type Config struct {
	// IPC says where the daemon is, and how patient to be with it.
	IPC ipc.Config
}

// A Watcher streams votequorum's events, and connects again by itself when the
// daemon is lost. Its methods are safe for concurrent use.
type Watcher struct {
	stream *redial.Stream[Event]
}

// Watch waits for the daemon, and subscribes. The context bounds only that. A
// daemon without a quorum provider gives [quorum.ErrNoProvider].
func Watch(ctx context.Context, cfg *Config) (*Watcher, error) {
	if cfg == nil {
		cfg = &Config{}
	}
	if err := needProvider(ctx, &cfg.IPC); err != nil {
		return nil, redial.Wrap(service, "watch", err)
	}
	stream, err := redial.OpenStream(ctx, redial.StreamConfig[Event]{
		Service: service,
		Op:      "watch",
		IPC:     &cfg.IPC,
		Subscribe: func(ctx context.Context, l *redial.Link, q *redial.Queue[Event]) (redial.Handler, error) {
			return newSubscription(l, q), track(ctx, l)
		},
	})
	if err != nil {
		return nil, err
	}
	return &Watcher{stream}, nil
}

// Next waits for the next event. After Close, or when the Watcher has given up,
// it returns what was queued, whose last is Disconnected, and then the reason.
func (w *Watcher) Next(ctx context.Context) (Event, error) { return w.stream.Next(ctx) }

// TryNext is [Watcher.Next] that never waits, and puts the event into e. If none is
// there, ok is false and that is no error. Use it with [Watcher.Ready].
func (w *Watcher) TryNext(e *Event) (ok bool, err error) { return w.stream.TryNext(e) }

// Ready returns a channel for a select loop, which is always the same one. A value
// can be received from it when [Watcher.TryNext] may have an event or an error.
// Call TryNext at least once after each receive; the channel is ready again if
// there is more to do.
func (w *Watcher) Ready() <-chan struct{} { return w.stream.Ready() }

// Events yields what [Watcher.Next] returns. It just ends after Close, and ends
// after yielding any other error.
func (w *Watcher) Events(ctx context.Context) iter.Seq2[Event, error] {
	return redial.Events(ctx, w.Next)
}

// Close disconnects. It may be called again, and returns nil.
func (w *Watcher) Close() error { return cmp.Or(w, new(Watcher)).stream.Close() }

// Done returns a channel that is closed when the Watcher has ended for good: by
// Close, by giving up, or by a failure that retrying cannot cure. It does not wait for
// queued events to be taken.
func (w *Watcher) Done() <-chan struct{} { return w.stream.Done() }

// Err returns nil until Done is closed, and then the reason for the end.
func (w *Watcher) Err() error { return w.stream.Err() }

// track asks for the present state, and for all changes after it.
func track(ctx context.Context, l *redial.Link) error {
	const request, size, flagsAt, presentAndChanges = 3, 32, 24, 2
	m := wire.NewMessage(request, size)
	m.PutU32(flagsAt, presentAndChanges)
	return l.Ask(ctx, m, statusReply, nil)
}

// A subscription queues one epoch's events.
type subscription struct{ redial.Feed[Event] }

func newSubscription(l *redial.Link, q *redial.Queue[Event]) *subscription {
	newEvent := func(phase redial.Phase, cause error) Event {
		return Event{Kind: Kind(phase), Epoch: l.Epoch, Err: cause}
	}
	return &subscription{redial.Feed[Event]{Link: l, Queue: q, Service: service, Op: "watch", NewEvent: newEvent, Size: Event.size}}
}

func (s *subscription) Event(msg []byte) error {
	e, err := decodeEvent(msg, layoutOf(s.Link.Daemon()))
	if err != nil || e.Kind == 0 {
		return err
	}
	e.Epoch = s.Link.Epoch
	return s.Push(e)
}
