package cpgwire

import "github.com/go-corosync/corosync/internal/wire"

// The ids of the events.
const (
	MembersEvent  = 4
	MessageEvent  = 5
	RingEvent     = 13
	FragmentEvent = 17
)

// An Address is a member in one of the daemon's lists.
type Address struct{ Node, PID, Reason uint32 }

const addressSize = 24

// Addresses reads n addresses at off.
func Addresses(r *wire.Reader, n uint32, off int) []Address {
	const nodeAt, pidAt, reasonAt = 0, 8, 16
	list := make([]Address, r.Count(uint64(n), off, addressSize))
	for i := range list {
		at := off + i*addressSize
		list[i] = Address{r.U32(at + nodeAt), r.U32(at + pidAt), r.U32(at + reasonAt)}
	}
	return list
}

// Members reads a MembersEvent.
func Members(r *wire.Reader) (members, joined, left []Address) {
	const membersAt, joinedAt, leftAt, listsAt = 160, 168, 176, 184
	members = Addresses(r, r.U32(membersAt), listsAt)
	left = Addresses(r, r.U32(leftAt), listsAt+len(members)*addressSize)
	joined = Addresses(r, r.U32(joinedAt), listsAt+(len(members)+len(left))*addressSize)
	return members, joined, left
}

// Message reads a MessageEvent. The data is not copied.
func Message(r *wire.Reader) (node, pid uint32, data []byte) {
	const lengthAt, nodeAt, pidAt, dataAt = 160, 168, 176, 184
	return r.U32(nodeAt), r.U32(pidAt), r.Bytes(dataAt, r.Count(uint64(r.U32(lengthAt)), dataAt, 1))
}

// A Piece is a fragment as it is delivered.
type Piece struct {
	Node, PID uint32
	Part      Part
	Total     uint32 // as the sender claims
	Data      []byte // not copied
}

// ReadPiece reads a FragmentEvent.
func ReadPiece(r *wire.Reader) Piece {
	const totalAt, lengthAt, nodeAt, pidAt, partAt, dataAt = 160, 168, 176, 184, 192, 200
	return Piece{
		Node:  r.U32(nodeAt),
		PID:   r.U32(pidAt),
		Part:  Part(r.U32(partAt)),
		Total: r.U32(totalAt),
		Data:  r.Bytes(dataAt, r.Count(uint64(r.U32(lengthAt)), dataAt, 1)),
	}
}

// Marker returns the number in a piece that is a marker.
func (p Piece) Marker() (uint64, bool) {
	if p.Part != First || p.Total != MarkerSize || len(p.Data) != MarkerSize {
		return 0, false
	}
	r := wire.NewReader(p.Data)
	return r.U64(0), true
}

// Ring reads a RingEvent.
func Ring[N ~uint32](r *wire.Reader) (node N, seq uint64, nodes []N) {
	const nodeAt, seqAt, countAt, nodesAt = 24, 32, 40, 44
	return N(r.U32(nodeAt)), r.U64(seqAt), wire.U32s[N](r, r.U32(countAt), nodesAt)
}
