package lock

import (
	"cmp"
	"context"
	"time"

	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/wait"
)

// This file is the shell around the machine: it gives the machine the group's events,
// sends its messages, writes its directory and is its clock.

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
		unhandled := err == nil
		if unhandled && !needsDaemon(e) {
			unhandled = s.handleBatch(e)
		}
		switch {
		case !unhandled:
		case e.Kind == view.Exchange:
			err = s.exchange(e)
		default:
			s.awaitView(e)
		}
		if err != nil {
			s.fail(err)
			return
		}
	}
}

// needsDaemon reports whether an event can raise a question to the daemon, and so is
// not handled under the lock.
func needsDaemon(e *view.Event) bool {
	return e.Kind == view.Exchange || e.Kind == view.Connected || e.Kind == view.Ended || e.Kind == view.Overdue
}

// handleBatch handles e and the events that are ready behind it. It reports whether
// it has stopped at one that needs the daemon, which is then in e.
func (s *Space) handleBatch(e *view.Event) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.signalProgress()
	defer s.afterInput()
	for range maxBatch - 1 {
		s.handle(e)
		if ok, _ := s.group.TryNext(e); !ok { // NextInto gives the error again.
			return false
		}
		if needsDaemon(e) {
			return true
		}
	}
	s.handle(e)
	return false
}

// handle takes any event other than Exchange. The caller holds mu.
func (s *Space) handle(e *view.Event) {
	var unreadable error
	var now time.Time // Only this member's own messages are timed.
	switch e.Kind {
	case view.Installed:
		unreadable = s.install(e)
	case view.QuorumLost:
		s.quorumLost(e.Err)
		s.report(Event{Kind: Suspended, Err: e.Err})
	case view.Message:
		if e.From == s.machine.self {
			s.inFlight, now = s.inFlight-len(e.Data), time.Now()
		}
	case view.Foreign:
		unreadable = e.Err
	case view.Disconnected:
		s.report(Event{Kind: Disconnected, Err: e.Err})
	case view.Overdue:
		s.report(Event{Kind: Overdue, Awaited: e.Awaited, Err: e.Err})
	}
	if err := cmp.Or(s.machine.observe(e, now), unreadable); err != nil {
		s.report(Event{Kind: Foreign, Err: err})
	}
}

func (s *Space) exchange(e *view.Event) error {
	if err := s.rereadCluster(e.View); err != nil {
		return err
	}
	registered := s.findRegistered(e.View.Excluded)
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.signalProgress()
	return s.group.HandOver(e.View.ID, s.machine.exchange(e, registered, time.Now()))
}

// awaitView takes an event after which this member waits for a view. It reads the
// register now, since a process that ends during the wait is no longer in it afterwards.
func (s *Space) awaitView(e *view.Event) {
	registered, _ := s.readRegister() // It is read again if the wait lasts.
	s.mu.Lock()
	defer s.mu.Unlock()
	s.machine.noteRegistered(registered, e.Awaited)
	s.handle(e)
	s.afterInput()
	s.signalProgress()
}

// install begins a view. The caller holds mu.
func (s *Space) install(e *view.Event) error {
	if e.View.Quorate && (s.quorate == nil || s.quorate.Err() != nil) {
		// The holders must not wait for the events that are queued before QuorumLost.
		quorate := s.group.WhileQuorate(context.Background())
		s.quorate = quorate
		context.AfterFunc(quorate, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.quorate == quorate && s.machine.suspendErr == nil {
				s.quorumLost(context.Cause(quorate))
				s.afterInput()
				s.signalProgress()
			}
		})
	}
	s.inFlight = 0
	err := s.machine.install(e.View, e.States, e.View.Quorate && s.quorate.Err() == nil)
	s.report(Event{Kind: Installed, View: e.View, Fencing: nodesOf(s.machine.fenceState.Pending)})
	return err
}

// afterInput follows each input to the machine. It sends the messages, starts or cancels
// the fences and asks for the write that have become due. The caller holds mu.
func (s *Space) afterInput() {
	m := s.machine
	for ok := true; ok && s.inFlight < window; {
		if s.buffer, ok = m.nextMessage(s.buffer[:0]); ok {
			s.inFlight += len(s.buffer)
			// After an error the view has ended, and the next state includes the message.
			_ = s.group.SendIn(context.Background(), m.view.ID, s.buffer)
		}
	}
	s.fences.Set(m.dueFences())
	if m.disk.due {
		wait.Signal(s.writeDue)
	}
}

func (s *Space) signalProgress() {
	if s.progress != nil {
		close(s.progress)
		s.progress = nil
	}
}

// await waits until the group's events have made done true. The caller holds mu,
// which is released meanwhile.
func (s *Space) await(ctx context.Context, done func() bool) error {
	for s.machine.closeErr == nil && !done() {
		if ctx.Err() != nil {
			return s.explain(ctx.Err())
		}
		if s.progress == nil {
			s.progress = make(chan struct{})
		}
		progress := s.progress
		s.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		case <-s.ctx.Done():
		}
		s.mu.Lock()
	}
	return s.machine.closeErr
}

func (s *Space) tick() {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
		s.mu.Lock()
		s.machine.tick()
		s.afterInput()
		s.mu.Unlock()
	}
}

// writeDir keeps the directory up to date until the space ends.
func (s *Space) writeDir() {
	for {
		select {
		case <-s.writeDue:
			s.writeOnce()
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *Space) writeOnce() {
	s.mu.Lock()
	wanted, due := s.machine.beginWrite()
	s.mu.Unlock()
	if !due {
		return
	}
	err := s.dir.write(wanted)
	if err != nil {
		s.log.Warn("cannot write to the directory, so requests fail", "cause", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.machine.endWrite(wanted, err)
	s.afterInput()
}
