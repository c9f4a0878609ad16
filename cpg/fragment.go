package cpg

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

const restartsPerWarning = 5

// writeLarge sends a message in fragments. No member sees it before its last
// fragment, so it can be started again, or abandoned, up to then.
func (s *Session) writeLarge(ctx context.Context, w *wait.Wait, data []byte, confirm bool) (*outcome, error) {
	whole := bytes.Clone(data)
	callCtx, cancel := wait.Either(ctx, s.link.Context())
	defer cancel()
	for at, restarts := 0, 0; ; {
		piece, part := whole[at:min(at+s.maxFragment, len(whole))], cpgwire.Continued
		if at == 0 {
			part = cpgwire.First
		} else if at+len(piece) == len(whole) {
			part = cpgwire.Last
		}
		o, err := s.writeFragment(callCtx, w, part, piece, whole, confirm)
		switch {
		case part == cpgwire.Last && (err == nil || errors.Is(err, ipc.ErrUnconfirmed)):
			// With or without a reply, the inflight will tell what became of it.
			s.group.stats.sent(1, len(whole))
			return o, nil
		case err == nil:
			at += len(piece)
			err = s.awaitWindow(ctx, w)
		case errors.Is(err, ipc.CodeInterrupt):
			if at, restarts = 0, restarts+1; restarts%restartsPerWarning == 0 {
				s.link.Config.Logger.Warn("a large message is started again each time members come or go", "bytes", len(whole), "restarts", restarts)
			}
			err = w.Pause(ctx, "the membership to settle")
		case s.link.Err() != nil:
			err = s.link.Err()
		}
		if err != nil {
			if restarts > 0 {
				err = fmt.Errorf("the message was started again %d times, as members came or went: %w", restarts, errs.Reason(err))
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.wantMarker() // which makes the members free what they have gathered
			return nil, err
		}
	}
}

func (s *Session) writeFragment(ctx context.Context, w *wait.Wait, part cpgwire.Part, piece, whole []byte, confirm bool) (*outcome, error) {
	for s.link.FlowControl() { // the call would wait too, but uncounted
		if err := s.pause(ctx, w); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	o := s.expect(s.inflight.addFragment(part, len(piece), whole), confirm && part == cpgwire.Last)
	s.mu.Unlock()
	return o, s.callForNewest(ctx, cpgwire.Fragment(part, len(whole), len(piece)), piece)
}

// callForNewest makes the request that the inflight's newest record stands for,
// and withdraws that record if it surely had no effect. The caller holds writeLock.
func (s *Session) callForNewest(ctx context.Context, head, body []byte) error {
	_, err := s.link.Call(ctx, head, body)
	if err != nil && !errors.Is(err, ipc.ErrUnconfirmed) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.inflight.withdrawNewest()
		s.tidy()
	}
	return err
}
