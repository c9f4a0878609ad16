package quorum

import (
	"sync"
	"time"

	"github.com/go-corosync/corosync/internal/redial"
)

// A subscription is the shell around one epoch's tracker: it feeds it, and is
// its clock.
type subscription struct {
	link    *redial.Link
	publish func(State)

	mu      sync.Mutex // The timer's call can overlap with the handler's.
	tracker tracker
	timer   *time.Timer // runs while the tracker is doubtful
}

// verdictTimeout is how long a status stands after a node has left, and how long the
// first of an epoch is waited for.
func (s *subscription) verdictTimeout() time.Duration {
	if limit := s.link.Config.StallTimeout; limit > 0 {
		return limit
	}
	return redial.DefaultStallTimeout // turning the probe off is no reason to trust the status
}

// update changes the tracker, publishes any news, and starts or stops the timer.
func (s *subscription) update(change func(*tracker)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.tracker)
	if state, news := s.tracker.next(); news {
		s.report(state)
	}
	switch {
	case !s.tracker.doubtful():
		s.stopTimer()
	case s.timer == nil:
		var timer *time.Timer
		timer = time.AfterFunc(s.verdictTimeout(), func() {
			s.update(func(t *tracker) {
				if s.timer == timer { // or it was stopped too late
					t.expire()
				}
			})
		})
		s.timer = timer
	}
}

func (s *subscription) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

func (s *subscription) report(state State) {
	state.Epoch, state.Err = s.link.Epoch, redial.Wrap(service, "watch", state.Err)
	s.publish(state)
}

func (s *subscription) Begin() error { return nil }

func (s *subscription) Event(msg []byte) error {
	n, err := decodeNotice(msg)
	if err == nil {
		s.update(func(t *tracker) { t.take(n) })
	}
	return err
}

func (s *subscription) Stall(cause error) error {
	s.update(func(t *tracker) { t.stall = cause })
	return nil
}

func (s *subscription) End(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopTimer()
	s.tracker = tracker{} // which has no news for a timer that was stopped too late
	s.report(State{Err: cause})
}
