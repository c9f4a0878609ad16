package lock

import (
	"context"
	"time"

	"github.com/go-corosync/corosync/cpg/lock/internal/clock"
	"github.com/go-corosync/corosync/cpg/view"
)

// This file is the shell around the core: it gives it the group's events and the time, and
// carries out its output.

const (
	// window bounds the bytes that are on their way. With their overhead they stay
	// below the 1 MiB at which a send would wait.
	window = 512 << 10
	// maxBatch is how many events are handled before others get the lock.
	maxBatch = 256
)

// readEvents handles the group's events, to the very last.
func (s *Space) readEvents() {
	for e := new(view.Event); ; {
		err := s.group.NextInto(context.Background(), e)
		if err == nil && (e.Kind == view.Exchange || s.handleBatch(e)) {
			err = s.exchange(e)
		}
		if err != nil {
			s.fail(err)
			return
		}
	}
}

// handleBatch handles e and the events that are ready behind it. It reports whether it has
// stopped at an Exchange, which is then in e.
func (s *Space) handleBatch(e *view.Event) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.flush()
	for range maxBatch - 1 {
		s.handle(e)
		if ok, _ := s.group.TryNext(e); !ok { // NextInto gives the error again.
			return false
		}
		if e.Kind == view.Exchange {
			return true
		}
	}
	s.handle(e)
	return false
}

// handle takes any event other than Exchange. The caller holds mu.
func (s *Space) handle(e *view.Event) {
	var unreadable error
	switch e.Kind {
	case view.Message:
		if e.From == s.self {
			s.inFlight -= len(e.Data)
		}
		unreadable = s.core.Observe(e, 0)
	case view.Installed:
		s.install(e)
	case view.Foreign:
		unreadable = e.Err
	default:
		unreadable = s.core.Observe(e, clock.Now())
	}
	switch e.Kind {
	case view.Connected:
		s.self = e.From
	case view.QuorumLost:
		s.report(Event{Kind: Suspended, Err: e.Err})
	case view.Disconnected:
		s.report(Event{Kind: Disconnected, Err: e.Err})
	case view.Overdue:
		s.report(Event{Kind: Overdue, Awaited: e.Awaited, Err: e.Err})
	}
	if unreadable != nil {
		s.log.Warn("skipped what another process has sent", "cause", unreadable)
		s.report(Event{Kind: Foreign, Err: unreadable})
	}
}

// exchange can have questions to the daemon, which it does not ask under the lock.
func (s *Space) exchange(e *view.Event) error {
	s.mu.Lock()
	remembers := s.core.Remembers()
	s.mu.Unlock()
	if err := s.rereadCluster(e.View, remembers); err != nil {
		return err
	}
	frozen := s.findFrozen(e.View.Excluded)
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.flush()
	return s.group.HandOver(e.View.ID, s.core.Exchange(e, frozen, clock.Now(), time.Now()))
}

// install begins a view. The caller holds mu.
func (s *Space) install(e *view.Event) {
	if e.View.Quorate && (s.quorate == nil || s.quorate.Err() != nil) {
		// The holders must not wait for the events that are queued before QuorumLost.
		quorate := s.group.WhileQuorate(context.Background())
		s.quorate = quorate
		context.AfterFunc(quorate, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.quorate == quorate {
				_ = s.core.Observe(&view.Event{Kind: view.QuorumLost, Err: context.Cause(quorate)}, clock.Now())
				s.flush()
			}
		})
	}
	s.inFlight = 0
	err := s.core.Install(e, e.View.Quorate && s.quorate.Err() == nil, clock.Now())
	s.report(Event{Kind: Installed, View: e.View, Fencing: s.core.Fencing()})
	if err != nil {
		s.report(Event{Kind: Foreign, Err: err})
	}
}

// flush follows each input to the core. The caller holds mu.
func (s *Space) flush() {
	now := clock.Now()
	s.booted = time.Now().Add(-now)
	out := s.core.Flush(now)
	for _, line := range out.Log {
		s.log.LogAttrs(context.Background(), line.Level, line.Text, line.Attrs...)
	}
	for _, n := range out.Notices {
		s.requests[n.ID].take(n)
	}
	s.expiry.Store(int64(s.core.Expiry()))
	s.wakeObservers(out.Names, out.AllNames)
	s.setFences(out.Fences)
	// After an error the view or the connection has ended, and the next state makes up for it.
	if out.Renewal != nil {
		_ = s.group.SendHeartbeat(out.Renewal)
	}
	s.sendMessages()
	if out.NewView {
		s.group.RequestView()
	}
	if out.Write != nil {
		s.writes <- out.Write // There is one at a time.
	}
	if out.Wake != s.wake {
		s.wake = out.Wake
		s.timer.Reset(out.Wake - now)
	}
	if s.progress != nil {
		close(s.progress)
		s.progress = nil
	}
	if out.SetGuard {
		s.core.GuardSet(out.Guard, s.setGuard(out.Guard))
		s.flush()
	}
}

// flushRequest follows Lock and Unlock of the core, which mostly cause just a message.
func (s *Space) flushRequest() {
	if s.core.NeedsFlush() {
		s.flush()
	} else {
		s.sendMessages()
	}
}

func (s *Space) sendMessages() {
	for s.inFlight < window {
		var in view.ID
		if s.buffer, in = s.core.NextMessage(s.buffer[:0]); in == 0 {
			return
		}
		s.inFlight += len(s.buffer)
		_ = s.group.SendIn(context.Background(), in, s.buffer)
	}
}

func (s *Space) setGuard(deadline time.Duration) error {
	if deadline == 0 {
		return s.config.Guard.Disarm()
	}
	return s.config.Guard.Arm(clock.Time(deadline))
}

// roughNow is clock.Now without its system call. It misses a suspend since the last flush, so
// no grant and no holder may rely on it. The caller holds mu.
func (s *Space) roughNow() time.Duration { return time.Since(s.booted) }

// lapsed reports whether the lease has run out, and the holders have yet to be told.
func (s *Space) lapsed(now time.Duration) bool {
	expiry := time.Duration(s.expiry.Load())
	return expiry != 0 && now >= expiry
}

// checkLease tells the holders if the lease has run out.
func (s *Space) checkLease() {
	if s.lapsed(clock.Now()) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.flush()
	}
}

// await waits until the core's inputs have made done true. The caller holds mu,
// which is released meanwhile.
func (s *Space) await(ctx context.Context, done func() bool) error {
	for s.core.Closed() == nil && !done() {
		if s.progress == nil {
			s.progress = make(chan struct{})
		}
		progress := s.progress
		s.mu.Unlock()
		var err error
		select { // The context may be a lock's, whose methods take mu.
		case <-progress:
		case <-ctx.Done():
			err = ctx.Err()
		}
		if s.mu.Lock(); err != nil && !done() {
			return s.core.Explain(err, nil)
		}
	}
	return s.core.Closed()
}

func (s *Space) keepTime() {
	defer s.timer.Stop()
	for {
		select {
		case <-s.timer.C:
		case <-s.ctx.Done():
			return
		}
		s.mu.Lock()
		s.wake = 0
		s.flush()
		s.mu.Unlock()
	}
}

// writeDir keeps the directory up to date until the space ends.
func (s *Space) writeDir() {
	for {
		select {
		case saved := <-s.writes:
			err := s.dir.write(saved)
			s.mu.Lock()
			s.core.Written(saved, err)
			s.flush()
			s.mu.Unlock()
		case <-s.ctx.Done():
			return
		}
	}
}
