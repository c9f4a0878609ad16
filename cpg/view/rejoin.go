package view

import (
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/go-corosync/corosync/ipc"
)

const (
	// Each join ends the view of all members, so these pauses are far longer than those
	// between two attempts to reach the daemon.
	firstRejoinPause, maxRejoinPause = time.Second, 30 * time.Second

	// stableAfter is how long a member must have been in views for its earlier failures
	// to be forgotten.
	stableAfter = 2 * time.Second
)

// A rejoinPolicy slows down a member that is put out of the group again and again, for
// a cause that joining does not cure.
type rejoinPolicy struct {
	giveUpAfter time.Duration

	firstView    time.Time // when the present epoch installed its first view
	firstFailure time.Time // when the present run of failures began
	pauses       backoff.BackOff
}

// installed notes that the present epoch has a view.
func (p *rejoinPolicy) installed(now time.Time) {
	if p.firstView.IsZero() {
		p.firstView = now
	}
}

// ended takes the end of an epoch. It returns how long to wait before the next, or why
// there must be none.
func (p *rejoinPolicy) ended(now time.Time, cause error) (time.Duration, error) {
	if !p.firstView.IsZero() && now.Sub(p.firstView) >= stableAfter {
		p.firstFailure = time.Time{}
	}
	p.firstView = time.Time{}
	switch {
	case !errors.Is(cause, ipc.ErrTooLarge) && !errors.Is(cause, ErrExcluded):
		return 0, nil
	case p.firstFailure.IsZero():
		p.firstFailure = now
		p.pauses = backoff.NewExponentialBackOff(backoff.WithInitialInterval(firstRejoinPause), backoff.WithMaxInterval(maxRejoinPause),
			backoff.WithMultiplier(2), backoff.WithRandomizationFactor(0), backoff.WithMaxElapsedTime(0))
		return 0, nil
	}
	pause := p.pauses.NextBackOff()
	if p.giveUpAfter == 0 {
		return pause, nil
	}
	left := p.giveUpAfter - now.Sub(p.firstFailure)
	if left <= 0 {
		return 0, fmt.Errorf("%w after %v: %w", ipc.ErrGaveUp, p.giveUpAfter, cause)
	}
	return min(pause, left), nil
}
