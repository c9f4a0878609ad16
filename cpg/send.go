package cpg

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/losslog"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// Send hands a message to the daemon, for all members including this one. It
// waits while the daemon is busy or too much is on its way, but never for
// [Group.Next]. It does not keep data.
//
// An error wraps [ipc.ErrNotSent]: no member can get the message. From a loss
// until the next [Connected] event is taken, it also wraps [ipc.ErrDisconnected].
// Success does not yet mean delivery; see [Group.Flush].
//
// A message of over 1,047,552 bytes goes in fragments, and starts again if the membership
// changes meanwhile. So it gets through only when the group stays the same for as long as
// it takes, and later sends wait behind it.
//
// In a SendOnly group the error can wrap a [*LossError] about earlier messages. This one
// has then not been sent.
func (g *Group) Send(ctx context.Context, data []byte) error {
	_, err := g.send(ctx, [][]byte{data}, false)
	return err
}

// SendBatch sends separate messages, with none of this member's others between
// them, and wakes the daemon once for many. It returns how many were accepted.
// An error is that of [Group.Send] for the first that was not.
func (g *Group) SendBatch(ctx context.Context, batch [][]byte) (int, error) {
	return g.send(ctx, batch, false)
}

// SendConfirmed is [Group.Send] that returns once the message has been ordered
// and delivered back to this node. An error wraps [ipc.ErrNotSent] if no member
// can get the message, and [ipc.ErrUnconfirmed] if some may.
func (g *Group) SendConfirmed(ctx context.Context, data []byte) error {
	_, err := g.send(ctx, [][]byte{data}, true)
	return err
}

// send carries what a SendOnly group could not send over to the next epoch.
func (g *Group) send(ctx context.Context, batch [][]byte, confirm bool) (sent int, err error) {
	for {
		s := g.Session()
		n, err := s.send(ctx, batch[sent:], confirm)
		sent += n
		if err == nil || !g.sendOnly || !errors.Is(err, ipc.ErrDisconnected) || !errors.Is(err, ipc.ErrNotSent) || g.stream.Cause() != nil {
			return sent, wrap("send", err)
		}
		select {
		case <-s.replaced:
		case <-g.stream.Context().Done():
		case <-ctx.Done():
			return sent, wrap("send", errs.NotSent(g.stream.Explain(fmt.Errorf("%w: %w", ctx.Err(), s.link.Err()))))
		}
	}
}

// send sends a batch. With confirm, it then waits for its last message.
func (s *Session) send(ctx context.Context, batch [][]byte, confirm bool) (int, error) {
	if s.link == nil {
		return 0, errs.NotSent(errs.ErrZeroHandle)
	}
	g := s.group
	if g.sendOnly {
		if err := g.takeLosses(g.losses.Cursor(), losslog.AllEpochs); err != nil {
			return 0, errs.NotSent(err)
		}
	}
	n, o, err := s.write(ctx, batch, confirm)
	switch {
	case err != nil:
		return n, errs.NotSent(s.explain(err))
	case confirm:
		return n, s.confirm(ctx, o)
	}
	return n, nil
}

// write gives a batch to the daemon. A single message that finds nobody else
// sending needs no lock but the inflight's. All others queue for sendLock.
func (s *Session) write(ctx context.Context, batch [][]byte, confirm bool) (sent int, o *outcome, err error) {
	if len(batch) == 1 && ctx.Err() == nil {
		if sent, o, err = s.writeWhole(batch, confirm, s.nobodySending); sent == 1 || err != nil {
			return sent, o, err
		}
	}
	w := s.newWait()
	if err := s.sendLock.Acquire(ctx, &w, "earlier sends"); err != nil {
		return 0, nil, err
	}
	defer s.sendLock.Release()
	switch {
	case s.group.leaving.Load():
		return 0, nil, ipc.ErrClosed
	case len(batch) == 0:
		return 0, nil, s.link.Err()
	}
	for n := 0; sent < len(batch) && err == nil; sent += n {
		if n, o, err = s.writeSome(ctx, &w, batch[sent:], confirm); n == 0 && err == nil {
			err = s.pause(ctx, &w)
		}
	}
	return sent, o, err
}

func (s *Session) nobodySending() bool {
	return !s.sendLock.Held() && !s.writeLock.Held() && !s.group.leaving.Load() && s.link.Err() == nil
}

// writeSome waits for the window, and writes one fragmented message, or as many
// whole ones as the daemon takes at once. The caller holds sendLock.
func (s *Session) writeSome(ctx context.Context, w *wait.Wait, batch [][]byte, confirm bool) (int, *outcome, error) {
	first := batch[0]
	if len(first) > s.group.maxMessage {
		return 0, nil, errs.Invalid("%w: it has %d bytes, and MaxMessageBytes is %d", ipc.ErrTooLarge, len(first), s.group.maxMessage)
	}
	if err := s.awaitWindow(ctx, w); err != nil {
		return 0, nil, err
	}
	if err := s.writeLock.Acquire(ctx, w, "the daemon to take a marker"); err != nil {
		return 0, nil, err
	}
	defer s.writeLock.Release()
	if len(first) <= s.maxFragment {
		return s.writeWhole(batch, confirm, func() bool { return true })
	}
	o, err := s.writeFragments(ctx, w, first, confirm)
	if err != nil {
		return 0, nil, err
	}
	return 1, o, nil
}

// writeWhole writes as many messages as it can without waiting or fragmenting, for
// as long as allowed reports true. That is asked under the inflight's lock.
func (s *Session) writeWhole(batch [][]byte, confirm bool, allowed func() bool) (int, *outcome, error) {
	bytes := 0
	n, o, err := s.inflight.addMessages(batch, confirm, func(data []byte) (ok bool, err error) {
		if len(data) <= min(s.maxFragment, s.group.maxMessage) && allowed() {
			ok, err = s.link.TrySend(s.multicast.For(len(data)), data)
		}
		if ok {
			bytes += len(data)
		}
		return ok, err
	})
	if n > 0 {
		s.group.stats.sent(n, bytes)
		s.link.Flush()
	}
	return n, o, err
}

// awaitWindow waits until the window has room.
func (s *Session) awaitWindow(ctx context.Context, w *wait.Wait) error {
	const what = "earlier messages to come back"
	err := w.Check(ctx, what)
	for err == nil && s.inflight.full() {
		err = w.For(ctx, what, s.inflight.room)
	}
	return err
}

// pause waits for the end of flow control, or for room in the request ring.
func (s *Session) pause(ctx context.Context, w *wait.Wait) error {
	if s.link.FlowControl() {
		defer s.group.stats.heldSince(time.Now())
	}
	return w.Pause(ctx, "the daemon to take a message")
}
