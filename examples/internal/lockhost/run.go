package lockhost

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/internal/child"
	"github.com/go-corosync/corosync/ipc"
)

const (
	// ShutdownGrace is [Config.Grace] for a shutdown of corosync. With the two times
	// below, it fits in the 5 s that corosync waits for an answer.
	ShutdownGrace = 3 * time.Second
	// After their grace, holders have killTime to unlock. At least leaveTime is then
	// left for leaving the group.
	killTime, leaveTime = 400 * time.Millisecond, 500 * time.Millisecond
	// VetoedAfter is how long after a shutdown question the shutdown counts as
	// vetoed, if corosync is still running.
	VetoedAfter = 10 * time.Second
)

// These are the reasons for which holders are asked to finish.
var (
	ErrStopping = errors.New("the service on this node is stopping")
	ErrShutdown = errors.New("corosync is shutting down")
)

// Run takes part in the service until ctx ends or corosync is given up on. It then
// asks for all locks back, and leaves. It also does so when corosync asks to shut
// down, so that the node is not fenced, and joins again after a restart or a veto.
func (m *Member) Run(ctx context.Context) error {
	child.IgnoreSuspend()
	defer StopOnHangUp()()
	var running sync.WaitGroup
	defer running.Wait()
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()

	running.Go(func() { m.reportEvents(background) })
	daemon := make(chan cfg.Event)
	switch w, err := cfg.Watch(ctx, &cfg.Config{IPC: m.config.IPC}); {
	case errors.Is(err, errors.ErrUnsupported):
		m.report.Log.Warn("stop this program before corosync", "cause", err)
	case err != nil:
		return err
	default:
		running.Go(func() { relay(background, w, daemon) })
	}
	if m.config.Fence == nil {
		running.Go(func() { WarnOfTwoNode(background, m.config.IPC, func() bool { return m.Current() != nil }) })
	}

	for {
		question, err := m.runMembership(ctx, daemon)
		if question == nil {
			return err
		}
		m.allowShutdown(ctx, question, daemon)
	}
}

// StopOnHangUp makes SIGHUP act as SIGTERM, so that closing a terminal does not get
// the node fenced. Under nohup it does nothing.
func StopOnHangUp() (undo func()) {
	if signal.Ignored(syscall.SIGHUP) {
		return func() {}
	}
	hungUp, stop := signal.NotifyContext(context.Background(), syscall.SIGHUP)
	disarm := context.AfterFunc(hungUp, func() { _ = syscall.Kill(os.Getpid(), syscall.SIGTERM) })
	return func() {
		disarm()
		stop()
	}
}

func relay(ctx context.Context, w *cfg.Watcher, events chan<- cfg.Event) {
	defer w.Close()
	for e, err := range w.Events(ctx) {
		if err == nil { // or else the group fails in the same way
			select {
			case events <- e:
			case <-ctx.Done():
			}
		}
	}
}

// reportEvents reports until ctx ends, and then what is left.
func (m *Member) reportEvents(ctx context.Context) {
	for ctx.Err() == nil || len(m.events) > 0 {
		select {
		case e := <-m.events:
			m.report.Event(e)
		case <-ctx.Done():
		}
	}
}

// runMembership joins the space, and takes part until it has to leave. It returns
// the shutdown question that made it leave, if any.
func (m *Member) runMembership(ctx context.Context, daemon <-chan cfg.Event) (*cfg.Question, error) {
	space, err := lock.Join(ctx, m.name, &m.config)
	if err != nil {
		return nil, Explain(err)
	}
	ms := m.begin(space)
	for {
		select {
		case <-ctx.Done():
			m.leave(ms, ErrStopping, m.grace)
			return nil, context.Cause(ctx)
		case <-space.Done():
			m.leave(ms, ErrStopping, 0)
			return nil, Explain(space.Err())
		case e := <-daemon:
			if e.Kind == cfg.ShutdownAsked {
				m.leave(ms, ErrShutdown, ShutdownGrace)
				return e.Question, nil
			}
		}
	}
}

// Explain puts an error of a lock space into the words of the commands, without the names of the library's calls.
func Explain(err error) error {
	if errors.Is(err, lock.ErrFenceRequired) {
		return errTwoNode
	}
	for op := new(ipc.OpError); errors.As(err, &op) && err.Error() == op.Error(); {
		err = op.Err
	}
	return err
}

// leave ends the membership. A leave tells the other members that this node needs
// no fence, so it is sent only if all locks have been given back.
func (m *Member) leave(ms *Membership, why error, grace time.Duration) {
	defer ms.Close()
	ms.recall(why)
	ctx, cancel := context.WithTimeout(context.Background(), grace+killTime+leaveTime)
	defer cancel()
	held := ms.awaitIdle(grace)
	if ms.expire(why); held > 0 {
		held = ms.awaitIdle(killTime)
	}
	err := fmt.Errorf("%d locks have not been given back", held)
	if held == 0 {
		err = ms.Leave(ctx)
	}
	if err != nil {
		m.report.Log.Warn("could not leave cleanly, so the other nodes may fence this one", "cause", Explain(err))
	}
}

// allowShutdown allows a shutdown, and waits for it. Corosync tells nobody if another
// program has vetoed it.
func (m *Member) allowShutdown(ctx context.Context, question *cfg.Question, daemon <-chan cfg.Event) {
	for vetoed := time.After(VetoedAfter); ; {
		if question != nil {
			if err := question.Allow(ctx); err != nil {
				m.report.Log.Warn("could not allow the shutdown", "cause", err)
			}
		}
		select {
		case e := <-daemon:
			if question = e.Question; e.Kind == cfg.Disconnected {
				return
			}
		case <-vetoed:
			return
		case <-ctx.Done():
			return
		}
	}
}
