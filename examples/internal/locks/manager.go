// Package locks is a cluster's lock service, built on package view. Lockd offers
// it to local clients, and failover is one client with one lock.
package locks

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/fence"
	"github.com/go-corosync/corosync/ipc"
)

// FenceFlag declares the -fence flag.
func FenceFlag(flags *flag.FlagSet, command *string) {
	flags.Func("fence", "fence a node by running `CMD` through sh -c, with its id in LOCKD_NODE, until that exits with 0", func(text string) error {
		// An unset variable in a start script must not switch fencing off.
		if *command = text; strings.TrimSpace(text) == "" {
			return errors.New("the command is empty; to run without fencing, leave the flag out")
		}
		return nil
	})
}

// A Manager is this node's member of a lock service. Its methods are safe for
// concurrent use.
type Manager struct {
	config ipc.Config
	name   string
	report *Reporter
	work   chan struct{} // wakes the goroutine that calls flush
	idle   chan struct{} // the last lock has been given back

	sending sync.Mutex // keeps the messages in order

	mu      sync.Mutex
	machine *machine
	group   *view.Group
	fences  fence.Runner
}

// NewManager returns a manager for the group name. It takes requests at once, and
// grants while [Manager.Run] runs. With an empty command it fences nobody.
func NewManager(env *cli.Env, name, fenceCommand string, report *Reporter) *Manager {
	m := &Manager{
		config:  env.IPC,
		name:    name,
		report:  report,
		work:    make(chan struct{}, 1),
		idle:    make(chan struct{}, 1),
		machine: newMachine(fenceCommand != ""),
	}
	m.config.Logger = report.Log
	m.fences.Command, m.fences.Tried = fenceCommand, m.triedFence
	return m
}

// Lock asks for a lock. Unless it returns an error, the answer is a [Notice].
func (m *Manager) Lock(r *Request) (err error) {
	m.change(func() { err = m.machine.lock(r, time.Now()) })
	return err
}

// Unlock ends requests, whether they hold or wait.
func (m *Manager) Unlock(requests ...*Request) {
	m.change(func() {
		for _, r := range requests {
			m.machine.unlock(r)
		}
		if m.machine.held == 0 {
			wake(m.idle)
		}
	})
}

// Withdraw denies a request, unless it has been granted or has ended. If nothing
// is being granted, the notice adds the reason for that to why.
func (m *Manager) Withdraw(r *Request, why error) {
	m.change(func() {
		if whyBlocked := m.machine.whyBlocked(); whyBlocked != nil {
			why = fmt.Errorf("%w: %w", why, whyBlocked)
		}
		m.machine.withdraw(r, why)
	})
}

// change calls f under the lock, and then sends the messages that f has queued.
// Sending can wait for corosync, so the goroutine that handles events must never
// call change.
func (m *Manager) change(f func()) {
	m.mu.Lock()
	f()
	m.mu.Unlock()
	m.flush()
}

func (m *Manager) flush() {
	m.sending.Lock()
	defer m.sending.Unlock()
	m.mu.Lock()
	g := m.group
	id, messages := m.machine.takeUnsent()
	m.mu.Unlock()
	for _, message := range messages {
		if g.SendIn(context.Background(), id, message) != nil {
			return // the view has ended, and the next state includes the rest
		}
	}
}

func wake(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// follow handles a group's events to their end. If an exchange fails, it calls
// fail and keeps reading until its caller closes the group.
func (m *Manager) follow(g *view.Group, fail func(error)) {
	for e := new(view.Event); ; {
		if err := g.NextInto(context.Background(), e); err != nil {
			fail(err)
			return
		}
		if e.Kind != view.Exchange {
			m.observe(e)
		} else if err := m.exchange(g, e); err != nil {
			fail(err)
		}
	}
}

func (m *Manager) observe(e *view.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.machine.observe(e, time.Now())
	m.fences.Set(m.machine.actions())
	if len(m.machine.unsent) > 0 {
		wake(m.work)
	}
	m.report.event(e, m.machine.fenceState.Pending, err)
}

func (m *Manager) exchange(g *view.Group, e *view.Event) error {
	if err := m.rereadConfig(e.View); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return g.HandOver(e.View.ID, m.machine.exchange(e, time.Now()))
}

func (m *Manager) triedFence(a fence.Action, err error) {
	m.report.fence(a.Node, err)
	if err == nil {
		m.change(func() { m.machine.fenceSucceeded(a) })
	}
}
