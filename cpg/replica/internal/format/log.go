package format

import (
	"hash/crc32"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/go-corosync/corosync/ipc"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum continues a CRC-32C, which begins at zero.
func Checksum(sum uint32, data []byte) uint32 { return crc32.Update(sum, castagnoli, data) }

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
	return AppendList(AppendList(AppendUints(b, g.Cluster), g.Replaces, appendUint), g.Members, appendMember)
}

func (d *Decoder) genesis() Genesis {
	return Genesis{d.Uint(), List(d, (*Decoder).Uint), List(d, (*Decoder).member)}
}

// A Snapshot describes the state after the log entry at Index.
type Snapshot struct {
	Index, Term uint64
	Roster      Roster
	// File is the random id of the file with the sessions and the Machine's state.
	File     uint64
	Size     int64
	Checksum uint32
}

// Append appends the description's bytes.
func (s Snapshot) Append(b []byte) []byte {
	return AppendUints(appendRoster(AppendUints(b, s.Index, s.Term), s.Roster), s.File, uint64(s.Size), uint64(s.Checksum))
}

// Snapshot reads what [Snapshot.Append] wrote.
func (d *Decoder) Snapshot() Snapshot {
	return Snapshot{d.Uint(), d.Uint(), d.roster(), d.Uint(), d.int64(), d.uint32()}
}

// A Head is the first record of a log: whose it is, and where it begins.
type Head struct {
	Name string
	Node ipc.NodeID
	// ID is the replica's Raft id, which is made with the directory.
	ID uint64
	// Incarnation counts how often the directory has been opened.
	Incarnation uint64
	Genesis     Genesis
	// Active is false while the genesis is only a proposal.
	Active   bool
	Snapshot Snapshot
}

// Append appends the head's bytes.
func (h *Head) Append(b []byte) []byte {
	b = AppendUints(AppendBytes(b, []byte(h.Name)), uint64(h.Node), h.ID, h.Incarnation)
	return h.Snapshot.Append(AppendUints(appendGenesis(b, h.Genesis), bit(h.Active)))
}

// Head reads what [Head.Append] wrote.
func (d *Decoder) Head() *Head {
	return &Head{string(d.Bytes()), d.node(), d.Uint(), d.Uint(), d.genesis(), d.bool(), d.Snapshot()}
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

// Append appends the bytes of the state and the entries.
func (u Update) Append(b []byte) []byte {
	return AppendList(AppendUints(b, u.State.Term, u.State.Vote, u.State.Commit), u.Entries, func(b []byte, e *pb.Entry) []byte {
		return AppendBytes(AppendUints(b, e.GetIndex(), e.GetTerm(), uint64(e.GetType())), e.GetData())
	})
}

// Update reads what [Update.Append] wrote.
func (d *Decoder) Update() Update {
	return Update{State: HardState{d.Uint(), d.Uint(), d.Uint()}, Entries: List(d, func(d *Decoder) *pb.Entry {
		return &pb.Entry{Index: new(d.Uint()), Term: new(d.Uint()), Type: pb.EntryType(d.uint32()).Enum(), Data: d.Bytes()}
	})}
}
