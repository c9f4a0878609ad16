package format

import (
	"bytes"

	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

const frameMagic = "RPL"

// A Header begins a frame, which is one CPG message. Records follow it.
type Header struct {
	// Cluster is zero while the sender has no active genesis.
	Cluster uint64
	From    Session
	// Number counts the session's frames.
	Number uint64
}

// Append appends the header's bytes.
func (h Header) Append(b []byte) []byte {
	return varint.AppendUints(h.From.Append(varint.AppendUints(append(b, frameMagic...), FrameVersion, h.Cluster)), h.Number)
}

// ReadHeader reads what [Header.Append] wrote. The version is zero for a message that is
// no frame, and the rest of the frame is dropped unless it is FrameVersion.
func ReadHeader(d *varint.Decoder) (h Header, version uint64) {
	var isFrame bool
	if d.Rest, isFrame = bytes.CutPrefix(d.Rest, []byte(frameMagic)); isFrame {
		version = d.Uint()
	}
	if version != FrameVersion {
		d.Fail(varint.ErrMalformed)
	}
	return Header{d.Uint(), ReadSession(d), d.Uint()}, version
}

// A Kind tells what a record's body is. A receiver skips kinds that it does not know.
type Kind uint32

// The kinds of records.
const (
	KindHello   Kind = iota + 1 // a Hello
	KindRaft                    // a Position in the sender's log, and a Raft message without its receiver
	KindPull                    // a Chunk without data, which asks for it
	KindChunk                   // a Chunk
	KindDamaged                 // a Chunk without data: its file did not match its checksum
	KindRetired                 // the id that has the vote of the receiver's node, or 0: the receiver is no member any more
	KindForked                  // nothing: the receiver has acknowledged another log than the leader's
)

// A Record is one item in a frame.
type Record struct {
	Kind Kind
	// To has the ids of the receivers. It is empty for a hello, which is for all.
	To   []uint64
	Body []byte
}

// Append appends the record's bytes.
func (r Record) Append(b []byte) []byte {
	return varint.AppendBytes(appendUints(varint.AppendUint(b, r.Kind), r.To), r.Body)
}

// ReadRecord reads what [Record.Append] wrote.
func ReadRecord(d *varint.Decoder) Record { return Record{Kind(d.Uint32()), readUints(d), d.Bytes()} }

// Flags is a set of facts about the sender of a hello.
type Flags uint32

// The flags of a hello.
const (
	Active      Flags = 1 << iota // its genesis is stored and final
	Bootstrap                     // its program has called Bootstrap
	Voting                        // it has its node's vote
	Leading                       // it is the leader
	Established                   // it has known a leader lately
	Recovered                     // it has been recovered, and has not led since
	Backlogged                    // its Machine is so far behind that it takes no entries
)

// A Hello is what a replica says about itself, every second and whenever it has work.
type Hello struct {
	Flags   Flags
	Genesis Genesis
	// Voters are those that the sender knows, or would begin with.
	Voters []ipc.NodeID

	Term, Commit, Applied uint64
	// Checked is the position at Applied, unless a snapshot is about to replace that state.
	Checked Position
	// Fetching is the snapshot file that the sender is pulling, or zero.
	Fetching uint64
	// Add and Remove are the changes of voters that the sender's callers wait for.
	Add, Remove []ipc.NodeID
	// Overdue has the ids of the replicas that are asked to answer with a hello.
	Overdue []uint64
}

// Is reports whether the hello has a flag.
func (h Hello) Is(flag Flags) bool { return h.Flags&flag != 0 }

// Append appends the hello's bytes.
func (h Hello) Append(b []byte) []byte {
	b = appendUints(appendGenesis(varint.AppendUint(b, h.Flags), h.Genesis), h.Voters)
	b = varint.AppendUints(h.Checked.Append(varint.AppendUints(b, h.Term, h.Commit, h.Applied)), h.Fetching)
	return appendUints(appendUints(appendUints(b, h.Add), h.Remove), h.Overdue)
}

// ReadHello reads what [Hello.Append] wrote.
func ReadHello(d *varint.Decoder) Hello {
	nodes := func() []ipc.NodeID { return varint.List(d, readNode) }
	h := Hello{Flags(d.Uint32()), readGenesis(d), nodes(), d.Uint(), d.Uint(), d.Uint(), ReadPosition(d), d.Uint(), nodes(), nodes(), readUints(d)}
	// A blank replica stores the genesis, and could never be opened with a bad one.
	if g := h.Genesis; (h.Is(Active) || len(g.Members) > 0) && (g.Cluster == 0 || !g.Snapshot().Roster.Valid()) {
		d.Fail(varint.ErrMalformed)
	}
	return h
}

// A Chunk is a piece of a snapshot file.
type Chunk struct {
	File         uint64
	Offset, Size int64
	Data         []byte
}

// Append appends the chunk's bytes, with a checksum of its data.
func (c Chunk) Append(b []byte) []byte {
	return varint.AppendBytes(varint.AppendUints(b, c.File, uint64(c.Offset), uint64(c.Size), uint64(Checksum(0, c.Data))), c.Data)
}

// ReadChunk reads what [Chunk.Append] wrote, and checks it.
func ReadChunk(d *varint.Decoder) Chunk {
	c := Chunk{File: d.Uint(), Offset: d.Int64(), Size: d.Int64()}
	sum := d.Uint32()
	if c.Data = d.Bytes(); sum != Checksum(0, c.Data) {
		d.Fail(varint.ErrMalformed)
	}
	return c
}
