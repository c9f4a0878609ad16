package cpg

import (
	"context"
	"errors"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

var errDropped = errors.New("corosync dropped the message: its send queue was full, or a membership change was under way")

// An outcome is what became of a record, for those who wait for it. Its fields
// are under the session's mutex until done is closed.
type outcome struct {
	done    chan struct{}
	err     error
	claimed bool // SendConfirmed will report err, so the loss log need not
}

func (o *outcome) settle(err error) {
	if o != nil {
		o.err = err
		close(o.done)
	}
}

func (o *outcome) settled() bool {
	select {
	case <-o.done:
		return true
	default:
		return false
	}
}

// expect has a new record watched over, and gives it an outcome if asked to.
// The caller holds mu.
func (s *Session) expect(r *record, confirm bool) *outcome {
	s.wakeMarkerLoop()
	s.link.Due.Store(int32(s.inflight.records.Len()))
	if confirm {
		r.outcome = &outcome{done: make(chan struct{}), claimed: true}
	}
	return r.outcome
}

// tidy follows each removal from the inflight. The caller holds mu.
func (s *Session) tidy() {
	for s.inflight.withdrawnFirst() {
		_, o := s.inflight.remove(false)
		o.settle(nil)
	}
	s.link.Due.Store(int32(s.inflight.records.Len()))
	// Waking the sender only at half lets it write many messages at once.
	if s.wantRoom && s.inflight.bytes <= window/2 {
		s.wantRoom = false
		wait.Signal(s.room)
	}
}

// readInBackground comes before a wait for echoes. A flood of them is read soon
// enough as it is.
func (s *Session) readInBackground() {
	if !s.link.Flooded() {
		s.link.ReadInBackground()
	}
}

// await waits for an outcome, which the end of the epoch brings too.
func (s *Session) await(ctx context.Context, o *outcome, what string) error {
	if s.link.Due.Load() == 1 {
		s.link.ReadSoon(ctx, func() bool { return !o.settled() })
	}
	s.readInBackground()
	w := s.link.NewWait(context.Background())
	return w.For(ctx, what, o.done)
}

// confirm waits for the outcome of SendConfirmed's message.
func (s *Session) confirm(ctx context.Context, o *outcome) error {
	err := s.await(ctx, o, "the message to come back")
	s.mu.Lock()
	defer s.mu.Unlock()
	if o.settled() {
		return o.err
	}
	o.claimed = false
	return errs.Unconfirmed(err)
}

// Flush waits until every message sent so far has been delivered back to this
// node, or is known not to come. It never waits for [Group.Next].
//
// The error wraps a [*LossError] with those that did not come back, in any
// epoch, unless SendConfirmed or an earlier call has reported them. It wraps
// [ipc.ErrUnconfirmed] if members may have any of them, or if ctx has ended.
func (g *Group) Flush(ctx context.Context) error {
	return wrap("flush", g.Session().flush(ctx, allEpochs))
}

func (s *Session) flush(ctx context.Context, epoch ipc.Epoch) error {
	since := s.group.losses.cursor()
	if err := s.drain(ctx); err != nil {
		return err
	}
	losses := s.group.losses.take(since, epoch)
	if losses == nil && errors.Is(s.group.stream.Err(), ipc.ErrClosed) {
		return ipc.ErrClosed
	}
	return losses.asFailure()
}

// drain waits until the messages sent so far have left the inflight.
func (s *Session) drain(ctx context.Context) error {
	var o *outcome
	s.mu.Lock()
	if r := s.inflight.last; r != nil {
		if r.outcome == nil {
			r.outcome = &outcome{done: make(chan struct{})}
		}
		o = r.outcome
	}
	s.mu.Unlock()
	if o == nil {
		return nil
	}
	if err := s.await(ctx, o, "the messages to come back"); err != nil {
		return errs.Unconfirmed(err)
	}
	return nil
}
