package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/clock"
	"github.com/go-corosync/corosync/cpg/lock/internal/core"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/logqueue"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/ipc"
)

const (
	defaultStopTime     = 2 * time.Second
	defaultStartupGrace = time.Minute
	defaultFenceDelay   = 10 * time.Second
	defaultExcludeAfter = 10 * time.Second
	minExcludeAfter     = time.Second // With less, healthy nodes would be fenced.
	maxWait             = 365 * 24 * time.Hour
	// maxStateBytes leaves room for the locks of lost members, beside a member's own.
	maxStateBytes = 1 << 30
)

// Config configures a [Space]. The zero value works, and so does a nil pointer.
type Config struct {
	// IPC says where the daemon is, and how patient to be with it. Holders sit out a stall
	// of corosync for as long as their lease lasts, unless its StallTimeout is set.
	IPC ipc.Config

	// StopTime is what this member's holders need to stop once they are told. If the member is
	// lost, the others wait that long beyond its lease. The default is 2 s. Give all members the
	// same: if none is left that knows a holder, the next ones can only wait for the longest
	// StopTime that they have, or that they or their Dirs have seen.
	StopTime time.Duration

	// SharesLease says that work outside this process goes on until [Held.Expiry] or
	// [Stats.Expiry]. The others then always wait for the whole lease, also when this process or
	// corosync has ended. Set it on all members, so that those that remember nothing wait too.
	SharesLease bool

	// Guard, if not nil, ends this member's holders if they have not unlocked StopTime after
	// the end of the lease under which they lost their locks. Package fence has guards.
	Guard Guard

	// Fence must return nil only when the node can do no more harm, as when its power is off.
	// The locks of a member that has a Fence pass on only after a leave, an unlock, or a fence
	// of its node. Package fence has such functions.
	//
	// It runs on a goroutine of its own, and can run for several nodes at once. It is
	// called again after an error, and can be called more than once for a node. Its
	// context ends when the fence is no longer this member's to do. If no other member
	// can fence, that may be never, so give each attempt a time limit of its own. A panic
	// in it ends the program, as on any goroutine.
	Fence func(ctx context.Context, node ipc.NodeID) error

	// StartupGrace is how long the first members of a space wait for absent nodes to boot,
	// before they fence them. It counts only with a Fence. The default is 1 min, and a
	// negative value does not wait.
	StartupGrace time.Duration

	// FenceDelay keeps the halves of a split under quorum.two_node from fencing each other at
	// once. A side without locks waits that long, and the higher node id waits half of it
	// more. The default is 10 s, and a negative value does not wait.
	FenceDelay time.Duration

	// ExcludeAfter is how long a change of members waits for a process that does not answer,
	// before the others go on without it. The default is 10 s, and the floor is 1 s. A
	// negative value waits without limit.
	ExcludeAfter time.Duration

	// Dir, if set, is a directory for what must outlive a restart of all members: a
	// high-water mark of tokens, the longest StopTime seen, and a record of who may hold locks
	// or must be fenced. It is created if need be. Spaces of different names can share one, but two members
	// of one space cannot. The first grants of a view wait for a write to it, and
	// after a crash Join can wait for a second, until the clock has passed the mark.
	Dir string

	// Events, if not nil, is told what happens, for a program that reports it. The Space
	// never waits for the channel, and drops the events that find it full. Fences, losses
	// and their causes go to the Logger in any case.
	Events chan<- Event
}

// A Guard ends a member's holders at a deadline, even if the process cannot run. It is armed
// only while locks are held, so a holder that stops and unlocks in time is spared. It serves
// one [Space], which makes one call at a time. Its methods must be quick, and must not call the Space.
type Guard interface {
	// Arm replaces the deadline, which can be earlier than the last. After an error the
	// locks are lost, and the last deadline must still stand.
	Arm(deadline time.Time) error
	// Disarm removes the deadline.
	Disarm() error
	// Delay is how long after a deadline the holders have ended at the latest.
	Delay() time.Duration
}

// A Space is this process's membership of a set of locks. Its methods are safe for
// concurrent use.
type Space struct {
	name     string
	config   Config
	log      *slog.Logger
	flushLog func()
	joined   atomic.Bool

	group       *view.Group
	memberGroup *cpg.Group // see memberGroupName
	cmap        *cmap.Client
	dir         *dir
	writes      chan *core.Saved

	ctx     context.Context // It ends when the space begins to shut down.
	stop    context.CancelCauseFunc
	running sync.WaitGroup
	fencing sync.WaitGroup
	done    chan struct{}

	expiry atomic.Int64 // the core's, once the holders have been told of any loss

	// mu is taken before any lock of group. Nothing waits while it is held.
	mu        sync.Mutex
	core      *core.Core
	cluster   core.Cluster
	names     map[ipc.NodeID]string // It keeps those of nodes that have left the configuration.
	requests  map[uint64]*Held
	observers map[string][]chan struct{}
	fences    map[core.FenceCall]context.CancelFunc
	timer     *time.Timer
	wake      time.Duration   // when that fires
	booted    time.Time       // when clock.Now was zero, as of the last flush
	quorate   context.Context // that of the latest run of quorate views, or nil
	self      view.Member
	inFlight  int // the bytes that were sent in this view, and have not come back
	buffer    []byte
	progress  chan struct{} // If it is not nil, the next flush closes it.

	// listing is taken before mu. It lets only one copy of the table at a time
	// compete with the space's own work.
	listing sync.Mutex
}

// Join makes this process a member of the space of that name, which is a corosync
// group. The name "lockd" shares its locks with the command lockd. Join waits for a
// daemon that is not up yet, but not for quorum. The context bounds only Join itself.
//
// A process can be in a space once on a node. A cluster with quorum.two_node needs
// [Config.Fence], or the error wraps [ErrFenceRequired].
func Join(ctx context.Context, name string, cfg *Config) (*Space, error) {
	c := *cmp.Or(cfg, new(Config))
	_, err := redial.Resolve(&c.IPC)
	settings, invalid := c.settings()
	if err := cmp.Or(err, invalid, cpgwire.CheckName(name)); err != nil {
		return nil, wrap("join", err)
	}
	s := &Space{
		name: name, config: c, writes: make(chan *core.Saved, 1), done: make(chan struct{}), names: map[ipc.NodeID]string{},
		requests: map[uint64]*Held{}, observers: map[string][]chan struct{}{}, fences: map[core.FenceCall]context.CancelFunc{},
	}
	s.log, s.flushLog = logqueue.New(c.IPC.Logger)
	s.log = s.log.With("service", "lock", "space", name)
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	if err := s.connect(ctx, settings); err != nil {
		s.stop(err)
		s.disconnect()
		s.dir.close()
		s.flushLog()
		return nil, wrap("join", err)
	}
	s.joined.Store(true)
	s.timer, s.booted = time.NewTimer(maxWait), time.Now()
	s.running.Go(s.readEvents)
	s.running.Go(s.keepTime)
	s.running.Go(s.followCluster)
	if s.dir != nil {
		s.running.Go(s.writeDir)
	}
	go s.shutDown()
	return s, nil
}

func (c *Config) settings() (core.Config, error) {
	wait := func(d, byDefault time.Duration) time.Duration { return min(max(cmp.Or(d, byDefault), 0), maxWait) }
	terms := core.Terms{StopTime: cmp.Or(c.StopTime, defaultStopTime), Guard: c.Guard != nil, Fence: c.Fence != nil, SharesLease: c.SharesLease}
	if terms.Guard {
		terms.GuardDelay = c.Guard.Delay()
	}
	switch {
	case terms.StopTime < 0 || terms.StopTime > maxWait:
		return core.Config{}, errs.Invalid("StopTime is %v, and must be from 0 to a year", c.StopTime)
	case terms.GuardDelay < 0 || terms.GuardDelay > maxWait:
		return core.Config{}, errs.Invalid("the guard's delay is %v, and must be from 0 to a year", terms.GuardDelay)
	}
	return core.Config{
		Process: max(rand.Uint64(), 1), Terms: terms, LoseOnStall: c.IPC.StallTimeout > 0,
		StartupGrace: wait(c.StartupGrace, defaultStartupGrace), FenceDelay: wait(c.FenceDelay, defaultFenceDelay),
	}, nil
}

// connect joins the group last, so that the other members do not see a failed Join.
func (s *Space) connect(ctx context.Context, settings core.Config) (err error) {
	if s.config.Dir != "" {
		if s.dir, err = openDir(s.config.Dir, s.name); err != nil {
			return err
		}
		found := s.dir.written
		settings.Dir = &found
		select {
		case <-time.After(core.UntilClockPasses(settings.Dir.Mark, time.Now())):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	s.core = core.New(settings)
	quiet := s.quietIPC()
	if s.cmap, err = cmap.Open(ctx, &quiet); err != nil {
		return err
	}
	if err := s.readCluster(ctx, true); err != nil {
		return err
	}
	if s.cluster.TwoNode && s.config.Fence == nil {
		return ErrFenceRequired
	}
	if s.memberGroup, err = cpg.Join(ctx, memberGroupName(s.name), &cpg.Config{IPC: quiet, SendOnly: true}); err != nil {
		if errors.Is(err, ipc.CodeExist) {
			err = fmt.Errorf("a process with this pid is already in the space %q on this node: %w", s.name, ipc.CodeExist)
		}
		return err
	}
	s.group, err = view.Join(ctx, s.name, &view.Config{
		IPC:             s.config.IPC,
		MaxMessageBytes: maxStateBytes,
		ExcludeAfter:    max(cmp.Or(redial.AtLeast(s.config.ExcludeAfter, minExcludeAfter), defaultExcludeAfter), 0),
	})
	if err == nil { // Status names this member at once.
		s.self = s.group.Self()
		err = s.core.Observe(&view.Event{Kind: view.Connected, From: s.self}, clock.Now())
	}
	return err
}

// quietIPC is the configuration for the connections beside the group's, which would
// only repeat its log once Join has returned.
func (s *Space) quietIPC() ipc.Config {
	c := s.config.IPC
	c.Logger, c.MaxQueueBytes = logqueue.Until(s.log, &s.joined), 0
	return c
}

func (s *Space) isZero() bool { return s == nil || s.core == nil }

// check returns why a call cannot begin, or nil.
func (s *Space) check(ctx context.Context) error {
	if s.isZero() {
		return errs.ErrZeroHandle
	}
	return ctx.Err()
}
