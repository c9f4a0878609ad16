package quorum

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"sync"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// Config configures a [Watcher]. The zero value works, and so does a nil pointer.
type Config struct {
	// IPC says where the daemon is. Its StallTimeout also bounds how long a
	// status stands after a node has left, which is 2 s if it is negative. If nodes
	// have only joined, the old status stands until the verdict comes.
	IPC ipc.Config

	// AllowNoProvider accepts a corosync without a quorum provider. Every
	// membership is then Quorate, on both sides of a partition too.
	AllowNoProvider bool
}

// A Watcher follows this node's quorum, and connects again by itself when the
// daemon is lost. Its methods are safe for concurrent use.
type Watcher struct {
	stream *redial.Stream[State]

	mu      sync.Mutex
	present State
	changed chan struct{} // closed and replaced with each state
	overrun bool          // the queue ends in ErrSlowConsumer, and takes no more
	quorate *wait.Period  // It has ended unless present is Quorate.
}

// Watch waits for the daemon, and subscribes. The context bounds only that. The
// stream begins with the present state, and so does each later epoch. In the midst
// of a membership change that is the verdict on it, or after StallTimeout an
// Unknown with [ErrNoVerdict].
//
// Unless [Config.AllowNoProvider] is set, a daemon without a quorum provider
// gives [ErrNoProvider], and ends the Watcher if it is met on reconnecting.
func Watch(ctx context.Context, cfg *Config) (*Watcher, error) {
	var c Config
	if cfg != nil {
		c = *cfg
	}
	w := &Watcher{changed: make(chan struct{})}
	w.present.Err = redial.Wrap(service, "watch", ErrNoVerdict)
	w.quorate = wait.EndedPeriod(w.present.Err)
	var err error
	w.stream, err = redial.OpenStream(ctx, redial.StreamConfig[State]{
		Service: service,
		Op:      "watch",
		IPC:     &c.IPC,
		Subscribe: func(ctx context.Context, l *redial.Link, q *redial.Queue[State]) (redial.Handler, error) {
			provider, err := askProvider(ctx, l)
			if err != nil {
				return nil, err
			}
			if !provider && !c.AllowNoProvider {
				return nil, ErrNoProvider
			}
			if err := chooseModel(ctx, l); err != nil {
				return nil, err
			}
			s := &subscription{link: l, tracker: tracker{provider: provider}, publish: func(s State) { w.publish(q, s) }}
			return s, track(ctx, l, presentAndChanges)
		},
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

// publish makes s the present state. A full queue must not end the connection,
// which WaitQuorate and WhileQuorate live on. So only the stream is cut off.
func (w *Watcher) publish(q *redial.Queue[State], s State) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if why := redial.Wrap(service, "watch", s.whyNotQuorate()); why != nil {
		w.quorate.End(why)
		w.quorate = wait.EndedPeriod(why)
	} else if w.present.Status != Quorate {
		w.quorate = new(wait.Period)
	}
	w.present = s
	close(w.changed)
	w.changed = make(chan struct{})
	if w.overrun {
		return
	}
	if err := q.Push(s, s.size(), nil); err != nil {
		w.overrun = true
		gap := State{Epoch: s.Epoch, Err: redial.Wrap(service, "watch", err)}
		q.Force(gap, gap.size())
	}
}

// Next waits for the next state. After Close, or when the Watcher has given up,
// it returns what was queued, whose last is Unknown, and then the reason.
//
// If more than [ipc.Config.MaxQueueBytes] of states are left untaken, the later
// ones are not kept. In their place comes one Unknown with [ipc.ErrSlowConsumer],
// and then the present state, without Joined and Left.
func (w *Watcher) Next(ctx context.Context) (State, error) {
	s, err := w.stream.Next(ctx)
	return w.taken(s), err
}

// TryNext is [Watcher.Next] that never waits, and puts the state into s. If none is
// there, ok is false and that is no error. Use it with [Watcher.Ready].
func (w *Watcher) TryNext(s *State) (ok bool, err error) {
	if ok, err = w.stream.TryNext(s); ok {
		*s = w.taken(*s)
	}
	return ok, err
}

// Ready returns a channel for a select loop, which is always the same one. A value
// can be received from it when [Watcher.TryNext] may have a state or an error.
// Call TryNext at least once after each receive; the channel is ready again if
// there is more to do.
func (w *Watcher) Ready() <-chan struct{} { return w.stream.Ready() }

// taken returns the program's copy of a state from the queue. If that state marks a gap,
// the stream goes on with the present one.
func (w *Watcher) taken(s State) State {
	if errors.Is(s.Err, ipc.ErrSlowConsumer) {
		w.mu.Lock()
		defer w.mu.Unlock()
		present := w.present
		present.Joined, present.Left = nil, nil
		w.stream.Queue.Force(present, present.size())
		w.overrun = false
	}
	return s.clone()
}

// Events yields what [Watcher.Next] returns. It just ends after Close, and ends
// after yielding any other error.
func (w *Watcher) Events(ctx context.Context) iter.Seq2[State, error] {
	return redial.Events(ctx, w.Next)
}

// State returns the present state without waiting. It takes nothing from the
// stream, and can be ahead of it.
func (w *Watcher) State() State {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stream == nil {
		return State{Err: w.Err()}
	}
	return w.present.clone()
}

// Close disconnects, which makes the status Unknown. It may be called again,
// and returns nil.
func (w *Watcher) Close() error { return cmp.Or(w, new(Watcher)).stream.Close() }

// Done returns a channel that is closed when the Watcher has ended for good: by
// Close, by giving up, or by a failure that retrying cannot cure. It does not wait for
// queued states to be taken.
func (w *Watcher) Done() <-chan struct{} { return w.stream.Done() }

// Err returns nil until Done is closed, and then the reason for the end.
func (w *Watcher) Err() error { return w.stream.Err() }
