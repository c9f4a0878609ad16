package view

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/logqueue"
	"github.com/go-corosync/corosync/internal/losslog"
	"github.com/go-corosync/corosync/internal/redial"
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
	// 64 MiB. A member to which that keeps happening pauses for up to 30 s before
	// it joins again, and [ipc.Config.GiveUpAfter] applies.
	MaxMessageBytes int

	// OverdueAfter is how long the group can be without a view before [Overdue]
	// and the Logger name the cause. The default is 5 s.
	OverdueAfter time.Duration

	// ExcludeAfter is how long a process may hold up a view, by not answering or
	// not handing over its state, before this member has the group go on without
	// it. By default the group waits for ever. See [ReasonExcluded] for what the
	// others are told, and [ErrExcluded] for what the process is told.
	//
	// All members follow the decision, so the shortest value among them counts.
	// Allow for the longest that a healthy program takes to reach HandOver.
	//
	// A silent process is noticed only when a new view is due. Each answer and each piece of
	// state gives it the whole time again, and time in which corosync delivers nothing does
	// not count.
	//
	// If only new members answer and the silent process is on another node, they disconnect
	// and join once more after half of this time, in case corosync has lost their join. The
	// wait then takes half as long again, and a group that has [ipc.Config.NoReconnect] ends.
	ExcludeAfter time.Duration

	// AllowNoProvider accepts a corosync without a quorum provider. Every view
	// is then quorate, on both sides of a partition too.
	AllowNoProvider bool
}

// A Group is this process's membership of one group. Its methods are safe for
// concurrent use, but events keep their order only for a single reader.
type Group struct {
	group    *cpg.Group
	watcher  *quorum.Watcher
	consumer consumer

	log      *slog.Logger // It never blocks, so it may be used under mu.
	flushLog func()

	ctx     context.Context // It ends when there will be no further epoch.
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	leaving atomic.Bool

	work chan struct{} // wakes writePackets
	room chan struct{} // wakes a send that waits for the window

	mu             sync.Mutex
	machine        machine
	producer       producer
	session        *cpg.Session
	idle           bool          // writePackets waits for work.
	waiting        int           // sends that wait for room
	progress       chan struct{} // If it is not nil, the machine's next input closes it.
	rejoin         rejoinPolicy
	lastView       *View // the last installed view that afterInput has seen
	loggedOverdue  bool  // about the next view
	reportedTooOld []cpg.Member

	overdue, tick, probe ticker // They run between two views.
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
	resolved, err := redial.Resolve(&c.IPC)
	switch err := cmp.Or(err, cpgwire.CheckName(name)); {
	case err != nil:
		return nil, err
	case c.MaxMessageBytes < 0 || c.MaxMessageBytes > math.MaxInt32:
		return nil, errs.Invalid("MaxMessageBytes is %d, and must be from 0 to %d", c.MaxMessageBytes, math.MaxInt32)
	case c.OverdueAfter < 0:
		return nil, errs.Invalid("OverdueAfter is %v, and must not be negative", c.OverdueAfter)
	case c.ExcludeAfter < 0:
		return nil, errs.Invalid("ExcludeAfter is %v, and must not be negative", c.ExcludeAfter)
	}
	queue := redial.NewQueue[item](resolved.MaxQueueBytes)
	g := &Group{
		consumer: consumer{queue: queue},
		producer: producer{queue: queue, losses: losslog.New(resolved.MaxQueueBytes)},
		work:     make(chan struct{}, 1),
		room:     make(chan struct{}, 1),
	}
	g.machine.sink, g.machine.maxMessage = &g.producer, cmp.Or(c.MaxMessageBytes, cpg.DefaultMaxMessageBytes)
	g.overdue = ticker{interval: cmp.Or(redial.AtLeast(c.OverdueAfter, ipc.MinDuration), 5*time.Second), input: g.reportOverdue}
	g.tick = ticker{interval: time.Second, input: g.machine.tick}
	g.probe = ticker{interval: redial.AtLeast(c.ExcludeAfter, ipc.MinDuration) / probesToExclude, input: g.machine.probe}
	g.machine.allowNoProvider, g.rejoin.giveUpAfter = c.AllowNoProvider, resolved.GiveUpAfter
	// The group and the watcher log through this queue too, so a blocked handler holds up nothing else.
	c.IPC.Logger, g.flushLog = logqueue.New(c.IPC.Logger)
	g.log = c.IPC.Logger.With("service", "view", "group", name)

	// Quorum is watched first, so that the members do not see a failed Join as a crash.
	if g.watcher, err = quorum.Watch(ctx, &quorum.Config{IPC: c.IPC, AllowNoProvider: c.AllowNoProvider}); err != nil {
		g.flushLog()
		return nil, err
	}
	// The group's own queue is always being read, and must hold what is on its way.
	c.IPC.MaxQueueBytes = 0
	if g.group, err = cpg.Join(ctx, name, &cpg.Config{IPC: c.IPC}); err != nil {
		_ = g.watcher.Close()
		g.flushLog()
		return nil, err
	}
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	g.connect(g.group.Session())
	g.consumer.self = g.machine.self
	g.running.Go(g.readGroup)
	g.running.Go(g.readQuorum)
	g.running.Go(g.writePackets)
	return g, nil
}

// wrap makes err an OpError of this package. It replaces that of another service.
func wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := err.(*ipc.OpError); ok { //nolint:errorlint // only the outermost can be replaced
		err = inner.Err
	}
	return &ipc.OpError{Service: "view", Op: op, Err: err}
}
