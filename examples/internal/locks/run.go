package locks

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
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/examples/internal/child"
	"github.com/go-corosync/corosync/ipc"
)

const (
	// These are how long recalled holders have before they are told that their locks
	// are lost. They fit in the 2 s that a command has after a signal, and in the 5
	// s that corosync waits for an answer about a shutdown.
	signalGrace, shutdownGrace = time.Second, 3 * time.Second
	// Holders then have killTime to unlock, which leaves at least leaveTime for
	// leaving the group.
	killTime, leaveTime = 400 * time.Millisecond, 500 * time.Millisecond
	// vetoedAfter is how long after a shutdown question the shutdown counts as
	// vetoed, if corosync is still running.
	vetoedAfter = 10 * time.Second
)

var (
	errStopping = errors.New("the service on this node is stopping")
	errShutdown = errors.New("corosync is shutting down")
)

// Run takes part in the service until ctx ends or corosync is given up on. It then
// asks for all locks back, and leaves. It also does so when corosync asks to shut
// down, so that the node is not fenced, and joins again after a restart or a veto.
func (m *Manager) Run(ctx context.Context) error {
	child.IgnoreSuspend()
	defer stopOnHangUp()()
	var running sync.WaitGroup
	defer running.Wait()
	defer m.fences.Close()
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()

	running.Go(func() {
		for background.Err() == nil {
			select {
			case <-m.work:
				m.flush()
			case <-background.Done():
			}
		}
	})
	daemon := make(chan cfg.Event)
	switch w, err := cfg.Watch(ctx, &cfg.Config{IPC: m.config}); {
	case errors.Is(err, errors.ErrUnsupported):
		m.report.Log.Warn("stop this program before corosync", "cause", err)
	case err != nil:
		return err
	default:
		running.Go(func() { relay(background, w, daemon) })
	}

	for {
		question, err := m.runMembership(ctx, daemon)
		if question == nil {
			return err
		}
		m.allowShutdown(ctx, question, daemon)
	}
}

// stopOnHangUp makes SIGHUP act as SIGTERM, so that closing a terminal does not get
// the node fenced. Under nohup it does nothing.
func stopOnHangUp() (undo func()) {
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

// runMembership joins the group, and takes part until it has to leave. It returns
// the shutdown question that made it leave, if any.
func (m *Manager) runMembership(ctx context.Context, daemon <-chan cfg.Event) (*cfg.Question, error) {
	if err := m.readConfig(ctx, m.config); err != nil {
		return nil, err
	}
	g, err := view.Join(ctx, m.name, &view.Config{IPC: m.config})
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	m.group, m.machine.leaving = g, false
	m.mu.Unlock()

	membership, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var following sync.WaitGroup
	following.Go(func() { m.follow(g, fail) })
	defer following.Wait()
	for {
		select {
		case <-membership.Done():
			m.leave(g, errStopping, signalGrace)
			return nil, context.Cause(membership)
		case e := <-daemon:
			if e.Kind == cfg.ShutdownAsked {
				m.leave(g, errShutdown, shutdownGrace)
				return e.Question, nil
			}
		}
	}
}

// leave ends the membership. A leave tells the other members that this node needs
// no fence, so it is sent only if all locks have been given back.
func (m *Manager) leave(g *view.Group, why error, grace time.Duration) {
	defer g.Close()
	ctx, cancel := context.WithTimeout(context.Background(), grace+killTime+leaveTime)
	defer cancel()
	m.mu.Lock()
	m.machine.beginLeave(why)
	m.mu.Unlock()
	held := m.awaitIdle(grace)
	if held > 0 {
		m.mu.Lock()
		m.machine.loseAll(why)
		m.mu.Unlock()
		held = m.awaitIdle(killTime)
	}
	err := fmt.Errorf("%d locks have not been given back", held)
	if held == 0 {
		err = g.Leave(ctx)
	}
	if err != nil && !errors.Is(err, ipc.ErrNotSent) { // releases that are lost do not matter
		m.report.Log.Warn("could not leave cleanly, so the other nodes may fence this one", "cause", err)
	}
}

// awaitIdle waits until no lock is held or the limit has passed, and returns how
// many are still held.
func (m *Manager) awaitIdle(limit time.Duration) int {
	for timeout, late := time.After(limit), false; ; {
		m.mu.Lock()
		held := m.machine.held
		m.mu.Unlock()
		if held == 0 || late {
			return held
		}
		select {
		case <-m.idle:
		case <-timeout:
			late = true
		}
	}
}

// allowShutdown allows a shutdown, and waits for it. Corosync tells nobody if another
// program has vetoed it.
func (m *Manager) allowShutdown(ctx context.Context, question *cfg.Question, daemon <-chan cfg.Event) {
	for vetoed := time.After(vetoedAfter); ; {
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
