package lock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

// This file decides how long holders keep their locks while quorum is in doubt.
//
// The view gives up its quorum after 2 s of silence, or 2 s without a verdict on a new
// ring, and granting stops then. But the other nodes cannot go on without this one
// before a token timeout has passed, and with fencing not before they have fenced it.
// So the holders are told only when a second, more patient watcher gives up too.

const tokenTimeoutKey = "runtime.config.totem.token"

// A patientWatcher is that second watcher.
type patientWatcher struct {
	patience time.Duration // its StallTimeout
	state    quorum.State  // the latest, which is under the space's lock
	stop     context.CancelFunc
}

// patienceFor returns the StallTimeout for a token timeout. The probe asks three times
// in each StallTimeout, so it reports no pause of under two thirds of that.
func patienceFor(token cmap.Value) time.Duration {
	ms, _ := cmap.As[uint32](token) // Without the key, the default stands.
	return max(time.Duration(ms)*time.Millisecond/10*9, redial.DefaultStallTimeout)
}

// watchTokenTimeout starts the first patient watcher.
func (s *Space) watchTokenTimeout(ctx context.Context) (err error) {
	if s.config.IPC.StallTimeout != 0 {
		return s.setPatience(ctx, s.config.IPC.StallTimeout)
	}
	if s.tokenTimeouts, err = cmap.Watch(ctx, tokenTimeoutKey, &cmap.Config{IPC: s.quietIPC(), Exact: true}); err != nil {
		return err
	}
	return s.nextTokenTimeout(ctx)
}

func (s *Space) followTokenTimeout() {
	for {
		if err := s.nextTokenTimeout(s.ctx); err != nil {
			s.fail(err)
			return
		}
	}
}

func (s *Space) nextTokenTimeout(ctx context.Context) error {
	e, err := s.tokenTimeouts.Next(ctx)
	switch {
	case err != nil:
		return err
	case e.Kind == cmap.Connected && len(e.Snapshot) > 0:
		return s.setPatience(ctx, patienceFor(e.Snapshot[0].Value))
	case e.Kind == cmap.Connected, e.Kind == cmap.Added, e.Kind == cmap.Modified:
		return s.setPatience(ctx, patienceFor(e.Value))
	}
	return nil
}

// setPatience replaces the patient watcher, unless it has that patience. The old one keeps
// watching until the new one is connected.
func (s *Space) setPatience(ctx context.Context, patience time.Duration) error {
	old := s.patient // Only this function changes it.
	if old != nil && old.patience == patience {
		return nil
	}
	config := s.quietIPC()
	config.StallTimeout = patience
	w, err := quorum.Watch(ctx, &quorum.Config{IPC: config})
	if err != nil {
		return err
	}
	reading, stop := context.WithCancel(s.ctx)
	p := &patientWatcher{patience: patience, stop: stop}
	s.mu.Lock()
	s.patient = p
	s.mu.Unlock()
	s.running.Go(func() { s.readPatientWatcher(reading, p, w) })
	if old != nil {
		old.stop()
		s.log.Info("the token timeout has changed", "patience", patience)
	}
	return nil
}

func (s *Space) readPatientWatcher(ctx context.Context, p *patientWatcher, w *quorum.Watcher) {
	defer w.Close()
	for {
		state, err := w.Next(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			s.fail(err)
			return
		}
		s.mu.Lock()
		p.state = state
		switch why := s.patienceEnded(); {
		case why == nil:
		case s.machine.doubting:
			s.machine.loseQuorum(why)
		case s.outwaitsStalls() && errors.Is(why, ipc.ErrStalled):
			// After a pause of this program, this watcher can report the stall before the view does.
			s.machine.loseAll(why)
		}
		if s.machine.view != nil { // Otherwise Join may not have finished.
			s.afterInput()
		}
		s.mu.Unlock()
	}
}

// quorumLost takes the view's report that quorum is lost. The caller holds mu.
func (s *Space) quorumLost(cause error) {
	tolerable := errors.Is(cause, ipc.ErrStalled) && s.outwaitsStalls() || errors.Is(cause, quorum.ErrNoVerdict) && s.outwaitsVerdicts()
	switch why := s.patienceEnded(); {
	case !tolerable:
		s.machine.loseQuorum(cause)
	case why != nil:
		s.machine.loseQuorum(why)
	default:
		s.machine.doubtQuorum(cause)
	}
}

// outwaitsStalls reports whether the patient watcher bears a longer stall than the view does.
func (s *Space) outwaitsStalls() bool {
	return s.config.IPC.StallTimeout == 0 && s.patient.patience > redial.DefaultStallTimeout
}

// outwaitsVerdicts reports whether the holders may wait for a late verdict. They may if any
// other side that gets quorum has to fence this node before it grants.
func (s *Space) outwaitsVerdicts() bool { return s.machine.fencers.AllCanFence() }

// patienceEnded returns why the holders cannot wait any longer, or nil.
func (s *Space) patienceEnded() error {
	switch state := s.patient.state; {
	case state.Status == quorum.Inquorate:
		return fmt.Errorf("%w: ring %v has only the nodes %v", quorum.ErrInquorate, state.Ring, state.Members)
	case errors.Is(state.Err, quorum.ErrNoVerdict) && s.outwaitsVerdicts():
		return nil
	default:
		return state.Err
	}
}
