package cpg

import (
	"fmt"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/ipc"
)

// A Member is a process in a group.
type Member struct {
	Node ipc.NodeID
	// PID is the process id as the member itself sees it.
	PID uint32
}

// String returns node and process, as in "2/410".
func (m Member) String() string { return fmt.Sprintf("%d/%d", m.Node, m.PID) }

// A Change is a member that joined or left, and why.
type Change struct {
	Member
	Reason Reason
}

// String returns member and reason, as in "2/410 (join)".
func (c Change) String() string { return fmt.Sprintf("%v (%v)", c.Member, c.Reason) }

// A Reason tells why a member joined or left.
type Reason uint32

// The reasons, with corosync's values.
const (
	ReasonJoin     Reason = iota + 1 // the process joined
	ReasonLeave                      // the process left in good order
	ReasonNodeDown                   // its node left the ring
	ReasonNodeUp                     // its node entered the ring
	ReasonProcDown                   // the process died, or closed without leaving
)

// String returns "join", "leave", "nodedown", "nodeup" or "procdown", or
// "excluded" for the reason that package view adds.
func (r Reason) String() string {
	if r == cpgwire.ReasonExcluded {
		return "excluded"
	}
	if r < ReasonJoin || r > ReasonProcDown {
		return fmt.Sprintf("Reason(%d)", uint32(r))
	}
	return [...]string{"join", "leave", "nodedown", "nodeup", "procdown"}[r-1]
}

// A Kind tells what an [Event] reports, and so which of its fields are set.
// Ignore kinds that you do not know.
type Kind int

const (
	// Connected begins an epoch: the process has joined. MembersChanged with
	// its own join follows, and RingChanged with the present ring. It sets
	// Session.
	Connected Kind = iota + 1

	// Disconnected ends an epoch. The process is no member any more, and the
	// group goes on without it. It sets Err and Unconfirmed.
	Disconnected

	// Message is a message from a member, which may be this one. It sets From
	// and Data.
	Message

	// MembersChanged sets Members, and Joined or Left.
	MembersChanged

	// RingChanged reports a new membership of the cluster's nodes. A quorum
	// watcher can still be at the old ring then, so compare the ids. It sets Ring
	// and Nodes.
	RingChanged

	// Stalled means that the daemon has stopped answering, or that this program
	// was not running and cannot tell. The other nodes may have evicted this one
	// meanwhile. The epoch goes on. It sets Err.
	Stalled

	// Resumed ends a stall. The changes that the stall caused came before it.
	Resumed

	// Lost is a message of this member that the daemon has dropped, and that
	// no member has. Later ones may have been delivered. It sets Data and Err.
	Lost
)

// String returns the kind in one word: "connected", "disconnected", "message",
// "members", "ring", "stalled", "resumed" or "lost".
func (k Kind) String() string {
	if k < Connected || k > Lost {
		return fmt.Sprintf("Kind(%d)", int(k))
	}
	return [...]string{"connected", "disconnected", "message", "members", "ring", "stalled", "resumed", "lost"}[k-1]
}

// An Event is one entry in a group's stream.
type Event struct {
	Kind Kind
	// Epoch is the connection that the event belongs to.
	Epoch ipc.Epoch

	// Session sends within this epoch only.
	Session *Session

	// From is the sender of a message.
	From Member
	// Data is a message's content.
	Data []byte

	// Members is the group after a change, sorted by node and process.
	Members []Member
	// Joined and Left are the change. In a member's own join, Joined holds
	// only itself.
	Joined, Left []Change

	// Ring is the id of a new ring.
	Ring ipc.RingID
	// Nodes are the nodes in that ring.
	Nodes []ipc.NodeID

	// Err is the cause of a Disconnected, Stalled or Lost event. The end of an
	// epoch wraps [ipc.ErrClosed] or [ipc.ErrDisconnected].
	Err error
	// Unconfirmed holds the messages that were sent in the epoch and not seen
	// back, oldest first. Other members may or may not have them.
	Unconfirmed [][]byte
}
