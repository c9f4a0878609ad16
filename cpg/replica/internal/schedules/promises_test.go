package schedules

import (
	"bytes"
	"fmt"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/go-corosync/corosync/cpg/replica/internal/core"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/cpg/replica/internal/store"
	"github.com/go-corosync/corosync/internal/varint"
)

// noteDurable reads the directory as a power cut would leave it.
func (n *node) noteDurable() { n.durable = n.checkOpens(n.disk.Synced()) }

func (n *node) checkOpens(disk store.FS) format.Update {
	if n.w.bug != "" { // A planted bug must show in the history too.
		return format.Update{}
	}
	content, err := store.New(disk).Load()
	n.w.check(content.Head != nil && err == nil || n.w.tampered, fmt.Sprint("a log that was written is whole on disk: ", err))
	return content
}

// carries reports whether a frame has a Raft message of a type.
func carries(frame []byte, kind pb.MessageType) bool {
	return slices.ContainsFunc(records(frame), func(r format.Record) bool {
		d, m := &varint.Decoder{Rest: r.Body}, new(pb.Message)
		format.ReadPosition(d)
		return r.Kind == format.KindRaft && proto.Unmarshal(d.Rest, m) == nil && m.GetType() == kind
	})
}

// logDigest returns that of a stored log at an index.
func logDigest(content format.Update, index uint64) uint32 {
	digest := content.Head.Snapshot.Digest.Log
	for _, e := range content.Entries {
		if e.GetIndex() <= index {
			digest = format.NextLog(digest, e)
		}
	}
	return digest
}

// checkPromises checks that all which the output promises is on disk.
func (n *node) checkPromises(out core.Output) {
	w, stored := n.w, n.durable
	if stored.Head == nil {
		return
	}
	for _, frame := range out.Frames {
		for _, r := range records(frame) {
			d := &varint.Decoder{Rest: r.Body}
			switch r.Kind {
			case format.KindHello:
				hello := format.ReadHello(d)
				w.check(hello.Genesis.Cluster == stored.Head.Genesis.Cluster && hello.Is(format.Active) == stored.Head.Active, "a hello's genesis is on disk")
			case format.KindRaft:
				position, m := format.ReadPosition(d), new(pb.Message)
				w.must(proto.Unmarshal(d.Rest, m))
				if !keeps(stored, m, r.To[0], position) {
					w.fail("node %d sends what is not on its disk, which has %+v: %v", n.id, stored.State, m)
				}
			}
		}
	}
	for _, t := range out.Tasks {
		for i, batch := range t.Batches {
			at := t.Index - uint64(len(t.Batches)-i) - stored.Head.Snapshot.Index
			if len(batch) > 0 && (at >= uint64(len(stored.Entries)) || !bytes.Equal(stored.Entries[at].GetData(), batch)) {
				w.fail("node %d applies an entry that is not on its disk", n.id)
			}
		}
	}
}

// keeps reports whether a stored log has all that a message promises.
func keeps(stored format.Update, m *pb.Message, to uint64, p format.Position) bool {
	state, self := stored.State, stored.Head.ID
	if m.GetReject() || state.Term > m.GetTerm() {
		return true
	}
	switch m.GetType() {
	case pb.MsgVote, pb.MsgApp, pb.MsgHeartbeat, pb.MsgSnap, pb.MsgReadIndexResp:
		return state.Term == m.GetTerm() && state.Vote == self
	case pb.MsgVoteResp:
		return state.Term == m.GetTerm() && state.Vote == to
	case pb.MsgAppResp:
		last, _ := stored.Last()
		compacted := p.Index == 0 || p.Index < stored.Head.Snapshot.Index
		return state.Term == m.GetTerm() && last >= m.GetIndex() && (compacted || logDigest(stored, p.Index) == p.Log)
	}
	return true
}
