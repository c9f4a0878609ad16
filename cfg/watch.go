package cfg

import (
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

// Next waits for the next event. After Close it returns what was queued, a last
// Disconnected, and then [ipc.ErrClosed].
func (w *Watcher) Next(ctx context.Context) (Event, error) {
	e, _, err := w.s.Next(ctx, nil)
	return e, err
}

// Events yields what Next returns. It ends after an error, and without one
// after Close.
func (w *Watcher) Events(ctx context.Context) iter.Seq2[Event, error] {
	return redial.Events(ctx, w.Next)
}

// Close ends the subscription, which consents to a shutdown that is being
// decided. It may be called again, and returns nil.
func (w *Watcher) Close() error {
	w.s.Close()
	return nil
}

func subscribe(ctx context.Context, l *redial.Link, q *redial.Queue[Event]) (redial.Handler, error) {
	const request, size, reply = 10, 24, 2
	err := new(versionGate).pass(ctx, l, "answering shutdown questions", "3.1.1", func() error {
		return l.Ask(ctx, wire.NewMessage(request, size), reply, nil)
	})
	return &subscription{link: l, queue: q}, err
}

// A subscription turns one epoch into events.
type subscription struct {
	link      *redial.Link
	queue     *redial.Queue[Event]
	supersede context.CancelCauseFunc // of the latest question
	begun     bool
	planned   bool
}

func (s *subscription) push(e Event) error {
	e.Epoch = s.link.Epoch
	return s.queue.Push(e, 0, nil)
}

func (s *subscription) Begin() error {
	err := s.push(Event{Kind: Connected})
	s.begun = err == nil
	return err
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
	q := &Question{Mode: mode, link: s.link}
	q.open, s.supersede = context.WithCancelCause(s.link.Context())
	return s.push(Event{Kind: ShutdownAsked, Question: q})
}

func (s *subscription) Stall(stalled bool) error {
	if stalled {
		return s.push(Event{Kind: Stalled, Err: redial.Wrap(service, "watch", ipc.ErrStalled)})
	}
	return s.push(Event{Kind: Resumed})
}

// Leave finds out how the daemon has gone, while the files that tell are still
// untouched. One that shuts down hangs up on each client, removes that client's
// files, and only then stops listening.
func (s *subscription) Leave(func() bool) {
	if s.link.Conn.Err() == nil {
		return // the epoch was ended on this side
	}
	if !s.link.FilesRemoved() {
		// A handshake ends when the daemon has got past all that, or is dead.
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = conn.Ping(ctx, service, s.link.Sibling())
	}
	s.planned = s.link.FilesRemoved()
}

func (s *subscription) End(cause error) {
	if s.begun {
		s.queue.Force(Event{Kind: Disconnected, Epoch: s.link.Epoch, Planned: s.planned, Err: redial.Wrap(service, "watch", cause)}, 0)
	}
}
