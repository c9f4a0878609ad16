package core

import (
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/internal/varint"
)

// wellFormed reports whether a replica could have sent a message. Raft trusts its peers:
// it panics at some other messages, and commits whatever is proposed.
func (c *Core) wellFormed(m *pb.Message, p format.Position) bool {
	// A follower passes these two on to the leader, so they belong to no term.
	request := m.GetType() == pb.MsgProp || m.GetType() == pb.MsgReadIndex
	if !format.IsID(m.GetFrom()) || request != (m.GetTerm() == 0) || !request && m.GetFrom() == c.head.ID {
		return false
	}
	entries := m.GetEntries()
	switch m.GetType() {
	case pb.MsgProp:
		return len(entries) == 1 && entries[0].GetType() == pb.EntryNormal && isBatch(entries[0].GetData())
	case pb.MsgReadIndex, pb.MsgReadIndexResp:
		return len(entries) == 1
	case pb.MsgApp:
		return consecutive(m) && p.Index == m.GetIndex()
	case pb.MsgAppResp:
		return m.GetIndex() <= c.log.lastIndex() || !m.GetReject() && p.Index == m.GetIndex() && c.leading()
	case pb.MsgHeartbeat, pb.MsgHeartbeatResp:
		return slices.Contains([]int{0, 8}, len(m.GetContext()))
	case pb.MsgSnap:
		s, err := parseDescription(m.GetSnapshot())
		return err == nil && s.Roster.Valid() && s.Term <= m.GetTerm() && proto.Equal(m.GetSnapshot().GetMetadata(), raftSnapshot(s).GetMetadata())
	case pb.MsgPreVote, pb.MsgPreVoteResp, pb.MsgVote, pb.MsgVoteResp, pb.MsgTimeoutNow:
		return true
	default:
		return false
	}
}

func isBatch(data []byte) bool {
	d := &varint.Decoder{Rest: data}
	format.ReadBatch(d)
	return d.Err == nil
}

// consecutive reports whether an append's entries follow each other, in terms that never go back.
func consecutive(m *pb.Message) bool {
	index, term := m.GetIndex(), m.GetLogTerm()
	for _, e := range m.GetEntries() {
		if e.GetIndex() != index+1 || e.GetTerm() < term {
			return false
		}
		index, term = e.GetIndex(), e.GetTerm()
	}
	return m.GetLogTerm() > 0 && term <= m.GetTerm()
}
