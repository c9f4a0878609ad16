package liveness

import (
	"context"
	"sync"
	"time"
)

// A monitor turns the answers to its probe into verdicts for its watchers.
type monitor struct {
	probe   probe
	timeout time.Duration
	stop    context.CancelFunc
	running sync.WaitGroup

	mu       sync.Mutex
	watchers map[*Watcher]bool
	stalled  bool
}

func (m *monitor) run(ctx context.Context) {
	answers := make(chan struct{})
	m.running.Go(func() { m.probe.run(ctx, m.timeout/3, answers) })

	last := time.Now()
	watchdog := time.NewTimer(m.timeout)
	var check *ringCheck // under way, if not nil
	for {
		var verdict <-chan error
		if check != nil {
			verdict = check.verdict
		}
		answered, current := false, false
		select {
		case <-ctx.Done():
			return
		case <-watchdog.C:
		case <-answers:
			answered = true
		case err := <-verdict:
			check.cancel()
			check, current = nil, err == nil
		}

		// The clock decides, whatever woke us. If this process was not running
		// either, an answer now says nothing about the time in between.
		if time.Since(last) >= m.timeout {
			m.set(true)
			if check != nil {
				check.cancel()
			}
			check, current = nil, false
		}
		if current {
			m.set(false)
		}
		if answered {
			last = time.Now()
			watchdog.Reset(m.timeout)
			if m.stalled && check == nil {
				check = m.checkRing(ctx)
			}
		}
	}
}

// set is called by run only, which may therefore read stalled without mu.
func (m *monitor) set(stalled bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stalled != stalled {
		m.stalled = stalled
		for w := range m.watchers {
			w.notify(stalled)
		}
	}
}

type ringCheck struct {
	verdict chan error
	cancel  context.CancelFunc
}

func (m *monitor) checkRing(ctx context.Context) *ringCheck {
	ctx, cancel := context.WithCancel(ctx)
	check := &ringCheck{make(chan error, 1), cancel}
	m.running.Go(func() { check.verdict <- roundTrips(ctx, m.probe.opts) })
	return check
}
