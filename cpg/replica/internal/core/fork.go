package core

import (
	"fmt"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
)

// Raft relies on disks that never forget. When directories are rolled back, two logs can have
// different entries with one index and term. So each message that speaks of a place in the
// log has the sender's digest there, and nothing is agreed on unless the digests are equal.
// A vote has the voter's last checkpoint, and counts only for a candidate whose history
// has that too. The same goes for a snapshot and its receiver.

const rolledBack = "directories were put back from copies, or disks have ignored a sync"

var errForked = fmt.Errorf("%w: its log is not the beginning of the leader's, so %s; if the others have the history to keep, "+
	"move the directory away and open the replica again", format.ErrDiverged, rolledBack)

// positionOf returns the position that goes with a message of the present term.
func (c *Core) positionOf(m *pb.Message) format.Position {
	switch m.GetType() {
	case pb.MsgApp, pb.MsgAppResp, pb.MsgReadIndexResp:
		return c.log.position(m.GetIndex())
	case pb.MsgHeartbeat:
		return c.log.position(m.GetCommit())
	case pb.MsgPreVoteResp, pb.MsgVoteResp:
		return c.log.lastCheckpoint()
	default:
		return format.Position{}
	}
}

// consistent reports whether Raft may have a message that came with a position. A follower
// whose log has forked ends, since the leader's has all that a majority knew to be committed.
func (c *Core) consistent(m *pb.Message, p format.Position) bool {
	l := &c.log
	if m.GetTerm() < l.state.Term || m.GetReject() {
		return true // These change nothing in the log.
	}
	own := l.position(p.Index)
	differs := own.Index != 0 && own.Log != p.Log
	var forked bool
	switch m.GetType() {
	case pb.MsgPreVoteResp, pb.MsgVoteResp:
		return !differs && p.Index <= l.lastIndex() && (own.Index != 0 || descends(l.checkpoints, p))
	case pb.MsgAppResp:
		if m.GetTerm() > l.state.Term {
			return true // It only tells of the later term.
		}
		if c.leading() && (differs || p.Index > l.lastIndex()) {
			c.send(format.KindForked, m.GetFrom(), nil)
			c.noteOdd(c.roster.Member(m.GetFrom()).Node, rolledBack)
			return false
		}
		return p.Index == m.GetIndex()
	case pb.MsgReadIndexResp:
		if m.GetIndex() > l.state.Commit {
			return true // The appends on the way there are checked.
		} else if own.Index == 0 {
			return false // It is asked again.
		}
		forked = differs
	case pb.MsgHeartbeat:
		forked = differs
	case pb.MsgSnap:
		s, _ := parseDescription(m.GetSnapshot()) // It is well formed.
		forked = l.conflicts(s.Index, s.Term, s.Digest.Log) || s.Index > l.state.Commit && !descends(s.Checkpoints, l.lastCheckpoint())
	case pb.MsgApp:
		digest := p.Log
		forked = l.conflicts(m.GetIndex(), m.GetLogTerm(), digest)
		for _, e := range m.GetEntries() {
			if e.GetIndex() <= l.lastIndex() {
				digest = format.NextLog(digest, e)
				forked = forked || l.conflicts(e.GetIndex(), e.GetTerm(), digest)
			}
		}
	}
	if forked {
		c.End(errForked)
	}
	return !forked
}

// noteCheckpoint takes each batch that is committed.
func (l *raftLog) noteCheckpoint(e *pb.Entry) {
	n, digest := len(l.checkpoints), l.digest(e.GetIndex()).Log
	if digest != 0 && (n == 0 || l.checkpoints[n-1].Term != e.GetTerm()) {
		kept := l.checkpoints[max(0, n+1-format.MaxCheckpoints):]
		l.checkpoints = slices.Concat(kept, []format.Checkpoint{{Index: e.GetIndex(), Term: e.GetTerm(), Log: digest}})
	}
}

func (l *raftLog) lastCheckpoint() (p format.Position) {
	if n := len(l.checkpoints); n > 0 {
		p.Index, p.Log = l.checkpoints[n-1].Index, l.checkpoints[n-1].Log
	}
	return p
}

// descends reports whether a history can have come through a checkpoint of another.
func descends(history []format.Checkpoint, from format.Position) bool {
	return from.Index == 0 || len(history) == format.MaxCheckpoints && from.Index < history[0].Index ||
		slices.ContainsFunc(history, func(c format.Checkpoint) bool { return c.Index == from.Index && c.Log == from.Log })
}

// conflicts reports whether the leader has another entry than this log where Raft would
// neither notice that nor be allowed to replace it.
func (l *raftLog) conflicts(index, term uint64, digest uint32) bool {
	own := l.position(index)
	if own.Index == 0 || own.Log == digest {
		return false
	}
	ownTerm, err := l.memory.Term(index)
	must(err)
	return index <= l.state.Commit || ownTerm == term
}
