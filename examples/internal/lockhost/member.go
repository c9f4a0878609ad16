// Package lockhost is what lockd and failover share around package lock: their output,
// the fence command, and leaving in good order on a signal or before corosync does.
package lockhost

import (
	"context"
	"sync"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/cpg/lock/fence"
	"github.com/go-corosync/corosync/examples/internal/cli"
)

// Config is what a command's flags say about its lock space.
type Config struct {
	// Grace is how long holders have after a signal, before they are told that their
	// locks are lost.
	Grace time.Duration

	Group string
	Fence Fence
	// Dir is [lock.Config.Dir].
	Dir string
}

// A Member is a command's part in a lock space. It has one [Membership] after another,
// since it leaves whenever corosync asks to shut down.
type Member struct {
	name   string
	grace  time.Duration
	config lock.Config
	report *Reporter
	events chan lock.Event

	mu      sync.Mutex
	current *Membership
	next    chan struct{} // It is closed when current is replaced.
}

// NewMember returns a member, which takes part while [Member.Run] runs.
func NewMember(env *cli.Env, c Config, report *Reporter) *Member {
	m := &Member{name: c.Group, grace: c.Grace, report: report, events: make(chan lock.Event, 1024), next: make(chan struct{})}
	m.config = lock.Config{IPC: env.IPC, Dir: c.Dir, Events: m.events, SharesLease: true} // The holders are clients.
	m.config.IPC.Logger = report.LibraryLog()
	if c.Fence.Command != "" {
		c.Fence.Configure(&m.config, fence.Command(c.Fence.Command))
	}
	return m
}

// Current returns the latest membership, which may be over, or nil before the first.
func (m *Member) Current() *Membership {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current
}

// Await waits for a membership that has not been recalled. It returns nil if ctx ends.
func (m *Member) Await(ctx context.Context) *Membership {
	for ctx.Err() == nil {
		m.mu.Lock()
		ms, next := m.current, m.next
		m.mu.Unlock()
		if ms != nil && ms.Recalled.Err() == nil {
			return ms
		}
		select {
		case <-next:
		case <-ctx.Done():
		}
	}
	return nil
}

func (m *Member) begin(space *lock.Space) *Membership {
	ms := &Membership{Space: space, idle: make(chan struct{}, 1)}
	ms.Recalled, ms.recall = context.WithCancelCause(context.Background())
	ms.Expired, ms.expire = context.WithCancelCause(context.Background())
	m.mu.Lock()
	defer m.mu.Unlock()
	close(m.next)
	m.current, m.next = ms, make(chan struct{})
	return ms
}

// A Membership is the time from a join to a leave. It counts the locks in use, because
// a leave promises that there are none.
type Membership struct {
	*lock.Space
	// Recalled ends when the holders should finish, and Expired when they must stop.
	Recalled, Expired context.Context

	recall, expire context.CancelCauseFunc
	idle           chan struct{}

	mu    sync.Mutex
	inUse int
}

// BeginUse must be called before a lock is used. It returns false after the recall.
func (ms *Membership) BeginUse() bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.Recalled.Err() != nil {
		return false
	}
	ms.inUse++
	return true
}

// EndUse says that a lock's user has stopped.
func (ms *Membership) EndUse() {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.inUse--; ms.inUse == 0 && len(ms.idle) == 0 {
		ms.idle <- struct{}{}
	}
}

// awaitIdle waits until no lock is in use or the limit has passed, and returns how
// many still are.
func (ms *Membership) awaitIdle(limit time.Duration) int {
	for timeout, late := time.After(limit), false; ; {
		ms.mu.Lock()
		inUse := ms.inUse
		ms.mu.Unlock()
		if inUse == 0 || late {
			return inUse
		}
		select {
		case <-ms.idle:
		case <-timeout:
			late = true
		}
	}
}
