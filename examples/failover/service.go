package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/examples/failover/internal/resource"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
	"github.com/go-corosync/corosync/ipc"
)

// errUnclean ends a failover that has left the service running, so that its node is fenced.
const errUnclean = cli.Exit(3)

// A service runs its resources while it holds an exclusive lock, for which all
// nodes queue. So a node that joins only waits, and one that gives up goes to the
// end of the queue.
type service struct {
	name               string
	group              resource.Group
	canFence           bool // whether there is a fence command
	maxFailures        int
	stableAfter, delay time.Duration
	report             *lockhost.Reporter
	member             *lockhost.Member

	// These are shared with the goroutine that answers the subcommands.
	mu      sync.Mutex
	phase   phase
	giveWay context.CancelCauseFunc // It ends the present turn.
	movedIn view.ID                 // the view in which a move to this node was announced
}

// A phase is what a node does with the service while it holds the lock. Only blocked
// can also be that of a node without the lock.
type phase string

const (
	starting phase = "starting"
	running  phase = "running"
	stopping phase = "stopping"
	blocked  phase = "blocked" // A stop has failed.
)

func (s *service) run(ctx context.Context, memberships chan *lockhost.Membership, config ipc.Config) error {
	if s.group.Active() {
		s.stop(ctx)
	}
	// The member takes the lock back before it returns.
	joined, end := context.WithCancelCause(context.Background())
	defer end(nil)
	go func() {
		end(s.member.Run(ctx))
		close(memberships)
	}()
	go s.answerRequests(joined, config)
	for ms := range memberships {
		s.takeTurn(ms)
		for !s.group.Active() && ms.Recalled.Err() == nil {
			s.takeTurn(ms)
		}
		if s.group.Active() {
			break
		}
		ms.EndUse()
	}
	if s.group.Active() {
		s.report.Log.Error("exiting without a leave, since the service may still be running on this node")
		return errUnclean
	}
	return context.Cause(joined)
}

// takeTurn queues for the lock, and runs the service while it has it. If the group is
// still active afterwards, the space has been closed without a leave.
func (s *service) takeTurn(ms *lockhost.Membership) {
	turn, giveWay := context.WithCancelCause(ms.Recalled)
	defer giveWay(nil)
	s.mu.Lock()
	s.giveWay, s.movedIn = giveWay, 0
	s.mu.Unlock()

	request, err := ms.Enqueue(lock.Request{Name: s.name, Mode: lock.Exclusive, PID: uint32(os.Getpid())})
	defer request.Cancel()
	if !s.group.Active() && err == nil {
		s.setPhase(starting)
		var held *lock.Held
		if held, err = request.Wait(turn); err == nil {
			s.hold(turn, ms, held)
		}
	}
	if s.group.Active() {
		s.block(ms)
	}
	if err != nil && !s.group.Active() { // The turn is over, the membership is ending, or the disk is full.
		select {
		case <-turn.Done():
		case <-time.After(time.Second):
		}
	}
}

// hold keeps the service running until the turn or the lock ends, or it keeps failing.
func (s *service) hold(turn context.Context, ms *lockhost.Membership, held *lock.Held) {
	// The end of urgent kills what is under way, and that of wanted asks for a planned stop.
	urgent := either(held.Context(), ms.Expired)
	wanted := either(urgent, turn)
	s.group.Token = held.Token()
	for failures, delay := 0, s.firstDelay(ms); failures < s.maxFailures; failures, delay = failures+1, s.delay {
		s.setPhase(starting)
		select {
		case <-time.After(delay):
		case <-wanted.Done():
		}
		if cmp.Or(held.Context().Err(), turn.Err()) != nil {
			return
		}
		started := time.Now()
		if s.runOnce(urgent, wanted); s.group.Active() || wanted.Err() != nil {
			return
		}
		if time.Since(started) >= s.stableAfter {
			failures = 0
		}
	}
	s.report.Report(lockhost.Report{Kind: "handover", Text: "the service keeps failing, so it is the next node's turn"}, nil)
}

// firstDelay returns the wait before the first start. Without fencing, it adds to the time
// that the previous holder gets to stop. After a move within one view it has stopped already.
func (s *service) firstDelay(ms *lockhost.Membership) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.movedIn != 0 && s.movedIn == ms.Status().View {
		return 0
	}
	return s.delay
}

// runOnce starts the service, and stops it when it fails or is no longer wanted.
func (s *service) runOnce(urgent, wanted context.Context) {
	err := s.group.Start(wanted, urgent)
	p, subject, pid := s.group.Process(), "the service", 0
	if p != nil {
		subject, pid = fmt.Sprint("process ", p.PID()), p.PID()
	}
	report := func(kind string, cause error) {
		r := lockhost.Report{Kind: kind, PID: pid, Text: subject + " " + kind}
		if p != nil && p.Ended() {
			status := p.Wait()
			r.Status, r.Text = &status, fmt.Sprintf("%s with status %d", r.Text, status)
		}
		s.report.Report(r, cause)
	}
	if token := s.group.Token; err == nil {
		s.report.Report(lockhost.Report{Kind: "started", PID: pid, Token: token, Text: fmt.Sprintf("started %s with token %d", subject, token)}, nil)
		err = s.group.Watch(wanted, func() { s.setPhase(running) })
	}
	unwanted := wanted.Err() != nil // A start can fail even then.
	if !errors.Is(err, context.Cause(wanted)) && !errors.Is(err, context.Cause(urgent)) {
		report("failed", err)
	}
	s.setPhase(stopping)
	if s.stop(urgent); unwanted && !s.group.Active() {
		report("stopped", cmp.Or(context.Cause(urgent), context.Cause(wanted)))
	}
}

func (s *service) stop(urgent context.Context) {
	if err := s.group.Stop(urgent); err != nil {
		s.setPhase(blocked)
		s.report.Report(lockhost.Report{Kind: "stop-failed", Text: "the service may still be running"}, err)
	}
}

// block keeps this node's claim on the lock, and repeats the stop until that succeeds. As
// soon as another node can fence this one, it closes the space instead, so that it is fenced.
func (s *service) block(ms *lockhost.Membership) {
	warn := sync.OnceFunc(func() {
		s.report.Log.Warn("nobody can fence this node, so it keeps the lock if it can, and repeats the stop until that succeeds")
	})
	for tried := time.Now(); s.group.Active(); time.Sleep(100 * time.Millisecond) {
		now := ms.Status()
		quorate := now.State == lock.StateGranting || now.State == lock.StateFencing || now.State == lock.StateWaiting
		alone := !slices.ContainsFunc(now.Members, func(m view.Member) bool { return m.Node != now.Self.Node })
		switch {
		case s.canFence && quorate && !alone && s.holdAnyLock(ms), ms.Err() != nil:
			_ = ms.Close()
			return
		case !s.canFence || quorate:
			warn()
		}
		if time.Since(tried) >= s.group.MonitorEvery {
			s.stop(context.Background())
			tried = time.Now()
		}
	}
	s.report.Report(lockhost.Report{Kind: "stopped", Text: "the service stopped at last"}, nil)
}

// holdAnyLock reports whether this member holds a lock, and takes one of its own if need be.
// A member that holds nothing is not fenced.
func (s *service) holdAnyLock(ms *lockhost.Membership) bool {
	if ms.Stats().Held == 0 {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, _ = ms.TryLock(ctx, fmt.Sprint("blocked/", ms.Status().Self), lock.Shared) // It is tried again.
	}
	return ms.Stats().Held > 0
}

func (s *service) setPhase(p phase) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.phase = p
}

// either returns a context that ends with the first of two, and has its cause.
func either(parent, other context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(parent)
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	context.AfterFunc(ctx, func() { stop() })
	return ctx
}
