// Package core is a replica's decisions, as a plain value without I/O, goroutines or a
// clock. Its owner gives it inputs, calls Flush, and carries out the Output.
//
// Raft decides all that concerns safety. The group's membership and the hellos of other
// replicas only decide when to try something.
package core

import (
	"errors"
	"fmt"
	"math/rand/v2"

	"go.etcd.io/raft/v3"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/replica/internal/apply"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/cpg/replica/internal/store"
	"github.com/go-corosync/corosync/ipc"
)

// Limits bound the log and the work under way, in bytes. Tests make them small.
type Limits struct {
	// A snapshot is due when the log has grown by the last snapshot's size, and by MinLog at least.
	MinLog int64
	// Retained is how much log before the snapshot is kept for a replica that is catching up,
	// unless the snapshot is larger than that.
	Retained int64
	// Backlog is how far the Machine may fall behind before no more entries are taken.
	Backlog int64
	// Batch and Chunk are the sizes of a batch of commands, and of a piece of a snapshot.
	Batch, Chunk int64
}

// DefaultLimits returns the limits of a real replica.
func DefaultLimits() Limits {
	return Limits{MinLog: 8 << 20, Retained: 64 << 20, Backlog: 32 << 20, Batch: 128 << 10, Chunk: 64 << 10}
}

// Config is what a Core needs besides its log.
type Config struct {
	Name string
	Node ipc.NodeID
	// Voters are sorted, and count only until a genesis is active.
	Voters []ipc.NodeID
	// AllNodes is true if Voters has all of corosync's nodes. Otherwise the cluster may
	// exist on others, and only Bootstrap begins one.
	AllNodes bool
	Limits   Limits
	// Random makes ids, so it must not repeat in real use.
	Random *rand.Rand
}

// Output is the work that inputs have caused. Each list is to be done in its order, but
// independently of the others.
type Output struct {
	// Frames go to all members of the group, and may be dropped.
	Frames [][]byte
	// Update goes to the log. Written reports that it is durable.
	Update *format.Update
	// Check asks for a check of the log's file.
	Check bool
	// Tasks go to the Applier, and then back to Applied.
	Tasks []*apply.Task
	// Ops go to the directory, and then back to OpDone.
	Ops []*store.Op
	// Finished calls have their outcome.
	Finished []*Call
	// Log goes to the program's logger.
	Log []Line
}

// A Core is the state of one replica.
type Core struct {
	cfg     Config
	session format.Session
	out     Output
	err     error

	// head is what the log's head is to be, and stored what it is on disk.
	head, stored format.Head
	// roster is the configuration after the committed entries that were handed on.
	roster format.Roster

	// raft is nil until an active genesis is stored.
	raft *raft.RawNode
	soft raft.SoftState
	// electionTicks is the time left until this replica campaigns. Raft's own timer is
	// not used, since it can be neither shortened by a hint nor seeded.
	electionTicks int
	// ticks counts all ticks, and leaderlessTicks those since a leader was last known.
	ticks, leaderlessTicks int
	// founder is true if this run has taken part in the cluster's first start.
	founder bool
	// refusal ends the replica as soon as its head says Refused.
	refusal error

	// problemSeconds tells how long each has lasted, and unhealthy that one was logged.
	problemSeconds map[Line]int
	unhealthy      bool
	stats          Stats

	log       raftLog
	network   network
	calls     calls
	snapshots snapshots
	changes   changes
}

// New returns the Core for what a directory holds, which may be nothing. The caller
// must store the log that New returns, and restore its snapshot, before anything else.
func New(cfg Config, content format.Update) (*Core, format.Update, error) {
	c := &Core{cfg: cfg, leaderlessTicks: establishedTicks}
	c.network.unreadable = map[cpg.Member]uint64{}
	if content.Head == nil {
		content.Head = &format.Head{Name: cfg.Name, Node: cfg.Node, ID: c.newID()}
	}
	c.head = *content.Head
	if c.head.Node == 0 { // It was restored, and belongs to the node that opens it first.
		self := []format.Member{{Node: cfg.Node, ID: c.head.ID, Roles: format.Voter}}
		c.head.Node, c.head.Genesis.Members, c.head.Snapshot.Roster.Members = cfg.Node, self, self
	}
	if c.head.Name != cfg.Name || c.head.Node != cfg.Node {
		return nil, content, fmt.Errorf("%w: it belongs to %q on node %d, and this is %q on node %d; give each replica a directory of its own, and copy none between nodes",
			format.ErrForeign, c.head.Name, c.head.Node, cfg.Name, cfg.Node)
	}
	if c.head.Refused {
		return nil, content, fmt.Errorf("%w: it was recovered or restored, and has then met a cluster that was working; to join that, %s; "+
			"to replace it, stop all its replicas, and call Recover again", format.ErrForeign, rejoin)
	}
	c.head.Incarnation++
	c.stored, content.Head = c.head, new(c.head)
	c.session = format.Session{Replica: c.head.ID, Incarnation: c.head.Incarnation, Nonce: c.newID()}
	if c.head.Active {
		c.startRaft(content)
	}
	return c, content, nil
}

// newID returns a random number that is neither zero nor one of Raft's own ids.
func (c *Core) newID() uint64 { return 1 + c.cfg.Random.Uint64N(raft.LocalApplyThread-1) }

// Session returns the id of this run of the replica.
func (c *Core) Session() format.Session { return c.session }

// Err returns what has ended the replica, or nil.
func (c *Core) Err() error { return c.err }

// End ends the replica, unless it has ended already. The next Flush finishes all calls,
// and no other input may follow.
func (c *Core) End(err error) {
	if errors.Is(err, ipc.ErrNotSent) || errors.Is(err, ipc.ErrUnconfirmed) {
		err = errors.New(err.Error()) // Each call wraps it, and has an outcome of its own.
	}
	if c.err == nil {
		c.err = err
	}
}

// Flush returns the work that the inputs since the last Flush have caused.
func (c *Core) Flush() Output {
	for c.err == nil && c.advance() {
	}
	if c.err == nil {
		c.removeUnusedSnapshots()
		c.packFrames()
	} else {
		c.out = Output{Finished: c.out.Finished, Log: c.out.Log}
		c.abortCalls()
	}
	out := c.out
	c.out = Output{}
	return out
}

// advance does one thing that is due, and reports whether more may be.
func (c *Core) advance() bool {
	switch {
	case c.raft == nil:
		return c.startWrite()
	case c.raft.HasReady():
		c.drainRaft()
		return true
	default:
		return c.sendCalls() || c.changeRoster() || c.startSnapshot() || c.startWrite()
	}
}
