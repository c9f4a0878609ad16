package liveness

import (
	"context"
	"sync"
	"time"
)

// A monitor tells its watchers of stalls, which it finds with its probe. Its
// goroutines are shared between handles, so they run no code of the program and
// wait for no handle.
type monitor struct {
	probe   probe
	timeout time.Duration
	stop    context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	watchers map[*Watcher]bool
	stall    error // Only run changes it, and so may read it without mu.
}

func (m *monitor) run(ctx context.Context) {
	answers := make(chan struct{})
	m.running.Go(func() { m.probe.run(ctx, m.timeout/3, answers) })

	start := time.Now()
	s := silence{timeout: m.timeout, answered: start, checked: start}
	timer := time.NewTimer(m.timeout / 2)
	var check ringCheck // It is zero unless one is under way.
	for {
		answered, current := false, false
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-answers:
			answered = true
		case err := <-check.result:
			check.stop()
			current = err == nil
		}

		// The clock decides, whatever has ended the wait. If this program was not
		// running either, an answer now says nothing about the time in between.
		now := time.Now()
		again, cause := s.check(now)
		if cause != nil {
			check.stop()
			m.set(cause)
		} else if current {
			m.set(nil)
		}
		if answered {
			s.answered = now
			again, _ = s.check(now)
			if m.stall != nil && check.result == nil {
				check = m.checkRing(ctx)
			}
		}
		timer.Reset(again)
	}
}

func (m *monitor) set(stall error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stall != stall { //nolint:errorlint // a change from one cause to another is news
		m.stall = stall
		for w := range m.watchers {
			w.notify(stall)
		}
	}
}

// A ringCheck is a run of checkRing in the background.
type ringCheck struct {
	result chan error
	cancel context.CancelFunc
}

func (m *monitor) checkRing(ctx context.Context) ringCheck {
	ctx, cancel := context.WithCancel(ctx)
	result := make(chan error, 1)
	m.running.Go(func() { result <- checkRing(ctx, m.probe.opts) })
	return ringCheck{result, cancel}
}

func (c *ringCheck) stop() {
	if c.cancel != nil {
		c.cancel()
	}
	*c = ringCheck{}
}
