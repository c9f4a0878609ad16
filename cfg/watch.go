package cfg

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// Config configures a [Watcher]. The zero value works, and so does a nil pointer.
type Config struct {
	// IPC says where the daemon is, and how patient to be with it.
	IPC ipc.Config
}

// A Watcher is asked before the local daemon shuts down. Its methods are safe
// for concurrent use.
type Watcher struct {
	s *redial.Stream[Event]
}

// Watch waits for the daemon, and subscribes to its shutdown questions, again
// after each reconnect. The context bounds only the first wait. It needs
// corosync 3.1.1.
//
// The program must keep taking events and answer each [Question], or it vetoes
// every request. SIGTERM asks nobody.
func Watch(ctx context.Context, cfg *Config) (*Watcher, error) {
	if cfg == nil {
		cfg = &Config{}
	}
	s, err := redial.OpenStream(ctx, redial.StreamConfig[Event]{Service: service, Op: "watch", IPC: &cfg.IPC, Subscribe: subscribe})
	if err != nil {
		return nil, err
	}
	return &Watcher{s}, nil
}

// Next waits for the next event. After Close, or when the Watcher has given up,
// it returns what was queued, whose last is Disconnected, and then the reason.
func (w *Watcher) Next(ctx context.Context) (Event, error) { return w.s.Next(ctx) }

// TryNext is [Watcher.Next] that never waits, and puts the event into e. If none is
// there, ok is false and that is no error. Use it with [Watcher.Ready].
func (w *Watcher) TryNext(e *Event) (ok bool, err error) { return w.s.TryNext(e) }

// Ready returns a channel for a select loop, which is always the same one. A value
// can be received from it when [Watcher.TryNext] may have an event or an error.
// Call TryNext at least once after each receive; the channel is ready again if
// there is more to do.
func (w *Watcher) Ready() <-chan struct{} { return w.s.Ready() }

// Events yields what Next returns. It ends after an error, and without one
// after Close.
func (w *Watcher) Events(ctx context.Context) iter.Seq2[Event, error] {
	return redial.Events(ctx, w.Next)
}

// Close ends the subscription, which consents to a shutdown that is being
// decided. It may be called again, and returns nil.
func (w *Watcher) Close() error { return cmp.Or(w, new(Watcher)).s.Close() }

// Done returns a channel that is closed when the Watcher has ended for good: by
// Close, by giving up, or by a failure that retrying cannot cure. It does not wait for
// queued events to be taken.
func (w *Watcher) Done() <-chan struct{} { return w.s.Done() }

// Err returns nil until Done is closed, and then the reason for the end.
func (w *Watcher) Err() error { return w.s.Err() }

func subscribe(ctx context.Context, l *redial.Link, q *redial.Queue[Event]) (redial.Handler, error) {
	const request, size, reply = 10, 24, 2
	err := new(versionGate).pass(ctx, l, "answering shutdown questions", "3.1.1", func() error {
		return l.Ask(ctx, wire.NewMessage(request, size), reply, nil)
	})
	s := &subscription{}
	s.Feed = redial.Feed[Event]{Link: l, Queue: q, Service: service, Op: "watch", NewEvent: s.newEvent, Size: func(Event) int { return 0 }}
	return s, err
}

// A subscription turns one epoch into events.
type subscription struct {
	redial.Feed[Event]
	supersede context.CancelCauseFunc // of the latest question
	planned   bool                    // Finalize sets it, so it may be read only at the end.
}

func (s *subscription) newEvent(phase redial.Phase, cause error) Event {
	return Event{Kind: Kind(phase), Epoch: s.Link.Epoch, Planned: phase == redial.Disconnected && s.planned, Err: cause}
}

func (s *subscription) Event(msg []byte) error {
	r := wire.NewReader(msg)
	mode, ok := decodeQuestion(&r)
	if !ok {
		return r.Err()
	}
	if s.supersede != nil {
		s.supersede(ErrTooLate)
	}
	q := &Question{Mode: mode, link: s.Link}
	q.open, s.supersede = context.WithCancelCause(s.Link.Context())
	return s.Push(Event{Kind: ShutdownAsked, Epoch: s.Link.Epoch, Question: q})
}

// Finalize finds out how the daemon has gone, while the files that tell are still
// untouched. One that shuts down hangs up on each client, removes that client's
// files, and only then stops listening.
func (s *subscription) Finalize(func() bool) {
	if s.Link.Conn.Err() == nil {
		return // the epoch was ended on this side
	}
	if !s.Link.FilesRemoved() {
		// A handshake ends when the daemon has got past all that, or is dead.
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = conn.Ping(ctx, service, s.Link.SiblingOptions())
	}
	s.planned = s.Link.FilesRemoved()
}
