// Package wait holds the ways in which the library blocks. Each honours a
// context, and a [Wait] also tells the user what takes so long.
package wait

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/go-corosync/corosync/internal/errs"
)

const (
	minPause = 100 * time.Microsecond
	maxPause = 20 * time.Millisecond
	// FirstReport is when a wait is first logged. Each later report comes after
	// twice the time.
	FirstReport = time.Second
)

// A Peer is what a [Wait] depends on.
type Peer interface {
	// Obstacle returns what stands in the way, or nil if that is not known.
	Obstacle(waited time.Duration) error
}

// A Wait is the waiting that one operation does. It logs when it takes long, and
// its errors say what was awaited, for how long, and what stood in the way.
type Wait struct {
	// End ends the wait, as the caller's context does.
	End context.Context
	// Log may be nil.
	Log  *slog.Logger
	Peer Peer

	start    time.Time
	pause    time.Duration
	reported time.Duration
}

// Begin starts the clock, unless it is running.
func (w *Wait) Begin() {
	if w.start.IsZero() {
		w.start = time.Now()
	}
}

// Check returns an error if the wait has ended.
func (w *Wait) Check(ctx context.Context, what string) error {
	if err := Cause(w.End); err != nil || ctx.Err() == nil {
		return err
	}
	if w.start.IsZero() {
		return ctx.Err()
	}
	waited := w.elapsed()
	return errs.Expired{End: ctx.Err(), Waited: waited, What: what, Why: w.Peer.Obstacle(waited)}
}

func (w *Wait) elapsed() time.Duration { return time.Since(w.start).Round(time.Millisecond) }

// Report logs the wait if that is due.
func (w *Wait) Report(what string) {
	waited := w.elapsed()
	if w.Log == nil || waited < max(FirstReport, 2*w.reported) {
		return
	}
	w.reported = waited
	if why := w.Peer.Obstacle(waited); why != nil {
		w.Log.Warn("waiting for "+what, "waited", waited, "cause", why)
	} else {
		w.Log.Warn("waiting for "+what, "waited", waited)
	}
}

// NextPause returns the pause that follows the given one, or the first after zero.
func NextPause(pause time.Duration) time.Duration { return min(max(2*pause, minPause), maxPause) }

// Pause sleeps a little longer each time, for a change that nothing signals.
func (w *Wait) Pause(ctx context.Context, what string) error {
	w.pause = NextPause(w.pause)
	_, err := w.sleep(ctx, what, w.pause, nil)
	return err
}

// For waits until it has received from ready.
func (w *Wait) For(ctx context.Context, what string, ready <-chan struct{}) error {
	select {
	case <-ready:
		return nil
	default:
	}
	for {
		if ok, err := w.sleep(ctx, what, max(FirstReport, w.reported), ready); ok || err != nil {
			return err
		}
	}
}

var timers = sync.Pool{New: func() any { return time.NewTimer(time.Hour) }}

func (w *Wait) sleep(ctx context.Context, what string, limit time.Duration, ready <-chan struct{}) (bool, error) {
	w.Begin()
	timer := timers.Get().(*time.Timer)
	defer timers.Put(timer)
	defer timer.Stop()
	timer.Reset(limit)
	select {
	case <-ready:
		return true, nil
	case <-timer.C:
		w.Report(what)
	case <-ctx.Done():
	case <-w.End.Done():
	}
	return false, w.Check(ctx, what)
}
