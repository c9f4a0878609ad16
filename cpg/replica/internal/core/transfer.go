package core

import (
	"bytes"
	"log/slog"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/cpg/replica/internal/store"
)

const (
	// chunksInFlight is small, since chunks share corosync's queue with all other messages.
	chunksInFlight = 4
	// pullAgainTicks is how long a receiver waits for a chunk.
	pullAgainTicks = 3
)

// An offer is a snapshot that the leader keeps for a follower to pull.
type offer struct {
	to        uint64
	snapshot  format.Snapshot
	idleTicks int
}

// A fetch is a snapshot on its way here. Raft gets the leader's message only at the end.
type fetch struct {
	message *pb.Message
	source  format.Snapshot
	// file is the id of the copy.
	file uint64

	requested, received, written int64
	checksum                     uint32
	idleTicks                    int
}

func (c *Core) offered(to uint64, snapshot *pb.Snapshot) {
	s, err := parseDescription(snapshot)
	must(err)
	c.snapshots.offers = slices.DeleteFunc(c.snapshots.offers, func(o *offer) bool { return o.to == to })
	c.snapshots.offers = append(c.snapshots.offers, &offer{to: to, snapshot: s})
}

func (c *Core) offerOf(file uint64) *offer {
	for _, o := range c.snapshots.offers {
		if o.snapshot.File == file {
			return o
		}
	}
	return nil
}

func (c *Core) tickTransfers() {
	c.snapshots.offers = slices.DeleteFunc(c.snapshots.offers, c.offerEnded)
	f := c.snapshots.fetch
	if f == nil {
		return
	}
	switch f.idleTicks++; {
	case c.log.state.Term > f.message.GetTerm(), c.log.state.Commit >= f.source.Index, f.idleTicks > 3*ElectionTicks && f.written == f.received:
		c.snapshots.fetch = nil
	case f.idleTicks%pullAgainTicks == 0:
		f.requested = f.received
		c.pull()
	}
}

// offerEnded ages an offer. Raft sends a follower nothing until it knows how that has ended.
func (c *Core) offerEnded(o *offer) bool {
	awaited := false
	c.raft.WithProgress(func(id uint64, _ raft.ProgressType, pr tracker.Progress) {
		awaited = awaited || id == o.to && pr.State == tracker.StateSnapshot
	})
	if !awaited {
		return true
	}
	o.idleTicks++
	if p := c.peer(o.to); p != nil && p.hello.Fetching == o.snapshot.File {
		o.idleTicks = 0
	}
	if o.idleTicks <= ElectionTicks && o.snapshot.File != c.snapshots.damaged {
		return false
	}
	c.raft.ReportSnapshot(o.to, raft.SnapshotFailure)
	return true
}

// startFetch takes the offer of a snapshot. It returns false if Raft has no use for the content.
func (c *Core) startFetch(m *pb.Message) bool {
	if m.GetTerm() < c.log.state.Term || m.GetSnapshot().GetMetadata().GetIndex() <= c.log.state.Commit {
		return false
	}
	// A Machine that does not keep up would have snapshot after snapshot wait for it on disk.
	if c.backlogged() || len(c.snapshots.restoring) > 0 {
		return true
	}
	source, err := parseDescription(m.GetSnapshot())
	must(err)
	if f := c.snapshots.fetch; f != nil && f.source.File == source.File && f.message.GetTerm() == m.GetTerm() {
		return true
	}
	c.snapshots.fetch = &fetch{message: m, source: source, file: c.newID()}
	c.keepSnapshot(c.snapshots.fetch.file)
	c.stats.Fetches++
	c.logf(slog.LevelInfo, "fetching a snapshot of %d bytes", source.Size)
	c.pull()
	return true
}

func (c *Core) pull() {
	f, size := c.snapshots.fetch, c.cfg.Limits.Chunk
	for f.requested < f.source.Size && f.requested-f.written < chunksInFlight*size {
		chunk := format.Chunk{File: f.source.File, Offset: f.requested, Size: min(size, f.source.Size-f.requested)}
		c.send(format.KindPull, f.message.GetFrom(), chunk.Append(nil))
		f.requested += chunk.Size
	}
}

func (c *Core) receiveChunk(from uint64, kind format.Kind, chunk format.Chunk) {
	o, f := c.offerOf(chunk.File), c.snapshots.fetch
	switch {
	case kind == format.KindPull && o != nil:
		if chunk.Size <= frameBytes && chunk.Offset <= o.snapshot.Size-chunk.Size {
			c.out.Ops = append(c.out.Ops, &store.Op{Action: store.Read, Chunk: chunk, For: from})
		}
	case kind == format.KindDamaged && o != nil:
		c.replaceDamaged(chunk.File)
	case kind == format.KindChunk && f != nil && chunk.File == f.source.File && chunk.Offset == f.received && len(chunk.Data) > 0:
		c.takeChunk(f, chunk.Data)
	}
}

// replaceDamaged replaces a damaged snapshot with a new one from the Machine.
func (c *Core) replaceDamaged(file uint64) {
	if c.snapshots.damaged != file {
		c.logf(slog.LevelError, "snapshot file %016x is missing or damaged, and a new one is taken; check the disk", file)
		c.snapshots.damaged, c.snapshots.wanted = file, true
	}
}

func (c *Core) takeChunk(f *fetch, data []byte) {
	op := &store.Op{Action: store.Write, Chunk: format.Chunk{File: f.file, Offset: f.received, Data: bytes.Clone(data)}}
	f.received, f.checksum, f.idleTicks = f.received+int64(len(data)), format.Checksum(f.checksum, data), 0
	f.requested = max(f.requested, f.received)
	c.stats.FetchedBytes += uint64(len(data))
	if f.received >= f.source.Size {
		if f.received != f.source.Size || f.checksum != f.source.Checksum {
			c.send(format.KindDamaged, f.message.GetFrom(), format.Chunk{File: f.source.File}.Append(nil))
			c.snapshots.fetch = nil
			return
		}
		op.Action = store.Finish
	}
	c.out.Ops = append(c.out.Ops, op)
}

// OpDone tells that an operation has been carried out.
func (c *Core) OpDone(op *store.Op) {
	f := c.snapshots.fetch
	switch {
	case op.Action == store.Read && op.Chunk.Data == nil:
		c.replaceDamaged(op.Chunk.File)
	case op.Action == store.Read && op.For == raft.None: // It was a check of the file.
	case op.Action == store.Read:
		c.send(format.KindChunk, op.For, op.Chunk.Append(nil))
	case f == nil || f.file != op.Chunk.File:
	case op.Action == store.Write:
		f.written += int64(len(op.Chunk.Data))
		c.pull()
	case op.Action == store.Finish:
		local := f.source
		local.File = f.file
		f.message.Snapshot.Data = local.Append(nil)
		c.snapshots.fetch = nil
		if c.drainRaft(); c.consistent(f.message, format.Position{}) {
			_ = c.raft.Step(f.message) // Raft never refuses this kind with an error.
		}
	}
}
