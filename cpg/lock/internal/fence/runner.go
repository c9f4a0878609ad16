package fence

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/go-corosync/corosync/ipc"
)

// The pause between two attempts doubles, from minPause up to maxPause.
const minPause, maxPause = 250 * time.Millisecond, 2 * time.Second

// A Runner carries out actions, side by side. Set must be called by one goroutine
// at a time, and Wait after its last call.
type Runner struct {
	// Fence is the program's function. Each action calls it on a goroutine of its own.
	Fence func(ctx context.Context, node ipc.NodeID) error
	// Tried is told the outcome of each attempt, from another goroutine.
	Tried func(a Action, err error)

	cancels map[Action]context.CancelFunc
	running sync.WaitGroup
}

// Set starts on the actions that are new, and cancels the calls for those that
// are no longer listed. Each is tried until a call succeeds.
func (r *Runner) Set(actions []Action) {
	for a, cancel := range r.cancels {
		if !slices.Contains(actions, a) {
			cancel()
			delete(r.cancels, a)
		}
	}
	for _, a := range actions {
		if r.cancels[a] != nil {
			continue
		}
		if r.cancels == nil {
			r.cancels = map[Action]context.CancelFunc{}
		}
		ctx, cancel := context.WithCancel(context.Background())
		r.cancels[a] = cancel
		r.running.Go(func() { r.retryUntilDone(ctx, a) })
	}
}

// Wait waits for the calls that were cancelled, but no longer than limit.
func (r *Runner) Wait(limit time.Duration) {
	done := make(chan struct{})
	go func() {
		r.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}

func (r *Runner) retryUntilDone(ctx context.Context, a Action) {
	pauses := backoff.NewExponentialBackOff(backoff.WithInitialInterval(minPause), backoff.WithMaxInterval(maxPause),
		backoff.WithMultiplier(2), backoff.WithRandomizationFactor(0), backoff.WithMaxElapsedTime(0))
	for ctx.Err() == nil { // With backoff.Retry, a permanent error from Fence would end the attempts.
		err := r.Fence(ctx, a.Node)
		if ctx.Err() != nil {
			return
		}
		if r.Tried(a, err); err == nil {
			return
		}
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-ctx.Done():
		}
	}
}
