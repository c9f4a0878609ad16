package core

import (
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/go-corosync/corosync/cpg/replica/internal/apply"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/cpg/replica/internal/store"
	"github.com/go-corosync/corosync/internal/varint"
)

type snapshots struct {
	// grown is the bytes that were handed on since the last snapshot began.
	grown int64
	// saving is true from the request for an image until Saved.
	saving bool
	// wanted asks for a snapshot although the log is short.
	wanted bool
	// damaged is a file that must not be offered again.
	damaged uint64

	// files are all finished or incoming snapshot files, restoring those that the Applier
	// has yet to read, and pinned those that backups are reading.
	files, restoring, pinned []uint64

	offers []*offer
	fetch  *fetch
}

func (c *Core) keepSnapshot(file uint64) {
	if file != 0 && !slices.Contains(c.snapshots.files, file) {
		c.snapshots.files = append(c.snapshots.files, file)
	}
}

func (c *Core) removeUnusedSnapshots() {
	s := &c.snapshots
	s.files = slices.DeleteFunc(s.files, func(file uint64) bool {
		used := file == c.head.Snapshot.File || file == c.stored.Snapshot.File ||
			c.log.current != nil && file == c.log.current.head.Snapshot.File ||
			s.fetch != nil && file == s.fetch.file || slices.Contains(s.restoring, file) || slices.Contains(s.pinned, file) || c.offerOf(file) != nil
		if !used {
			c.out.Ops = append(c.out.Ops, &store.Op{Action: store.Remove, Chunk: format.Chunk{File: file}})
		}
		return !used
	})
}

// startSnapshot asks the Applier for an image if one is due, and reports whether it has.
func (c *Core) startSnapshot() bool {
	s := &c.snapshots
	if s.saving || !s.wanted && s.grown < max(c.head.Snapshot.Size, c.cfg.Limits.MinLog) || c.dispute() != nil {
		return false
	}
	s.saving, s.grown = true, 0
	save := &format.Snapshot{Index: c.log.handed, Term: c.log.handedTerm, Roster: c.roster, File: c.newID(), Checkpoints: c.log.checkpoints}
	c.out.Tasks = append(c.out.Tasks, &apply.Task{Index: save.Index, Save: save})
	return true
}

// Saved tells that a snapshot's file is durable.
func (c *Core) Saved(s format.Snapshot) {
	c.snapshots.saving, c.snapshots.wanted = false, false
	c.stats.Snapshots, c.stats.SnapshotBytes = c.stats.Snapshots+1, c.stats.SnapshotBytes+uint64(s.Size)
	c.keepSnapshot(s.File)
	if s.Index < c.head.Snapshot.Index { // A later one has been fetched meanwhile.
		return
	}
	s.Digest = *c.log.digest(s.Index)
	c.head.Snapshot = s
	c.storeHead()
	c.compact()
}

// Pin returns the snapshot and the committed entries after it, which are a backup's content.
// The snapshot's file stays until Unpin.
func (c *Core) Pin() format.Update {
	c.snapshots.pinned = append(c.snapshots.pinned, c.head.Snapshot.File)
	return format.Update{Head: new(c.head), Entries: c.log.entries(c.head.Snapshot.Index+1, c.log.handed)}
}

// Unpin tells that a backup is over, and whether it has found its snapshot damaged.
func (c *Core) Unpin(file uint64, damaged bool) {
	i := slices.Index(c.snapshots.pinned, file)
	if c.snapshots.pinned = slices.Delete(c.snapshots.pinned, i, i+1); damaged {
		c.replaceDamaged(file)
	}
}

// compact frees the memory of entries before the snapshot. It keeps some for a replica
// that is just restarting, and more for one that is catching up.
func (c *Core) compact() {
	first, needed := c.log.firstIndex(), c.head.Snapshot.Index
	need := func(index uint64) {
		if index+1 >= first {
			needed = min(needed, index)
		}
	}
	for _, m := range c.roster.Members {
		if p := c.peer(m.ID); p != nil {
			need(p.hello.Commit)
		}
	}
	for _, o := range c.snapshots.offers {
		need(o.snapshot.Index)
	}
	var kept int64
	for _, e := range slices.Backward(c.log.entries(first, c.head.Snapshot.Index)) {
		if kept += entryBytes(e); kept > max(c.cfg.Limits.Retained, c.head.Snapshot.Size) || kept > c.cfg.Limits.MinLog/2 && e.GetIndex() <= needed {
			c.log.compact(e.GetIndex())
			return
		}
	}
}

// offerSnapshot gives Raft the description of the last snapshot. A replica refuses one
// that does not have it as a member, so that can need a new one first.
func (c *Core) offerSnapshot() (*pb.Snapshot, error) {
	s := c.head.Snapshot
	if c.inDoubt(s.Index) {
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	if s.File == 0 || s.File == c.snapshots.damaged || slices.ContainsFunc(c.roster.Members, func(m format.Member) bool {
		return s.Roster.Member(m.ID).Roles == 0
	}) {
		c.snapshots.wanted = true
		return nil, raft.ErrSnapshotTemporarilyUnavailable
	}
	return raftSnapshot(s), nil
}

func raftSnapshot(s format.Snapshot) *pb.Snapshot {
	return &pb.Snapshot{Data: s.Append(nil), Metadata: &pb.SnapshotMetadata{Index: &s.Index, Term: &s.Term, ConfState: s.Roster.ConfState()}}
}

func parseDescription(snapshot *pb.Snapshot) (format.Snapshot, error) {
	d := &varint.Decoder{Rest: snapshot.GetData()}
	s := format.ReadSnapshot(d)
	return s, d.Err
}

// install replaces the log and the state with a snapshot that has been fetched, and
// that Raft has accepted.
func (c *Core) install(snapshot *pb.Snapshot) {
	s, err := parseDescription(snapshot)
	must(err)
	c.resetLog(s)
	c.storeHead()
	c.snapshots.restoring = append(c.snapshots.restoring, s.File)
	c.out.Tasks = append(c.out.Tasks, &apply.Task{Index: s.Index, Restore: &s})
}
