package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/go-corosync/corosync/examples/internal/child"
	"github.com/go-corosync/corosync/examples/internal/cli"
)

// releaseWait bounds the wait for the release to go round the cluster.
const releaseWait = 500 * time.Millisecond

// A job is a command that runs under a lock.
type job struct {
	want  request
	args  []string
	grace time.Duration
	log   *slog.Logger
}

// A startError is why the command cannot be started.
type startError struct{ error }

// A lostError is the daemon's reason for taking a lock away.
type lostError string

func (e lostError) Error() string { return string(e) }

// runLocked runs the command to its end, and gives the lock back.
func (j *job) runLocked(ctx context.Context, c *client, socket string, token uint64) error {
	lease, unleased := followLease(ctx, socket)
	if unleased == nil {
		defer lease.Renewals.Close()
	}
	if c.hasInput() { // as when this program was stopped while it waited
		r, err := c.receive()
		return fmt.Errorf("lost the lock %q before the command had started: %w", j.want.Name, cmp.Or[error](err, lostError(r.Error)))
	}
	if unleased != nil {
		return fmt.Errorf("cannot follow the lease of the lock %q: %w", j.want.Name, unleased)
	}
	recalled, outcome := make(chan error, 1), make(chan error, 1)
	go func() { outcome <- awaitEnd(c, recalled) }()
	signals := catchSignals()
	p, err := j.start(c, token, lease)
	if err != nil {
		return errors.Join(startError{err}, release(c, j.want.ID, outcome))
	}
	var recall error
	for terminated := ctx.Done(); ; {
		select {
		case err := <-outcome:
			p.Kill()
			return errors.Join(fmt.Errorf("lost the lock %q, and killed the command: %w", j.want.Name, err), p.Err())
		case recall = <-recalled:
			p.Stop()
		case <-terminated:
			terminated = nil
			p.Stop()
		case sig := <-signals.caught:
			if signals.asksForStop(sig) {
				p.Stop()
			}
		case <-p.Done():
			err := j.finish(p, release(c, j.want.ID, outcome), recall)
			signals.passOnCtrlC(p.Wait())
			return err
		}
	}
}

// finish returns the result of a command that has ended.
func (j *job) finish(p *child.Process, loss, recall error) error {
	if p.LeftBehind() {
		j.log.Warn("the command has left processes behind, which were stopped; it must stay in the foreground")
	}
	switch {
	case p.Err() != nil:
		return p.Err()
	case p.Expired():
		return fmt.Errorf("lost the lock %q, and killed the command: the lock daemon has stopped renewing the lease", j.want.Name)
	case loss != nil:
		return fmt.Errorf("lost the lock %q, perhaps before the command ended with status %d: %w", j.want.Name, p.Wait(), loss)
	case recall != nil:
		return fmt.Errorf("had to give the lock %q back, and stopped the command, whose status was %d: %w", j.want.Name, p.Wait(), recall)
	}
	return cli.Exit(p.Wait())
}

// awaitEnd reads the replies after a grant. It returns nil if the daemon has confirmed
// the unlock, and otherwise why the lock is lost.
func awaitEnd(c *client, recalled chan<- error) error {
	r, err := c.receive()
	if err == nil && r.Event == eventRecalled {
		recalled <- errors.New(r.Error)
		r, err = c.receive()
	}
	if err == nil && r.Event != eventReleased {
		return lostError(r.Error)
	}
	return err
}

// release unlocks, and returns an error if the lock had been lost by then. Closing
// would free it too, but then the caller's next try could find it taken.
func release(c *client, id uint64, outcome <-chan error) error {
	unsent := c.send(request{Op: opUnlock, ID: id})
	select {
	case err := <-outcome:
		if unsent != nil || errors.As(err, new(lostError)) {
			return cmp.Or(err, unsent)
		}
	case <-time.After(releaseWait):
	}
	return unsent
}

func (j *job) start(c *client, token uint64, lease *child.Lease) (*child.Process, error) {
	// If this program is killed, the lock lasts until the command is dead.
	hold, err := c.file()
	if err != nil {
		return nil, err
	}
	defer hold.Close()
	cmd := child.Command{Args: j.args, Stdin: os.Stdin, Stdout: os.Stdout, Hold: hold, Lease: lease, Grace: j.grace, Foreground: true}
	if token != 0 {
		cmd.Env = []string{fmt.Sprintf("LOCKD_TOKEN=%d", token)}
	} else if err := os.Unsetenv("LOCKD_TOKEN"); err != nil { // that of an outer lock
		return nil, err
	}
	return cmd.Start()
}
