package schedules

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/cpg/replica/internal/store"
)

// Any program can send to the group. What is not from the cluster must do it no harm.
func FuzzAStrangersMessage(f *testing.F) {
	stranger := format.Header{Cluster: 5, From: format.Session{Replica: 9}}.Append(nil)
	hello := format.Hello{Flags: format.Active | format.Leading, Genesis: format.Genesis{Cluster: 5, Members: []format.Member{{Node: 1, ID: 9, Roles: format.Voter}}}}
	f.Add([]byte("some text"))
	f.Add([]byte("RPL\x03 a later format"))
	f.Add(format.Record{Kind: format.KindHello, Body: hello.Append(nil)}.Append(stranger))
	f.Add(append(stranger, 1, 0xff, 0xff, 0xff, 0xff, 0x0f))
	f.Fuzz(func(t *testing.T, message []byte) {
		w := newWorld(0, 3)
		require.NoError(t, attempt(func() {
			for _, n := range w.begin() {
				n.input(func() { n.core.Receive(cpg.Member{Node: 1, PID: 999}, message) })
			}
			w.converge()
		}))
	})
}

func (n *node) stored() format.Update {
	content, err := store.New(n.disk).Load()
	n.w.must(err)
	return content
}

func (n *node) receive(h format.Header, r format.Record) {
	n.input(func() { n.core.Receive(cpg.Member{Node: 1, PID: 999}, r.Append(h.Append(nil))) })
}

// malformed returns messages that no replica sends, for a log in a term that ends at an index.
func malformed(term, last, receiver uint64) map[string]*pb.Message {
	snapshot := func(members ...format.Member) *pb.Snapshot {
		s := format.Snapshot{Index: last + 9, Term: term, Roster: format.Roster{Members: members}, File: 1, Size: 1}
		return &pb.Snapshot{Data: s.Append(nil), Metadata: &pb.SnapshotMetadata{Index: &s.Index, Term: &s.Term, ConfState: s.Roster.ConfState()}}
	}
	batch := []*pb.Entry{{Data: format.Batch{Session: format.Session{Replica: 9}}.Append(nil)}}
	return map[string]*pb.Message{
		"a proposal of nothing":     {Type: pb.MsgProp.Enum()},
		"a proposal of no batch":    {Type: pb.MsgProp.Enum(), Entries: []*pb.Entry{{Data: []byte("text")}}},
		"a proposal of a change":    {Type: pb.MsgProp.Enum(), Entries: []*pb.Entry{{Type: pb.EntryConfChangeV2.Enum(), Data: batch[0].GetData()}}},
		"a proposal with a term":    {Type: pb.MsgProp.Enum(), Term: &term, Entries: batch},
		"a read without a context":  {Type: pb.MsgReadIndex.Enum()},
		"a vote without a term":     {Type: pb.MsgVote.Enum()},
		"a heartbeat from itself":   {Type: pb.MsgHeartbeat.Enum(), Term: &term, From: &receiver},
		"a heartbeat from the disk": {Type: pb.MsgHeartbeat.Enum(), Term: &term, From: new(raft.LocalAppendThread), Commit: new(last + 9)},
		"a short context":           {Type: pb.MsgHeartbeatResp.Enum(), Term: &term, Context: []byte{1}},
		"an answer past the log":    {Type: pb.MsgAppResp.Enum(), Term: &term, Index: new(last + 9)},
		"an append with a gap":      {Type: pb.MsgApp.Enum(), Term: &term, Index: &last, LogTerm: &term, Entries: []*pb.Entry{{Index: new(last + 9), Term: &term}}},
		"an append after nothing":   {Type: pb.MsgApp.Enum(), Term: &term, Index: new(last + 9), Commit: new(last + 9)},
		"a snapshot without voters": {Type: pb.MsgSnap.Enum(), Term: &term, Snapshot: snapshot(format.Member{ID: receiver, Roles: format.Learner})},
		"a request for the lead":    {Type: pb.MsgTransferLeader.Enum(), Term: &term},
	}
}

func TestAMalformedMessageOfAMemberIsDropped(t *testing.T) {
	t.Parallel()
	for name := range malformed(0, 0, 0) {
		w := newWorld(0, 3)
		assert.NoError(t, attempt(func() {
			n := w.begin()
			for i, to := range n[:2] {
				content, from := to.stored(), n[1-i].core.Session()
				m := malformed(content.State.Term, content.Head.Snapshot.Index+uint64(len(content.Entries)), content.Head.ID)[name]
				m.From = cmp.Or(m.From, &from.Replica)
				position := format.Position{Index: m.GetIndex(), Digest: format.Digest{Log: logDigest(content, m.GetIndex())}}
				if m.GetType() == pb.MsgAppResp { // With a position, it is what a replica with another history sends.
					position = format.Position{}
				}
				body, err := proto.MarshalOptions{}.MarshalAppend(position.Append(nil), m)
				w.must(err)
				to.receive(format.Header{Cluster: content.Head.Genesis.Cluster, From: from}, format.Record{Kind: format.KindRaft, To: []uint64{content.Head.ID}, Body: body})
				w.check(to.core.Status().FetchTotalBytes == 0, "nothing is fetched")
			}
			w.converge()
			w.check(n[1].core.Status().Leader == n[0].id, "the leader stays")
		}), name)
	}
}

func TestAnEmptyReplicaStoresNoMalformedGenesis(t *testing.T) {
	t.Parallel()
	voter := format.Member{Node: 1, ID: 9, Roles: format.Voter}
	for _, g := range []format.Genesis{
		{Cluster: 5},
		{Members: []format.Member{voter}},
		{Cluster: 5, Members: []format.Member{voter, voter}},
		{Cluster: 5, Members: []format.Member{{Node: 1, Roles: format.Voter}}},
		{Cluster: 5, Members: []format.Member{{Node: 1, ID: 9, Roles: format.Voter | format.Learner}}},
	} {
		w := newWorld(0, 3)
		assert.NoError(t, attempt(func() {
			w.nodes[0].start()
			hello := format.Hello{Flags: format.Active | format.Leading, Genesis: g}
			w.nodes[0].receive(format.Header{Cluster: g.Cluster, From: format.Session{Replica: 9}}, format.Record{Kind: format.KindHello, Body: hello.Append(nil)})
			w.converge()
		}), "%+v", g)
	}
}
