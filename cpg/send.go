package cpg

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// window bounds what was sent and not yet seen back, so that one member cannot
// fill the daemon's send queue of 4 MiB.
const window = 1 << 20

// Send hands a message to the daemon, for all members including this one. It
// waits while the daemon is busy or too much is on its way, but never for
// [Group.Next]. It does not keep data.
//
// An error wraps [ipc.ErrNotSent]: no member can get the message. From a loss
// until the next [Connected] event is taken, it also wraps [ipc.ErrDisconnected].
// Success does not yet mean delivery; see [Group.Flush].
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
		if err == nil || !g.sendOnly || !errors.Is(err, ipc.ErrDisconnected) || !errors.Is(err, ipc.ErrNotSent) || g.stream.Err() != nil {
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
	if s.group.sendOnly {
		if losses := s.group.losses.take(s.group.losses.cursor(), allEpochs); losses != nil {
			return 0, errs.NotSent(losses)
		}
	}
	w := s.newWait()
	n, outcome, err := s.write(ctx, &w, batch, confirm)
	if err != nil {
		return n, errs.NotSent(s.explain(err))
	}
	if confirm {
		return n, s.confirm(ctx, outcome)
	}
	return n, nil
}

// write gives a batch to the daemon.
func (s *Session) write(ctx context.Context, w *wait.Wait, batch [][]byte, confirm bool) (sent int, o *outcome, err error) {
	if err := s.sendLock.Acquire(ctx, w, "earlier sends"); err != nil {
		return 0, nil, err
	}
	defer s.sendLock.Release()
	if s.group.leaving.Load() {
		return 0, nil, ipc.ErrClosed
	} else if len(batch) == 0 {
		return 0, nil, s.link.Err()
	}
	for sent < len(batch) {
		data := batch[sent]
		if len(data) > s.group.maxMessage {
			return sent, nil, fmt.Errorf("%w: it has %d bytes, and MaxMessageBytes is %d", ipc.ErrTooLarge, len(data), s.group.maxMessage)
		}
		if err := s.awaitWindow(ctx, w); err != nil {
			return sent, nil, err
		}
		if err := s.writeLock.Acquire(ctx, w, "the daemon to take a marker"); err != nil {
			return sent, nil, err
		}
		n := 0
		if len(data) <= s.maxFragment {
			n, o, err = s.writeSmall(batch[sent:], confirm)
			s.link.Flush()
		} else if o, err = s.writeLarge(ctx, w, data, confirm); err == nil {
			n = 1
		}
		s.writeLock.Release()
		if sent += n; n == 0 && err == nil {
			err = s.pause(ctx, w)
		}
		if err != nil {
			return sent, nil, err
		}
	}
	return sent, o, nil
}

// writeSmall writes as many messages as it can without waiting.
func (s *Session) writeSmall(batch [][]byte, confirm bool) (n int, o *outcome, err error) {
	// An echo must find its message in the inflight, however quickly it comes.
	s.mu.Lock()
	defer s.mu.Unlock()
	bytes := 0
	for _, data := range batch {
		if len(data) > min(s.maxFragment, s.group.maxMessage) || s.inflight.bytes >= window {
			break
		}
		var ok bool
		if ok, err = s.link.TrySend(s.multicast.For(len(data)), data); !ok {
			break
		}
		o = s.expect(s.inflight.addMessage(data), confirm)
		n, bytes, err = n+1, bytes+len(data), nil
	}
	s.group.stats.sent(n, bytes)
	return n, o, err
}

// awaitWindow waits until the window has room.
func (s *Session) awaitWindow(ctx context.Context, w *wait.Wait) error {
	const what = "earlier messages to come back"
	for err := w.Check(ctx, what); ; err = w.For(ctx, what, s.room) {
		if err != nil {
			return err
		}
		s.mu.Lock()
		full := s.inflight.bytes >= window
		s.wantRoom = full
		s.mu.Unlock()
		if !full {
			return nil
		}
		s.readInBackground()
	}
}

// pause waits for the end of flow control, or for room in the request ring.
func (s *Session) pause(ctx context.Context, w *wait.Wait) error {
	if s.link.FlowControl() {
		defer s.group.stats.heldSince(time.Now())
	}
	return w.Pause(ctx, "the daemon to take a message")
}
