package main

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/examples/internal/child"
	"github.com/go-corosync/corosync/examples/internal/locks"
)

// A service runs its command while it holds an exclusive lock, for which all
// nodes queue. So a node that joins only waits, and one that gives up goes to the
// end of the queue.
type service struct {
	name               string
	args               []string
	maxFailures        int
	stableAfter, delay time.Duration
	report             *locks.Reporter
}

func (s *service) run(ctx context.Context, manager *locks.Manager) error {
	// The manager takes the lock back before it returns.
	managed, end := context.WithCancelCause(context.Background())
	go func() { end(manager.Run(ctx)) }()
	for {
		notices := make(chan locks.Notice, 4) // one of each kind
		r := &locks.Request{Name: s.name, PID: uint32(os.Getpid()), Notify: func(n locks.Notice) { notices <- n }}
		if err := manager.Lock(r); err != nil {
			return err
		}
		select {
		case granted := <-notices:
			s.hold(granted.Token, notices)
			manager.Unlock(r)
		case <-managed.Done():
			return context.Cause(managed)
		}
	}
}

// hold keeps the command running until the lock must go, or it keeps failing.
func (s *service) hold(token uint64, notices <-chan locks.Notice) {
	for failures := 0; failures < s.maxFailures; failures++ {
		// Without fencing, this delay is also all the time that the previous holder's
		// command gets to stop.
		select {
		case <-time.After(s.delay):
		case <-notices:
			return
		}
		if len(notices) > 0 {
			return
		}
		started := time.Now()
		if stopped := s.runOnce(token, notices); stopped {
			return
		}
		if time.Since(started) >= s.stableAfter {
			failures = 0
		}
	}
	s.report.Report(locks.Report{Kind: "handover", Text: "the command keeps failing, so it is the next node's turn"}, nil)
}

// runOnce runs the command to its end, and reports whether it was stopped because
// the lock was recalled or lost.
func (s *service) runOnce(token uint64, notices <-chan locks.Notice) (stopped bool) {
	p, err := child.Command{Args: s.args, Env: []string{fmt.Sprintf("LOCKD_TOKEN=%d", token)}, Stdout: os.Stderr}.Start()
	if err != nil {
		s.report.Report(locks.Report{Kind: "failed", Text: "could not start the command"}, err)
		return false
	}
	s.report.Report(locks.Report{Kind: "started", PID: p.PID(), Token: token, Text: fmt.Sprintf("started process %d with token %d", p.PID(), token)}, nil)
	for why := error(nil); ; {
		select {
		case n := <-notices:
			if why = n.Err; n.Kind == locks.Recalled {
				p.Signal(syscall.SIGTERM) // Lost follows if it takes too long
			} else {
				p.Signal(syscall.SIGKILL)
			}
		case <-p.Done():
			kind, status := "failed", p.Wait()
			if why != nil {
				kind = "stopped"
			}
			s.report.Report(locks.Report{Kind: kind, PID: p.PID(), Status: &status, Text: fmt.Sprintf("process %d %s with status %d", p.PID(), kind, status)}, why)
			return why != nil
		}
	}
}
