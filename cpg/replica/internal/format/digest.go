package format

import (
	"encoding/binary"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/go-corosync/corosync/internal/varint"
)

// A Digest sums up a history as far as one entry. Raft takes two logs for the same if
// their indexes and terms are, which is wrong once a directory was rolled back.
//
// Both sums are zero until the first batch of version 2. So they are right for a snapshot
// from before there were digests, wherever in the log that was taken.
type Digest struct {
	// Log covers the entries, and Results what the Machine has answered to them.
	Log, Results uint32
}

// NextLog returns the digest of a log after one more entry.
func NextLog(digest uint32, e *pb.Entry) uint32 {
	if data := e.GetData(); digest == 0 && (e.GetType() != pb.EntryNormal || len(data) == 0 || data[0] == 1) {
		return 0
	}
	return Checksum(Checksum(digest, binary.LittleEndian.AppendUint64(nil, e.GetTerm())), e.GetData())
}

// NextResults returns the digest of results after one more entry, whose own have a checksum.
func NextResults(digest, checksum uint32) uint32 {
	return Checksum(digest, binary.LittleEndian.AppendUint32(nil, checksum))
}

func (g Digest) append(b []byte) []byte {
	return varint.AppendUints(b, uint64(g.Log), uint64(g.Results))
}

func readDigest(d *varint.Decoder) Digest { return Digest{d.Uint32(), d.Uint32()} }

// A Position is a log's index with the digest there. The zero value says nothing.
type Position struct {
	Index uint64
	Digest
}

// Append appends the position's bytes.
func (p Position) Append(b []byte) []byte { return p.append(varint.AppendUints(b, p.Index)) }

// ReadPosition reads what [Position.Append] wrote.
func ReadPosition(d *varint.Decoder) Position { return Position{d.Uint(), readDigest(d)} }

// MaxCheckpoints is how many of the latest terms have a checkpoint.
const MaxCheckpoints = 256

// A Checkpoint is the first batch of a term. A rollback is followed by a new term, so
// checkpoints tell two histories apart even where their entries are in snapshots.
type Checkpoint struct {
	Index, Term uint64
	Log         uint32
}

func appendCheckpoint(b []byte, c Checkpoint) []byte {
	return varint.AppendUints(b, c.Index, c.Term, uint64(c.Log))
}

func readCheckpoint(d *varint.Decoder) Checkpoint { return Checkpoint{d.Uint(), d.Uint(), d.Uint32()} }
