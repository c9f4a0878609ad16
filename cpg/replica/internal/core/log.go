package core

import (
	"errors"
	"math"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/go-corosync/corosync/cpg/replica/internal/apply"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/cpg/replica/internal/store"
	"github.com/go-corosync/corosync/ipc"
)

// raftLog follows the entries from Raft to the disk, and on to the Machine.
type raftLog struct {
	// memory and state run ahead of the disk. Raft counts them as stable only
	// when it gets the responses that wait for the write.
	memory *raft.MemoryStorage
	state  format.HardState
	// digests has one for each entry in memory, and one for the entry before them. Their
	// Results count only up to applied.
	digests []format.Digest
	// checkpoints are those up to handed. The slice is never changed.
	checkpoints []format.Checkpoint

	// next gathers changes while current is being written.
	next    write
	current *write
	// storedCommit is the commit index on disk.
	storedCommit uint64

	// handed is the last entry that was handed on to the Applier, and applied the
	// last that it has finished. backlog is the bytes between them.
	handed, handedTerm, applied uint64
	backlog                     int64
}

type write struct {
	// needed is false if only the commit index has changed, which can wait.
	needed, newHead bool
	// from is the first entry that has changed, or zero.
	from      uint64
	responses []*pb.Message

	// These are set when the write starts.
	head   format.Head
	commit uint64
	ticks  int
}

// storage is the log as Raft reads it.
type storage struct {
	*raft.MemoryStorage
	core *Core
}

func (s storage) InitialState() (*pb.HardState, *pb.ConfState, error) {
	state := s.core.log.state
	return &pb.HardState{Term: &state.Term, Vote: &state.Vote, Commit: &state.Commit}, s.core.roster.ConfState(), nil
}

func (s storage) Snapshot() (*pb.Snapshot, error) { return s.core.offerSnapshot() }

func (l *raftLog) firstIndex() uint64 {
	index, _ := l.memory.FirstIndex() // It cannot fail.
	return index
}

func (l *raftLog) lastIndex() uint64 {
	index, _ := l.memory.LastIndex() // It cannot fail.
	return index
}

// entries returns those from first to last.
func (l *raftLog) entries(first, last uint64) []*pb.Entry {
	if first > last {
		return nil
	}
	entries, err := l.memory.Entries(first, last+1, math.MaxUint64)
	must(err)
	return entries
}

// digest returns the digest at an index, or nil if that is not in memory.
func (l *raftLog) digest(index uint64) *format.Digest {
	if l.memory == nil || index+1 < l.firstIndex() || index > l.lastIndex() {
		return nil
	}
	return &l.digests[index+1-l.firstIndex()]
}

// position returns zero for an index that is not in memory.
func (l *raftLog) position(index uint64) format.Position {
	if digest := l.digest(index); digest != nil {
		return format.Position{Index: index, Digest: *digest}
	}
	return format.Position{}
}

// append replaces all entries from the first one's index on.
func (l *raftLog) append(entries []*pb.Entry) {
	must(l.memory.Append(entries))
	l.digests = l.digests[:l.lastIndex()+2-l.firstIndex()-uint64(len(entries))]
	for _, e := range entries {
		l.digests = append(l.digests, format.Digest{Log: format.NextLog(l.digests[len(l.digests)-1].Log, e)})
	}
}

// compact drops the entries up to an index.
func (l *raftLog) compact(index uint64) {
	l.digests = slices.Clone(l.digests[index+1-l.firstIndex():])
	must(l.memory.Compact(index))
}

// entryBytes is about the memory that an entry takes.
func entryBytes(e *pb.Entry) int64 { return int64(len(e.GetData())) + 160 }

// resetLog makes the log begin after a snapshot.
func (c *Core) resetLog(s format.Snapshot) {
	if c.log.memory == nil {
		c.log.memory = raft.NewMemoryStorage()
	}
	must(c.log.memory.ApplySnapshot(raftSnapshot(s)))
	c.log.handed, c.log.handedTerm, c.log.digests = s.Index, s.Term, []format.Digest{s.Digest}
	c.head.Snapshot, c.log.checkpoints = s, s.Checkpoints
	c.snapshots.grown = 0
	c.keepSnapshot(s.File)
	c.setRoster(s.Roster)
}

// storeHead has the next write replace the log, with the present head.
func (c *Core) storeHead() { c.log.next.needed, c.log.next.newHead = true, true }

func (c *Core) queueWrite(m *pb.Message) {
	l := &c.log
	if m.GetSnapshot() != nil {
		c.install(m.GetSnapshot())
	}
	if m.Term != nil {
		state := format.HardState{Term: m.GetTerm(), Vote: m.GetVote(), Commit: m.GetCommit()}
		if state.Term != l.state.Term || state.Vote != l.state.Vote {
			l.next.needed = true
			c.resetElectionTimer()
		}
		l.state = state
	}
	if entries := m.GetEntries(); len(entries) > 0 {
		l.append(entries)
		if first := entries[0].GetIndex(); l.next.from == 0 || first < l.next.from {
			l.next.needed, l.next.from = true, first
		}
	}
	l.next.responses = append(l.next.responses, m.GetResponses()...)
}

// startWrite begins the next write, unless one is under way. It reports whether it has
// passed on responses that needed none.
func (c *Core) startWrite() bool {
	l := &c.log
	if l.current != nil || !l.next.needed && len(l.next.responses) == 0 {
		return false
	}
	w := l.next
	l.next = write{}
	if !w.needed {
		c.deliver(w.responses)
		return true
	}
	w.head, w.commit = c.head, l.state.Commit
	u := &format.Update{State: l.state}
	if w.newHead {
		u.Head, w.from = new(c.head), c.head.Snapshot.Index+1
	}
	if c.raft != nil && w.from != 0 {
		u.Entries = l.entries(w.from, l.lastIndex())
	}
	l.current, c.out.Update = &w, u
	return false
}

// Written tells that the last Update is durable.
func (c *Core) Written() {
	w := c.log.current
	c.log.current, c.log.storedCommit, c.stored = nil, w.commit, w.head
	switch {
	case c.stored.Refused:
		c.End(c.refusal)
	case c.raft == nil:
		c.genesisStored()
	default:
		c.deliver(w.responses)
	}
}

// handOn takes committed entries. Changes of the roster take effect at once, and
// commands wait their turn, so that a slow Machine does not hold up Raft.
func (c *Core) handOn(entries []*pb.Entry) {
	last := entries[len(entries)-1]
	c.log.handed, c.log.handedTerm = last.GetIndex(), last.GetTerm()
	task := &apply.Task{Index: last.GetIndex(), Batches: make([][]byte, len(entries))}
	for i, e := range entries {
		task.Bytes += entryBytes(e)
		switch {
		case e.GetType() == pb.EntryConfChangeV2:
			c.applyChange(e)
		case len(e.GetData()) > 0:
			task.Batches[i] = e.GetData()
			c.log.noteCheckpoint(e)
			c.batchCommitted(e.GetData())
		}
	}
	c.log.backlog += task.Bytes
	c.snapshots.grown += task.Bytes
	c.out.Tasks = append(c.out.Tasks, task)
}

func (c *Core) backlogged() bool { return c.log.backlog > c.cfg.Limits.Backlog }

// Applied tells that a task has been run. If it has an Image, the caller writes that
// to its snapshot's file, and then calls Saved.
func (c *Core) Applied(t *apply.Task) {
	c.log.applied = t.Index
	c.log.backlog -= t.Bytes
	if t.Restore != nil {
		c.snapshots.restoring = c.snapshots.restoring[1:]
	}
	for i, checksum := range t.Checksums {
		index := t.Index - uint64(len(t.Checksums)-1-i)
		// There are none if a snapshot has replaced the log meanwhile.
		if before, digest := c.log.digest(index-1), c.log.digest(index); before != nil && digest.Log != 0 {
			digest.Results = format.NextResults(before.Results, checksum)
		}
	}
	c.stats.Commands += uint64(t.Commands)
	c.compareAll()
	c.answer(t.Answers)
}

// LastUpdate returns what is to be written after the end, or nil. It stores the commit index.
func (c *Core) LastUpdate() *format.Update {
	if l := &c.log; c.raft != nil && errors.Is(c.err, ipc.ErrClosed) && l.current == nil && !l.next.needed && l.storedCommit < l.state.Commit {
		return &format.Update{State: l.state}
	}
	return nil
}

// checkFiles runs once a second.
func (c *Core) checkFiles() {
	c.out.Check = true
	// A replica that knows what is committed can tell a leader with another history from its own.
	if c.log.current == nil && c.log.storedCommit < c.log.state.Commit && c.raft != nil {
		c.log.next.needed = true
	}
	if s := c.head.Snapshot; s.File != 0 {
		c.out.Ops = append(c.out.Ops, &store.Op{Action: store.Read, Chunk: format.Chunk{File: s.File, Offset: s.Size - 1, Size: 1}})
	}
}
