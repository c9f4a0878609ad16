package replica

import (
	"time"

	"github.com/go-corosync/corosync/ipc"
)

// Status is what one replica knows of its cluster. It may be out of date, so it is for
// people and monitors, and not for decisions. Its lists are sorted.
type Status struct {
	// Node is the node that this replica runs on.
	Node ipc.NodeID
	// Connected is false while this node's corosync is down. Stalled is true while it runs but
	// passes no messages on, as when it is stopped or is forming a ring.
	Connected, Stalled bool
	// Leader is the node whose replica orders the commands, or 0 if none is known.
	Leader ipc.NodeID
	// Voting is true if this replica has its node's vote.
	Voting bool

	// Voters are the nodes of which a majority is needed.
	Voters []ipc.NodeID
	// Missing are the voters whose voting replica is not heard. A node with a new
	// directory is missing until it has caught up.
	Missing []ipc.NodeID
	// Unreachable are the missing voters that are not in corosync's ring: the node or its
	// corosync is down, or the network is split. On the other missing ones, corosync runs.
	Unreachable []ipc.NodeID
	// Learners are the nodes whose replica is catching up in order to vote.
	Learners []ipc.NodeID
	// Lagging are the nodes whose replica is heard, but is over a second behind.
	Lagging []ipc.NodeID
	// Foreign are the nodes whose replica has the directory of another cluster.
	Foreign []ipc.NodeID
	// Diverged are the nodes whose last replica had another state than the majority.
	Diverged []ipc.NodeID

	// Committed and Applied are positions in the log: how far this replica knows it to be
	// committed, and how far its Machine has got. One position can hold many commands.
	Committed, Applied uint64

	// FetchedBytes and FetchTotalBytes are the progress and the size of a snapshot that this
	// replica is fetching. Otherwise they are 0.
	FetchedBytes, FetchTotalBytes int64
}

// Status returns what this replica knows now. After its end, it has no connection, leader or
// vote, and the rest does not change any more.
func (r *Replica) Status() Status {
	if r == nil || r.core == nil {
		return Status{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return Status(r.core.Status())
}

// Stats holds a replica's totals since Open, and its present sizes.
type Stats struct {
	// Commands counts those that the Machine has applied, from all nodes.
	Commands uint64
	// Resends counts the batches of this replica's commands that were sent again.
	Resends uint64
	// LeaderChanges counts the leaders that this replica has learned of.
	LeaderChanges uint64
	// BytesSent is what it has sent to the group.
	BytesSent uint64

	// Syncs counts the writes of the log, and SyncTime is how long they have taken.
	Syncs    uint64
	SyncTime time.Duration
	// Snapshots and SnapshotBytes count the snapshots that it has taken. Fetches counts those
	// that it has begun to fetch, and FetchedBytes what has arrived of them.
	Snapshots, SnapshotBytes uint64
	Fetches, FetchedBytes    uint64

	// LogBytes is the size of the log since the last snapshot. BacklogBytes is the part of
	// it that waits for the Machine.
	LogBytes, BacklogBytes int64
}

// Stats returns the replica's statistics. It works after Close too.
func (r *Replica) Stats() Stats {
	if r == nil || r.core == nil {
		return Stats{}
	}
	sent := r.group.Stats().BytesSent
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.core.Stats()
	return Stats{
		Commands: s.Commands, Resends: s.Resends, LeaderChanges: s.LeaderChanges, BytesSent: sent, Syncs: r.syncs, SyncTime: r.syncTime,
		Snapshots: s.Snapshots, SnapshotBytes: s.SnapshotBytes, Fetches: s.Fetches, FetchedBytes: s.FetchedBytes,
		LogBytes: s.LogBytes, BacklogBytes: s.BacklogBytes,
	}
}
