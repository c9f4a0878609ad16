package votequorum

import (
	"cmp"
	"runtime"
	"slices"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

//go:generate go run golang.org/x/tools/cmd/stringer@v0.44.0 -linecomment -type Kind

// A Kind says what an [Event] reports.
type Kind int

const (
	// Connected begins an epoch. The present state follows, as RingChanged and
	// QuorumChanged, also in the midst of a membership change.
	Connected Kind = iota + 1 // connected
	// Disconnected ends an epoch.
	Disconnected // disconnected
	// Stalled means that the daemon does not answer.
	Stalled // stalled
	// Resumed means that it answers again, and that its ring is current.
	Resumed // resumed
	// RingChanged announces a membership, whose QuorumChanged is yet to come.
	// A quorum device must now poll with the new ring id.
	RingChanged // ring
	// QuorumChanged ends each membership change, and comes when quorum is gained
	// or lost without one.
	QuorumChanged // quorum
	// ExpectedChanged gives the expected votes. It can repeat the same number.
	ExpectedChanged // expected
)

// A Node is a node that is or was a member.
type Node struct {
	ID    ipc.NodeID
	State NodeState
}

// An Event is one step of a [Watcher]'s stream. Which fields are set depends on
// its Kind. The lists are sorted by node id, and the caller owns them.
type Event struct {
	Kind  Kind
	Epoch ipc.Epoch

	Ring    ipc.RingID   // RingChanged
	Members []ipc.NodeID // RingChanged

	Quorate          bool   // QuorumChanged
	Nodes            []Node // QuorumChanged: all that were seen since the daemon started
	DeviceRegistered bool   // QuorumChanged: on this node

	ExpectedVotes uint32 // ExpectedChanged

	Err error // Disconnected, Stalled: why
}

// size is the memory that the event holds in a queue.
func (e Event) size() int {
	const fixed = 128
	return fixed + 4*len(e.Members) + 8*len(e.Nodes)
}

// deviceID stands for the quorum device where the daemon expects a node.
const deviceID = 0

// A ringLayout is the distance from a ring id's node to its sequence number.
// It is the one thing in the protocol that the daemon's architecture decides.
type ringLayout int

const (
	alignedRing ringLayout = 8
	i386Ring    ringLayout = 4
)

// layoutOf relies on the daemon running on this machine: its processor is of our
// family, though its word size need not be ours.
func layoutOf(d conn.Daemon) ringLayout {
	if d.Is32Bit && (runtime.GOARCH == "386" || runtime.GOARCH == "amd64") {
		return i386Ring
	}
	return alignedRing
}

const (
	quorumEvent    = 3
	quorumQuorate  = 24
	quorumCount    = 40
	quorumNodes    = 48
	quorumNodeSize = 8 // an id and a state

	expectedEvent = 4
	expectedVotes = 32

	ringEvent   = 5
	ringID      = 32
	ringCount   = 48
	ringMembers = 56
)

// decodeEvent gives no Kind for an event of a later corosync.
func decodeEvent(msg []byte, layout ringLayout) (Event, error) {
	r := wire.NewReader(msg)
	var e Event
	switch r.ID() {
	case quorumEvent:
		e = Event{Kind: QuorumChanged, Quorate: r.U32(quorumQuorate) != 0}
		for i := range r.Count(uint64(r.U32(quorumCount)), quorumNodes, quorumNodeSize) {
			at := quorumNodes + i*quorumNodeSize
			if id := ipc.NodeID(r.U32(at)); id == deviceID {
				e.DeviceRegistered = true
			} else {
				e.Nodes = append(e.Nodes, Node{id, NodeState(r.U32(at + 4))})
			}
		}
		slices.SortFunc(e.Nodes, func(a, b Node) int { return cmp.Compare(a.ID, b.ID) })
	case expectedEvent:
		e = Event{Kind: ExpectedChanged, ExpectedVotes: r.U32(expectedVotes)}
	case ringEvent:
		e = Event{Kind: RingChanged, Ring: ipc.RingID{Node: ipc.NodeID(r.U32(ringID)), Seq: r.U64(ringID + int(layout))}}
		e.Members = wire.U32s[ipc.NodeID](&r, r.U32(ringCount), ringMembers)
		slices.Sort(e.Members)
	}
	return e, r.Err()
}
