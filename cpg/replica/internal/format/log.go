package format

import (
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

// A Genesis is the beginning of one history.
type Genesis struct {
	// Cluster is the history's random id. It is zero if there is no genesis yet.
	Cluster uint64
	// Replaces has the clusters that this one was recovered from, oldest first.
	Replaces []uint64
	Members  []Member
}

// Has reports whether a replica is one of the first voters.
func (g Genesis) Has(id uint64) bool {
	return slices.ContainsFunc(g.Members, func(m Member) bool { return m.ID == id })
}

// Snapshot returns the state before the first command, which needs no file.
func (g Genesis) Snapshot() Snapshot {
	return Snapshot{Index: 1, Term: 1, Roster: Roster{Index: 1, Members: g.Members}}
}

func appendGenesis(b []byte, g Genesis) []byte {
	return varint.AppendList(appendUints(varint.AppendUints(b, g.Cluster), g.Replaces), g.Members, appendMember)
}

func readGenesis(d *varint.Decoder) Genesis {
	return Genesis{d.Uint(), readUints(d), varint.List(d, readMember)}
}

// A Snapshot describes the state after the log entry at Index.
type Snapshot struct {
	Index, Term uint64
	Roster      Roster
	// File is the random id of the file with the sessions and the Machine's state.
	File     uint64
	Size     int64
	Checksum uint32
	// Digest is that at Index, and Checkpoints are those up to it, oldest first.
	Digest      Digest
	Checkpoints []Checkpoint
}

// Append appends the description's bytes.
func (s Snapshot) Append(b []byte) []byte {
	b = appendRoster(varint.AppendUints(b, s.Index, s.Term), s.Roster)
	b = s.Digest.append(varint.AppendUints(b, s.File, uint64(s.Size), uint64(s.Checksum)))
	return varint.AppendList(b, s.Checkpoints, appendCheckpoint)
}

// ReadSnapshot reads what [Snapshot.Append] wrote.
func ReadSnapshot(d *varint.Decoder) Snapshot {
	return Snapshot{d.Uint(), d.Uint(), readRoster(d), d.Uint(), d.Int64(), d.Uint32(), readDigest(d), varint.List(d, readCheckpoint)}
}

// A Head is the first record of a log: whose it is, and where it begins.
type Head struct {
	Name string
	// Node is zero from a Restore until the directory is first opened.
	Node ipc.NodeID
	// ID is the replica's Raft id, which is made with the directory.
	ID uint64
	// Incarnation counts how often the directory has been opened.
	Incarnation uint64
	Genesis     Genesis
	// Active is false while the genesis is only a proposal.
	Active   bool
	Snapshot Snapshot
	// Refused is true if it was recovered, and has then met a cluster that works.
	Refused bool
}

// Append appends the head's bytes.
func (h *Head) Append(b []byte) []byte {
	b = varint.AppendUints(varint.AppendBytes(b, []byte(h.Name)), uint64(h.Node), h.ID, h.Incarnation)
	b = h.Snapshot.Append(varint.AppendUints(appendGenesis(b, h.Genesis), varint.Bit(h.Active)))
	return varint.AppendUints(b, varint.Bit(h.Refused))
}

// ReadHead reads what [Head.Append] wrote.
func ReadHead(d *varint.Decoder) *Head {
	return &Head{string(d.Bytes()), readNode(d), d.Uint(), d.Uint(), readGenesis(d), d.Bool(), ReadSnapshot(d), d.Bool()}
}

// HardState is what Raft needs again after a restart, besides its entries.
type HardState struct{ Term, Vote, Commit uint64 }

// An Update is one atomic change of a log.
type Update struct {
	// Head, if not nil, makes the update the whole content of the log.
	Head  *Head
	State HardState
	// Entries are consecutive, and replace all from the first one's index on.
	Entries []*pb.Entry
}

// Last returns the index and the term at the end of a whole log.
func (u Update) Last() (index, term uint64) {
	if n := len(u.Entries); n > 0 {
		return u.Entries[n-1].GetIndex(), u.Entries[n-1].GetTerm()
	}
	return u.Head.Snapshot.Index, u.Head.Snapshot.Term
}

// Append appends the bytes of the state and the entries.
func (u Update) Append(b []byte) []byte {
	return varint.AppendList(varint.AppendUints(b, u.State.Term, u.State.Vote, u.State.Commit), u.Entries, func(b []byte, e *pb.Entry) []byte {
		return varint.AppendBytes(varint.AppendUints(b, e.GetIndex(), e.GetTerm(), uint64(e.GetType())), e.GetData())
	})
}

// ReadUpdate reads what [Update.Append] wrote.
func ReadUpdate(d *varint.Decoder) Update {
	return Update{State: HardState{d.Uint(), d.Uint(), d.Uint()}, Entries: varint.List(d, func(d *varint.Decoder) *pb.Entry {
		return &pb.Entry{Index: new(d.Uint()), Term: new(d.Uint()), Type: pb.EntryType(d.Uint32()).Enum(), Data: d.Bytes()}
	})}
}
