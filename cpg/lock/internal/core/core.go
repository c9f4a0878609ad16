// Package core is the decisions of one member of a lock space, as a plain value without
// I/O, goroutines or a clock. Its owner gives it inputs, calls Flush, and carries out
// the Output. docs/leases.md has the proof that these decisions are safe.
//
// A moment is a time.Duration on a clock that counts a suspend, and is above zero. An
// input's moment must be read after whatever the input reports.
package core

import (
	"cmp"
	"errors"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg/lock/internal/table"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/fifo"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

const never = time.Duration(math.MaxInt64)

// Config is what stays the same for the life of a Core.
type Config struct {
	// Process is a random number other than 0. Unlike an incarnation it outlasts a
	// connection, and unlike a pid no later process has it.
	Process uint64
	// Terms are this member's, but for the lease, which follows the [Cluster].
	Terms        Terms
	StartupGrace time.Duration
	FenceDelay   time.Duration
	// LoseOnStall tells the holders at a stall of corosync, and not at the lease's end.
	LoseOnStall bool
	// Dir is what the directory has held at the start, or nil if there is none.
	Dir *Saved
}

// Cluster is what matters of corosync's configuration.
type Cluster struct {
	// Outage is how long the loss of one node can hold up all messages.
	Outage                time.Duration
	Nodes                 []ipc.NodeID
	TwoNode, QuorumDevice bool
}

// Output is the work that inputs have caused. Its lists last until the next input.
type Output struct {
	// Notices go to the callers that own the requests, in this order.
	Notices []Notice
	// Names are the locks whose holders may have changed. With AllNames, any may have.
	Names    []string
	AllNames bool
	// Renewal, unless it is nil, goes to the group as a heartbeat.
	Renewal []byte
	// NewView asks the group for another exchange.
	NewView bool
	// With SetGuard, the guard is armed for the moment Guard, or disarmed if that is 0.
	// GuardSet must be the next input.
	SetGuard bool
	Guard    time.Duration
	// Fences are the calls of the Fence that are to run now. Others are cancelled.
	Fences []FenceCall
	// Write goes to the directory, and its outcome to Written.
	Write *Saved
	// Log goes to the program's logger.
	Log []Line
	// Wake is when Flush is due at the latest.
	Wake time.Duration
}

// A Line is a record for the log.
type Line struct {
	Level slog.Level
	Text  string
	Attrs []slog.Attr
}

// A phase is where a member is between one view and the next.
type phase int

const (
	disconnected phase = iota
	changing           // A view has ended, and no other is announced.
	announced          // The state for the next view is handed over.
	running            // That view is installed.
)

// A Core is the state of one member.
//
// The table is derived from the requests of each member's callers. So no message is
// ever sent again: if a view ends before one is delivered, the state that is handed
// over for the next view includes its effect.
type Core struct {
	cfg     Config
	cluster Cluster
	out     Output
	now     time.Duration
	stats   Stats

	phase     phase
	self      view.Member
	suspended error         // why the callers get no grants, or nil
	closed    error         // why there will be no further grant, or nil
	logWaitAt time.Duration // when the present wait is logged, or never if it has been, or 0
	overdue   *view.Event   // the latest report on what holds up the next view, or nil

	// These belong to the last installed view.
	view        *view.View
	installedAt time.Duration
	index       int     // the position of self in it
	owners      []owner // its members, and then its suspects
	table       *table.Table
	unreadable  error // why some member's state is missing from the table, or nil

	unsent fifo.Queue[message]
	// These count this member's messages: all so far, and those that have come back
	// or whose view has ended.
	queued, settled uint64

	callers callers
	lease   lease
	memory  memory
	fencing fencing
	disk    disk
}

// An owner is a member or a suspect, as an index in the table stands for it.
type owner struct {
	view.Member
	process  uint64 // It is 0 for a suspect, and for a member whose state cannot be read.
	canFence bool
	silent   bool // It has stopped renewing, and takes no further part in this view.
	reported bool // This member has said so.
	active   bool // It has been granted a lock since the record was last trimmed.
}

// New returns the Core of a process that has yet to connect.
func New(cfg Config) *Core {
	c := &Core{cfg: cfg, suspended: errNoViewYet, table: new(table.Table)}
	c.callers.requests, c.lease.peers, c.fencing.attempts = map[uint64]*Request{}, map[uint64]*peer{}, map[ipc.NodeID]*attempt{}
	if cfg.Dir != nil {
		c.disk = disk{found: *cfg.Dir, wanted: *cfg.Dir, mark: cfg.Dir.Mark}
		c.disk.wanted.ID = cmp.Or(cfg.Dir.ID, cfg.Process)
		c.cfg.Terms.Dir = c.disk.wanted.ID
	}
	return c
}

// Configure takes corosync's configuration. It must come before the first event.
func (c *Core) Configure(cluster Cluster) {
	if old := c.cluster.Outage; old != 0 && old != cluster.Outage {
		c.log(slog.LevelInfo, "the lease follows corosync's new timeouts", slog.Duration("lease", cluster.Outage+leaseMargin))
	}
	c.cluster = cluster
}

func (c *Core) log(level slog.Level, text string, attrs ...slog.Attr) {
	c.out.Log = append(c.out.Log, Line{level, text, attrs})
}

// advance moves the clock. The lease ends before any input can extend it.
func (c *Core) advance(now time.Duration) {
	c.now = max(c.now, now)
	if c.lease.expiry != 0 && c.now >= c.lease.expiry {
		c.loseLease(c.whyExpired())
	}
}

// Observe takes an event other than Exchange and Installed, which have methods of their
// own. For a Message, now may be 0. An error means that something could not be read.
func (c *Core) Observe(e *view.Event, now time.Duration) error {
	c.advance(now)
	switch e.Kind {
	case view.Connected:
		c.self, c.phase, c.lease.due = e.From, changing, true
	case view.Heartbeat:
		return c.receiveRenewal(e)
	case view.Message:
		return c.apply(slices.Index(c.view.Members, e.From), e.Data)
	case view.Ended:
		c.endView()
	case view.QuorumLost:
		c.quorumLost(Reason(e.Err))
	case view.Overdue:
		c.overdue = &view.Event{Awaited: e.Awaited, Err: e.Err}
		if len(e.Joined) > 0 { // They have granted locks of their own, and no view will settle who keeps them.
			c.loseAll(Reason(e.Err))
			c.track(e.Joined, true)
		}
		c.denyTries()
	case view.Disconnected:
		c.endView()
		c.loseQuorum(Reason(e.Err))
		c.suspectBusyMembers()
		_, token := c.table.Tokens()
		c.phase, c.view, c.owners, c.overdue, c.table = disconnected, nil, nil, nil, table.New(nil, 0, token, false)
		c.lease = lease{peers: map[uint64]*peer{}, reach: c.lease.reach} // Lost holders may work until then.
	}
	return nil
}

// quorumLost stops granting. While quorum is only in doubt, the holders have their lease.
func (c *Core) quorumLost(why error) {
	if errors.Is(why, quorum.ErrNoVerdict) || errors.Is(why, ipc.ErrStalled) && !c.cfg.LoseOnStall {
		c.suspend(why)
	} else {
		c.loseQuorum(why)
	}
}

func (c *Core) loseQuorum(why error) {
	c.loseLease(why)
	c.suspend(why)
}

// suspend stops granting to this member's callers until the next quorate view.
func (c *Core) suspend(why error) {
	if c.suspended == nil && c.closed == nil {
		c.log(slog.LevelWarn, "nothing is granted on this node", slog.Any("cause", why))
	}
	c.suspended, c.out.AllNames = why, true
	c.denyTries()
}

// endView drops the unsent messages, whose effect the next state includes.
func (c *Core) endView() {
	c.phase, c.unsent, c.settled = changing, fifo.Queue[message]{}, c.queued
}

// send queues a message, unless the state for the next view is yet to be handed
// over and will include its effect.
func (c *Core) send(m message) {
	if c.phase >= announced {
		c.unsent.Push(m)
		c.queued++
	}
}

// NextMessage appends the next message to b, if one is due, and returns its view. It is
// not part of the Output, so that the owner can take messages as the group has room.
func (c *Core) NextMessage(b []byte) (_ []byte, in view.ID) {
	if c.phase != running || c.unsent.Len() == 0 {
		return b, 0
	}
	m := c.unsent.Pop()
	return m.append(b), c.view.ID
}

// Progress returns how many messages this member has made, and how many of those have
// gone round or no longer need to.
func (c *Core) Progress() (queued, settled uint64) {
	if c.suspended != nil {
		return c.queued, c.queued
	}
	return c.queued, c.settled
}

// apply takes a message from a member.
func (c *Core) apply(from int, data []byte) error {
	own := from == c.index
	if own {
		c.settled++
	}
	if o := &c.owners[from]; o.process == 0 || o.silent {
		return nil
	}
	m, err := decodeMessage(data, from)
	if err != nil {
		return unreadable("a message", c.view.Members[from], err)
	}
	if own {
		c.cameBack(&m)
	}
	key := table.Key{Owner: from, ID: m.id}
	if m.block != nil {
		c.table.Write(key, *m.block)
	}
	switch m.op {
	case acquireOp:
		c.table.Acquire(m.claim)
	case convertOp:
		c.table.Convert(key, m.mode, m.serial)
	case releaseOp:
		c.table.Release(key)
	case silentOp:
		c.silence(m.id)
	case expiredOp:
		c.dropSuspect(m.id, false)
	case fencedOp:
		c.dropSuspect(m.id, true)
	case dueOp:
		c.requireFence(m.id)
	case passOp:
		c.passFence(ipc.NodeID(m.id), m.serial)
	}
	c.takeChanges()
	return nil
}

// Flush does what is due, and returns the work of all inputs since the last call.
func (c *Core) Flush(now time.Duration) Output {
	c.advance(now)
	c.out.Wake = never
	c.renew(c.report())
	c.informCallers()
	c.setGuard()
	c.runFences()
	c.writeDir()
	c.logWait()
	out := c.out
	c.out = Output{Notices: out.Notices[:0], Names: out.Names[:0], Fences: out.Fences[:0]}
	if cap(out.Notices)+cap(out.Names) > 1<<16 { // A burst must not keep its memory.
		c.out = Output{}
	}
	return out
}

// NeedsFlush reports whether Lock or Unlock may have caused more work than messages.
func (c *Core) NeedsFlush() bool {
	return len(c.out.Notices) > 0 || len(c.out.Log) > 0 || c.cfg.Terms.Guard
}

// reached reports whether a moment has come, and otherwise asks for a Flush at it.
func (c *Core) reached(moment time.Duration) bool {
	if c.now < moment {
		c.out.Wake = min(c.out.Wake, moment)
	}
	return c.now >= moment
}

// Close ends all waits, tells all holders, and refuses further requests. With leave, the
// program has promised that the holders have stopped.
func (c *Core) Close(why error, leave bool, now time.Duration) {
	if c.advance(now); c.closed != nil {
		return
	}
	c.closed, c.callers.promised = why, leave
	c.disk.quorateAtClose = c.suspended == nil
	for _, r := range c.callers.sorted() {
		if r.state == waiting {
			c.Unlock(r, why)
		} else if leave && r.state == holding && r.Mode.Writes() {
			// The others take a writer that leaves without a release for one that was lost.
			c.send(message{op: releaseOp, id: r.ID, block: c.takeBlock(r)})
			r.dropped = true
		}
	}
	c.loseQuorum(why)
}

// Closed returns the reason that Close was given, or nil.
func (c *Core) Closed() error { return c.closed }
