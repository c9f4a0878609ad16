package cpg

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

const restartsPerWarning = 5

// writeFragments sends a message in fragments. No member sees it before its last
// fragment, so it can be started again, or abandoned, up to then.
func (s *Session) writeFragments(ctx context.Context, w *wait.Wait, data []byte, confirm bool) (*outcome, error) {
	whole := newBuffer(data)
	callCtx, cancel := wait.Either(ctx, s.link.Context())
	defer cancel()
	for at, restarts := 0, 0; ; {
		piece, part := data[at:min(at+s.maxFragment, len(data))], cpgwire.Continued
		if at == 0 {
			part = cpgwire.First
		} else if at+len(piece) == len(data) {
			part = cpgwire.Last
		}
		o, err := s.writeFragment(callCtx, w, part, piece, whole, confirm)
		switch {
		case part == cpgwire.Last && (err == nil || errors.Is(err, ipc.ErrUnconfirmed)):
			// With or without a reply, the echo will tell what became of it.
			s.group.stats.sent(1, len(data))
			return o, nil
		case err == nil:
			at += len(piece)
			err = s.awaitWindow(ctx, w)
		case errors.Is(err, ipc.CodeInterrupt):
			at = 0
			restarts++
			if restarts%restartsPerWarning == 0 {
				s.link.Config.Logger.Warn("a large message is started again each time members come or go", "bytes", len(data), "restarts", restarts)
			}
			err = w.Pause(ctx, "the membership to settle")
		case s.link.Err() != nil:
			err = s.link.Err()
		}
		if err != nil {
			if restarts > 0 {
				err = fmt.Errorf("the message was started again %d times, as members came or went: %w", restarts, errs.Reason(err))
			}
			s.inflight.wantMarker() // It makes the members free what they have gathered.
			return nil, err
		}
	}
}

func (s *Session) writeFragment(ctx context.Context, w *wait.Wait, part cpgwire.Part, piece []byte, whole *buffer, confirm bool) (*outcome, error) {
	for s.link.FlowControl() { // The call would wait too, but the statistics would not show it.
		if err := s.pause(ctx, w); err != nil {
			return nil, err
		}
	}
	head := cpgwire.Fragment(part, len(whole.data), len(piece))
	o := s.inflight.addFragment(part, len(piece), whole, confirm)
	return o, s.callForNewest(ctx, head, piece)
}

// callForNewest makes the request that the newest record in flight stands for,
// and withdraws that record if it surely had no effect. The caller holds writeLock.
func (s *Session) callForNewest(ctx context.Context, head, body []byte) error {
	_, err := s.link.Call(ctx, head, body)
	if err != nil && !errors.Is(err, ipc.ErrUnconfirmed) {
		s.inflight.withdrawNewest()
	}
	return err
}
