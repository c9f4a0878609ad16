package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/internal/child"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
)

// A service runs its command while it holds an exclusive lock, for which all
// nodes queue. So a node that joins only waits, and one that gives up goes to the
// end of the queue.
type service struct {
	name               string
	args               []string
	maxFailures        int
	stableAfter, delay time.Duration
	report             *lockhost.Reporter
}

func (s *service) run(ctx context.Context, member *lockhost.Member) error {
	// The member takes the lock back before it returns.
	running, end := context.WithCancelCause(context.Background())
	go func() { end(member.Run(ctx)) }()
	for {
		ms := member.Await(running)
		if ms == nil {
			return context.Cause(running)
		}
		held, err := ms.Lock(ms.Recalled, s.name, lock.Exclusive)
		if err != nil { // The membership is ending.
			<-ms.Recalled.Done()
			continue
		}
		if ms.BeginUse() {
			s.hold(ms, held)
			ms.EndUse()
		}
		held.Unlock()
	}
}

// hold keeps the command running until the lock must go, or it keeps failing.
func (s *service) hold(ms *lockhost.Membership, held *lock.Held) {
	for failures := 0; failures < s.maxFailures; failures++ {
		// Without fencing, this delay is also all the time that the previous holder's
		// command gets to stop.
		select {
		case <-time.After(s.delay):
		case <-held.Context().Done():
		case <-ms.Recalled.Done():
		}
		if held.Context().Err() != nil || ms.Recalled.Err() != nil {
			return
		}
		started := time.Now()
		if stopped := s.runOnce(ms, held); stopped {
			return
		}
		if time.Since(started) >= s.stableAfter {
			failures = 0
		}
	}
	s.report.Report(lockhost.Report{Kind: "handover", Text: "the command keeps failing, so it is the next node's turn"}, nil)
}

// runOnce runs the command to its end, and reports whether it was stopped because
// the lock was recalled or lost.
func (s *service) runOnce(ms *lockhost.Membership, held *lock.Held) (stopped bool) {
	token := held.Token()
	p, err := child.Command{Args: s.args, Env: []string{fmt.Sprintf("LOCKD_TOKEN=%d", token)}, Stdout: os.Stderr, Grace: 3 * time.Second}.Start()
	if err != nil {
		s.report.Report(lockhost.Report{Kind: "failed", Text: "could not start the command"}, err)
		return false
	}
	s.report.Report(lockhost.Report{Kind: "started", PID: p.PID(), Token: token, Text: fmt.Sprintf("started process %d with token %d", p.PID(), token)}, nil)
	recalled, expired, lost := ms.Recalled.Done(), ms.Expired.Done(), held.Context().Done()
	for why := error(nil); ; {
		select {
		case <-recalled:
			recalled, why = nil, cmp.Or(why, context.Cause(ms.Recalled))
			p.Stop()
		case <-expired:
			expired, why = nil, cmp.Or(why, context.Cause(ms.Expired))
			p.Kill()
		case <-lost:
			lost, why = nil, context.Cause(held.Context())
			p.Kill()
		case <-p.Done():
			kind, status := "failed", p.Wait()
			if why != nil {
				kind = "stopped"
			}
			s.report.Report(lockhost.Report{Kind: kind, PID: p.PID(), Status: &status, Text: fmt.Sprintf("process %d %s with status %d", p.PID(), kind, status)}, why)
			return why != nil
		}
	}
}
