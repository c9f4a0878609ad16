package cpg

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/losslog"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// A LossError lists accepted messages that were not delivered back. Flush,
// Leave and the sends of a SendOnly group report each such message once, unless
// SendConfirmed has. The stream reports them regardless.
type LossError struct {
	// Lost holds the messages that no member has, oldest first.
	Lost [][]byte
	// Unconfirmed holds those that were on their way when the connection
	// ended. Members may or may not have them.
	Unconfirmed [][]byte
	// Omitted counts further messages of either kind. The lists stop growing once
	// they hold 4 MiB, or [ipc.Config.MaxQueueBytes] if that is less.
	Omitted int
}

// Error returns the counts.
func (e *LossError) Error() string {
	text := fmt.Sprintf("of the earlier messages, %d were lost, and %d were unconfirmed when the connection ended",
		len(e.Lost), len(e.Unconfirmed))
	if e.Omitted > 0 {
		text += fmt.Sprintf(", and %d more are not listed", e.Omitted)
	}
	return text
}

// takeLosses returns nil, or the error that reports an epoch's losses.
func (g *Group) takeLosses(since losslog.Cursor, epoch ipc.Epoch) error {
	report := g.losses.Take(since, epoch)
	return report.Mark((*LossError)(report))
}

// Flush waits until every message sent so far has been delivered back to this
// node, or is known not to come. It never waits for [Group.Next].
//
// The error wraps a [*LossError] with those that did not come back, in any
// epoch, unless SendConfirmed or an earlier call has reported them. It wraps
// [ipc.ErrUnconfirmed] if members may have any of them, or if ctx has ended.
func (g *Group) Flush(ctx context.Context) error {
	return wrap("flush", g.Session().flush(ctx, losslog.AllEpochs))
}

func (s *Session) flush(ctx context.Context, epoch ipc.Epoch) error {
	if s.link == nil {
		return errs.ErrZeroHandle
	}
	since := s.group.losses.Cursor()
	if err := s.drain(ctx); err != nil {
		return err
	}
	err := s.group.takeLosses(since, epoch)
	if err == nil && errors.Is(s.group.stream.Cause(), ipc.ErrClosed) {
		return ipc.ErrClosed
	}
	return err
}

// drain waits until the messages sent so far are no longer in flight.
func (s *Session) drain(ctx context.Context) error {
	if o := s.inflight.newest(); o != nil {
		if err := s.await(ctx, o, "the messages to come back"); err != nil {
			return errs.Unconfirmed(err)
		}
	}
	return nil
}

// confirm waits for the outcome of SendConfirmed's message.
func (s *Session) confirm(ctx context.Context, o *outcome) error {
	if err := s.await(ctx, o, "the message to come back"); err != nil && s.inflight.unclaim(o) {
		return errs.Unconfirmed(err)
	}
	return o.err
}

// await waits for an outcome, which the end of the epoch brings too.
func (s *Session) await(ctx context.Context, o *outcome, what string) error {
	w := s.link.NewWait(context.Background())
	w.Begin()
	s.link.AwaitEcho(ctx, func() bool { return wait.IsClosed(o.done) })
	return w.For(ctx, what, o.done)
}
