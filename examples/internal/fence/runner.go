package fence

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/go-corosync/corosync/examples/internal/child"
)

// The pause between two attempts doubles, from minPause up to maxPause.
const minPause, maxPause = 250 * time.Millisecond, 2 * time.Second

// A Runner carries out actions, side by side. Its methods must be called one at a
// time.
type Runner struct {
	// Command runs through sh -c, with the node's id in LOCKD_NODE.
	Command string
	// Tried is told the outcome of each attempt, from another goroutine.
	Tried func(a Action, err error)

	cancels map[Action]context.CancelFunc
	running sync.WaitGroup
}

// Set starts on the actions that are new, and kills the commands for those that
// are no longer listed. Each is tried until its command exits with 0.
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

// Close kills all commands, and waits for them.
func (r *Runner) Close() {
	r.Set(nil)
	r.running.Wait()
}

func (r *Runner) retryUntilDone(ctx context.Context, a Action) {
	for pause := minPause; ctx.Err() == nil; pause = min(2*pause, maxPause) {
		err := r.attempt(ctx, a)
		if ctx.Err() != nil {
			return
		}
		if r.Tried(a, err); err == nil {
			return
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func (r *Runner) attempt(ctx context.Context, a Action) error {
	p, err := child.Command{
		Args:   []string{"/bin/sh", "-c", r.Command},
		Env:    []string{fmt.Sprintf("LOCKD_NODE=%d", a.Node)},
		Stdout: os.Stderr,
	}.Start()
	if err != nil {
		return err
	}
	select {
	case <-p.Done():
	case <-ctx.Done():
	}
	if status := p.Kill(); status != 0 {
		return fmt.Errorf("the command exited with %d", status)
	}
	return nil
}
