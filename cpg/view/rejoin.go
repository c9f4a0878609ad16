package view

import (
	"errors"
	"fmt"
	"time"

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
	pause        time.Duration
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
		p.firstFailure, p.pause = now, 0
		return 0, nil
	}
	p.pause = min(max(2*p.pause, firstRejoinPause), maxRejoinPause)
	if p.giveUpAfter == 0 {
		return p.pause, nil
	}
	left := p.giveUpAfter - now.Sub(p.firstFailure)
	if left <= 0 {
		return 0, fmt.Errorf("%w after %v: %w", ipc.ErrGaveUp, p.giveUpAfter, cause)
	}
	return min(p.pause, left), nil
}
