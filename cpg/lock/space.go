package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/fence"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/logqueue"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/ipc"
)

const (
	defaultExcludeAfter = 10 * time.Second
	minExcludeAfter     = time.Second // With less, healthy nodes would be fenced.
	// maxStateBytes leaves room for the locks of absentees, beside a member's own.
	maxStateBytes = 1 << 30
)

// Config configures a [Space]. The zero value works, and so does a nil pointer.
type Config struct {
	// IPC says where the daemon is, and how patient to be with it. Unless its
	// StallTimeout is set, holders keep their locks through a pause of half the
	// cluster's token timeout. They are told within the whole of it, or within 2 s if
	// that is longer.
	IPC ipc.Config

	// Fence must return nil only when the node can do no more harm, as when its power
	// is off. Nothing is granted until that has been done for each member that went
	// without a leave. Give it to all members or to none.
	//
	// It runs on a goroutine of its own, and can run for several nodes at once. It is
	// called again after an error, and can be called more than once for a node. Its
	// context ends when the fence is no longer this member's to do. If no other member
	// can fence, that may be never, so give each attempt a time limit of its own. A panic
	// in it ends the program, as on any goroutine.
	//
	// If it is nil, a lock can be held on both sides of a partition for a while.
	Fence func(ctx context.Context, node ipc.NodeID) error

	// ExcludeAfter is how long a change of members waits for a process that does not
	// answer. The others then go on without it. If it was a member, its node is
	// fenced, or without a Fence its locks stay held. The default is 10 s, and the
	// floor is 1 s. A negative value waits without limit.
	ExcludeAfter time.Duration

	// Dir, if set, is a directory for what must outlive a restart of all members: a
	// high-water mark of tokens, and a record of the nodes that may have holders. It
	// is created if need be. Spaces of different names can share one, but two members
	// of one space cannot. The first grants of a view wait for a write to it, and
	// after a crash Join can wait for a second, until the clock has passed the mark.
	Dir string

	// Events, if not nil, is told what happens, for a program that reports it. The
	// Space never waits for the channel, and drops the events that find it full.
	// Without a channel, the Logger is told of fences, of losses of quorum and of
	// messages that cannot be read.
	Events chan<- Event
}

// A Space is this process's membership of a set of locks. Its methods are safe for
// concurrent use.
type Space struct {
	name     string
	config   Config
	log      *slog.Logger
	flushLog func()
	joined   atomic.Bool

	group         *view.Group
	node          ipc.NodeID
	register      *cpg.Group    // see registerName
	tokenTimeouts *cmap.Watcher // nil if IPC.StallTimeout is set
	dir           *dir
	writeDue      chan struct{}

	ctx     context.Context // It ends when the space begins to shut down.
	stop    context.CancelCauseFunc
	running sync.WaitGroup
	done    chan struct{}

	// mu is taken before any lock of group. Nothing waits while it is held.
	mu       sync.Mutex
	machine  *machine
	fences   fence.Runner
	quorate  context.Context // that of the latest run of quorate views, or nil
	patient  *patientWatcher
	inFlight int // the bytes that were sent in this view, and have not come back
	buffer   []byte
	progress chan struct{} // If it is not nil, the next events close it.
	left     bool          // Leave has been called.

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
	if err := cmp.Or(err, cpgwire.CheckName(name)); err != nil {
		return nil, wrap("join", err)
	}
	s := &Space{name: name, config: c, machine: newMachine(c.Fence != nil), writeDue: make(chan struct{}, 1), done: make(chan struct{})}
	s.log, s.flushLog = logqueue.New(c.IPC.Logger)
	s.log = s.log.With("service", "lock")
	s.fences.Fence, s.fences.Tried = c.Fence, s.triedFence
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	if err := s.connect(ctx); err != nil {
		s.stop(err)
		s.disconnect()
		s.dir.close()
		s.flushLog()
		return nil, wrap("join", err)
	}
	s.joined.Store(true)
	s.running.Go(s.readEvents)
	s.running.Go(s.tick)
	if s.tokenTimeouts != nil {
		s.running.Go(s.followTokenTimeout)
	}
	if s.dir != nil {
		s.running.Go(s.writeDir)
	}
	go s.shutDown()
	return s, nil
}

// connect joins the group last, so that the other members do not see a failed Join
// as a crash.
func (s *Space) connect(ctx context.Context) (err error) {
	if s.config.Dir != "" {
		if s.dir, err = openDir(s.config.Dir, s.name); err != nil {
			return err
		}
		s.machine.disk = newDisk(s.dir.written)
		select {
		case <-time.After(untilClockPasses(s.dir.written.mark, time.Now())):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if err := s.readCluster(ctx, s.config.IPC); err != nil {
		return err
	}
	if err := s.watchTokenTimeout(ctx); err != nil {
		return err
	}
	if s.register, err = cpg.Join(ctx, registerName(s.name), &cpg.Config{IPC: s.quietIPC(), SendOnly: true}); err != nil {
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
	if err == nil {
		s.node, s.machine.self = s.group.Self().Node, s.group.Self()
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

func (s *Space) isZero() bool { return s == nil || s.machine == nil }

// check returns why a call cannot begin, or nil.
func (s *Space) check(ctx context.Context) error {
	if s.isZero() {
		return errs.ErrZeroHandle
	}
	return ctx.Err()
}
