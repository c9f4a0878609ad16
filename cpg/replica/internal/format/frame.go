package format

import (
	"bytes"
	"fmt"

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
	return AppendUints(h.From.Append(AppendUints(append(b, frameMagic...), Version, h.Cluster)), h.Number)
}

// Header reads what [Header.Append] wrote.
func (d *Decoder) Header() Header {
	var isFrame bool
	if d.Rest, isFrame = bytes.CutPrefix(d.Rest, []byte(frameMagic)); !isFrame {
		d.fail()
	}
	if version := d.Uint(); d.Err == nil && version != Version {
		d.Rest, d.Err = nil, fmt.Errorf("a frame has format %d: %w", version, ErrVersion)
		return Header{}
	}
	return Header{d.Uint(), d.Session(), d.Uint()}
}

// A Kind tells what a record's body is. A receiver skips kinds that it does not know.
type Kind uint32

// The kinds of records.
const (
	KindHello   Kind = iota + 1 // a Hello
	KindRaft                    // a Raft message, without its receiver
	KindPull                    // a Chunk without data, which asks for it
	KindChunk                   // a Chunk
	KindDamaged                 // a Chunk without data: its file did not match its checksum
	KindRetired                 // the id that has the vote of the receiver's node, or 0: the receiver is no member any more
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
	return AppendBytes(AppendList(AppendUints(b, uint64(r.Kind)), r.To, appendUint), r.Body)
}

// Record reads what [Record.Append] wrote.
func (d *Decoder) Record() Record {
	return Record{Kind(d.uint32()), List(d, (*Decoder).Uint), d.Bytes()}
}

// A Hello is what a replica says about itself at every tick.
type Hello struct {
	Genesis Genesis
	Active  bool
	// Voters are the nodes that the sender would begin with, until it is active.
	Voters []ipc.NodeID

	Leading               bool
	Term, Commit, Applied uint64
	// Fetching is the snapshot file that the sender is pulling, or zero.
	Fetching uint64
	// Add and Remove are the changes of voters that the sender's callers wait for.
	Add, Remove []ipc.NodeID
}

// Append appends the hello's bytes.
func (h Hello) Append(b []byte) []byte {
	b = AppendList(AppendUints(appendGenesis(b, h.Genesis), bit(h.Active)), h.Voters, appendUint)
	b = AppendUints(b, bit(h.Leading), h.Term, h.Commit, h.Applied, h.Fetching)
	return AppendList(AppendList(b, h.Add, appendUint), h.Remove, appendUint)
}

// Hello reads what [Hello.Append] wrote.
func (d *Decoder) Hello() Hello {
	nodes := func() []ipc.NodeID { return List(d, (*Decoder).node) }
	h := Hello{d.genesis(), d.bool(), nodes(), d.bool(), d.Uint(), d.Uint(), d.Uint(), d.Uint(), nodes(), nodes()}
	// A blank replica stores the genesis, and could never be opened with a bad one.
	if g := h.Genesis; (h.Active || len(g.Members) > 0) && (g.Cluster == 0 || !g.Snapshot().Roster.Valid()) {
		d.fail()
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
	return AppendBytes(AppendUints(b, c.File, uint64(c.Offset), uint64(c.Size), uint64(Checksum(0, c.Data))), c.Data)
}

// Chunk reads what [Chunk.Append] wrote, and checks it.
func (d *Decoder) Chunk() Chunk {
	c := Chunk{File: d.Uint(), Offset: d.int64(), Size: d.int64()}
	sum := d.uint32()
	if c.Data = d.Bytes(); sum != Checksum(0, c.Data) {
		d.fail()
	}
	return c
}
