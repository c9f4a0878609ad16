package core

import (
	"bytes"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/internal/varint"
)

// The group delivers a follower's proposal to all replicas. They keep a long one, so that the
// leader's first append of it needs only the batch's header. A follower that has missed the
// proposal drops that append, and Raft then sends the entry again, whole.

// maxOverheard bounds the proposals that are kept. Each replica has two on their way at most.
const maxOverheard = 16

func (c *Core) isLong(data []byte) bool { return int64(len(data)) >= c.cfg.Limits.Batch/4 }

// overhear takes a Raft record that is for another replica.
func (c *Core) overhear(body []byte) {
	m, d := new(pb.Message), &varint.Decoder{Rest: body}
	if p := format.ReadPosition(d); p.Index == 0 && c.isLong(body) && proto.Unmarshal(d.Rest, m) == nil && c.wellFormed(m, p) {
		c.keepProposal(m)
	}
}

func (c *Core) keepProposal(m *pb.Message) {
	if m.GetType() == pb.MsgProp && c.isLong(m.GetEntries()[0].GetData()) {
		n := &c.network
		n.overheard = append(slices.Delete(n.overheard, 0, max(0, len(n.overheard)+1-maxOverheard)), m.GetEntries()[0].GetData())
	}
}

// takeOverheard removes the proposal whose batch an entry begins as. It returns that, or nil, and the header.
func (c *Core) takeOverheard(e *pb.Entry) (proposal, header []byte) {
	d := &varint.Decoder{Rest: e.GetData()}
	if format.ReadBatchHeader(d); d.Err != nil || e.GetType() != pb.EntryNormal {
		return nil, nil
	}
	header = e.GetData()[:len(e.GetData())-len(d.Rest)]
	c.network.overheard = slices.DeleteFunc(c.network.overheard, func(kept []byte) bool {
		if !bytes.HasPrefix(kept, header) {
			return false
		}
		proposal = kept
		return true
	})
	return proposal, header
}

// abridged returns an append with only the headers of the batches that all have heard.
func (c *Core) abridged(m *pb.Message) *pb.Message {
	if len(c.network.overheard) == 0 {
		return m
	}
	entries := slices.Clone(m.GetEntries())
	for i, e := range entries {
		if proposal, header := c.takeOverheard(e); proposal != nil {
			entries[i] = &pb.Entry{Index: e.Index, Term: e.Term, Data: header}
		}
	}
	return &pb.Message{Type: m.Type, From: m.From, Term: m.Term, Index: m.Index, LogTerm: m.LogTerm, Commit: m.Commit, Entries: entries}
}

// complete undoes abridged, and reports whether it could.
func (c *Core) complete(m *pb.Message) bool {
	for _, e := range m.GetEntries() {
		if proposal, header := c.takeOverheard(e); header != nil && len(header) == len(e.GetData()) {
			if e.Data = proposal; proposal == nil {
				return false
			}
		}
	}
	return true
}
