package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

// Config configures a [Group]. The zero value works, and so does a nil pointer.
type Config struct {
	// IPC says where the daemon is, and how patient to be with it.
	IPC ipc.Config

	// MaxMessageBytes is the length of the longest message or state. A peer's
	// that is longer, unless it is under 64 KiB, ends the epoch with
	// [ipc.ErrTooLarge], so give all members the same value. The default is
	// 64 MiB.
	MaxMessageBytes int

	// OverdueAfter is how long the group can be without a view before [Overdue]
	// names the cause. The default is 5 s.
	OverdueAfter time.Duration

	// AllowNoProvider accepts a corosync without a quorum provider. Every view
	// is then quorate, on both sides of a partition too.
	AllowNoProvider bool
}

// A Group is this process's membership of one group. Its methods are safe for
// concurrent use, but events keep their order only for a single reader.
type Group struct {
	group   *cpg.Group
	watcher *quorum.Watcher
	reader  reader

	ctx     context.Context // ends when there will be no further epoch
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	leaving atomic.Bool

	work    chan struct{} // wakes writePackets
	room    chan struct{} // wakes a send that waits for the window
	drained chan struct{} // wakes Leave

	mu            sync.Mutex
	machine       machine
	session       *cpg.Session
	idle          bool   // writePackets waits for work
	waiting       int    // sends that wait for room
	overdue, tick ticker // which run between two views
}

// Join makes this process a member of a group. It waits for a daemon that is
// not up yet, but not for a view or for quorum: the stream begins with
// [Connected], and the first [Exchange] follows. The context bounds only Join
// itself.
//
// Names are those of [cpg.Join]. Unless [Config.AllowNoProvider] is set, a
// daemon without a quorum provider gives [quorum.ErrNoProvider].
func Join(ctx context.Context, name string, cfg *Config) (*Group, error) {
	g, err := join(ctx, name, *cmp.Or(cfg, new(Config)))
	return g, wrap("join", err)
}

func join(ctx context.Context, name string, c Config) (*Group, error) {
	queue, err := redial.NewRelay[item](&c.IPC)
	switch {
	case err != nil:
		return nil, err
	case c.MaxMessageBytes < 0 || c.MaxMessageBytes > math.MaxInt32:
		return nil, fmt.Errorf("MaxMessageBytes is %d, and must be from 0 to %d", c.MaxMessageBytes, math.MaxInt32)
	case name == "" || len(name) > cpgwire.MaxName:
		return nil, fmt.Errorf("the group name %.40q has %d bytes, and must have 1 to %d", name, len(name), cpgwire.MaxName)
	case c.OverdueAfter < 0:
		return nil, fmt.Errorf("OverdueAfter is %v, and must not be negative", c.OverdueAfter)
	}
	g := &Group{
		reader:  reader{queue: queue, turn: wait.NewLock()},
		work:    make(chan struct{}, 1),
		room:    make(chan struct{}, 1),
		drained: make(chan struct{}, 1),
	}
	g.machine.sink, g.machine.maxMessage = &g.reader, cmp.Or(c.MaxMessageBytes, 64<<20)
	g.overdue = ticker{interval: cmp.Or(c.OverdueAfter, 5*time.Second), input: g.machine.overdue}
	g.tick = ticker{interval: time.Second, input: g.machine.tick}

	// Quorum comes first, so that a refusal is not a death in the eyes of the members.
	if g.watcher, err = quorum.Watch(ctx, &quorum.Config{IPC: c.IPC, AllowNoProvider: c.AllowNoProvider}); err != nil {
		return nil, err
	}
	// The group's own queue is always being read, and must hold what is on its way.
	c.IPC.MaxQueueBytes = 0
	if g.group, err = cpg.Join(ctx, name, &cpg.Config{IPC: c.IPC}); err != nil {
		_ = g.watcher.Close()
		return nil, err
	}
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	g.connect(g.group.Session())
	g.reader.self = g.machine.self
	g.running.Go(g.readGroup)
	g.running.Go(g.readQuorum)
	g.running.Go(g.writePackets)
	return g, nil
}

// Leave waits for the messages sent so far, leaves the group, and closes it.
// The members see [cpg.ReasonLeave], which is a promise that this one has
// stopped acting for the cluster and need not be fenced. So use Close after an
// error.
//
// The group is closed whatever Leave returns. If it could not leave, as during
// an outage or when ctx ends, the members see another reason. Messages that are
// lost meanwhile do not keep it from leaving; the error then wraps
// [ipc.ErrNotSent], and the stream has them. Leave never waits for another member.
func (g *Group) Leave(ctx context.Context) error {
	if g.leaving.Swap(true) {
		return wrap("leave", ipc.ErrClosed)
	}
	defer g.Close()
	if err := wait.Cause(g.ctx); err != nil {
		return wrap("leave", err)
	}
	lost, err := g.drain(ctx)
	if err != nil {
		return wrap("leave", errs.Unconfirmed(err))
	}
	_ = g.group.Flush(ctx) // or cpg would report packets that the protocol has got over
	if err = g.group.Leave(ctx); err == nil && lost {
		err = errs.NotSent(errors.New("the view ended before the last messages were delivered"))
	}
	return wrap("leave", err)
}

// drain waits until the outbox is empty, and reports whether messages were lost.
func (g *Group) drain(ctx context.Context) (lost bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	wait.Signal(g.room)
	losses, epoch := g.machine.losses, g.session.Context()
	for !g.machine.outbox.empty() && err == nil {
		g.mu.Unlock()
		select {
		case <-g.drained:
		case <-epoch.Done():
		case <-ctx.Done():
		}
		err = cmp.Or(wait.Cause(epoch), ctx.Err())
		g.mu.Lock()
	}
	return g.machine.losses != losses, err
}

// Close ends the membership without a leave: the members see
// [cpg.ReasonProcDown]. It does not wait for messages that are on their way.
// The stream then yields what was queued, a last [Disconnected] unless it ends
// with one already, and [ipc.ErrClosed].
//
// Close takes as long as [cpg.Group.Close]. It may be called again, from any
// goroutine, and returns nil.
func (g *Group) Close() error {
	g.stop(ipc.ErrClosed)
	g.running.Wait()
	g.reader.queue.End(ipc.ErrClosed)
	return nil
}

// stop makes the group's goroutines end.
func (g *Group) stop(cause error) {
	g.cancel(cause)
	_ = g.group.Close()
	_ = g.watcher.Close()
}
