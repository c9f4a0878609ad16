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

//go:generate go run golang.org/x/tools/cmd/stringer@v0.44.0 -linecomment -type Reason

// A Reason tells why a member joined or left.
type Reason uint32

// The reasons, with corosync's values.
const (
	// ReasonJoin means that the process joined.
	ReasonJoin Reason = iota + 1 // join
	// ReasonLeave means that the process left in good order.
	ReasonLeave // leave
	// ReasonNodeDown means that its node left the ring.
	ReasonNodeDown // nodedown
	// ReasonNodeUp means that its node entered the ring.
	ReasonNodeUp // nodeup
	// ReasonProcDown means that the process died, or closed without leaving.
	ReasonProcDown // procdown

	// Package view adds this reason.
	reasonExcluded Reason = cpgwire.ReasonExcluded // excluded
)

//go:generate go run golang.org/x/tools/cmd/stringer@v0.44.0 -linecomment -type Kind

// A Kind tells what an [Event] reports, and so which of its fields are set.
// Ignore kinds that you do not know.
type Kind int

const (
	// Connected begins an epoch: the process has joined. MembersChanged with
	// its own join follows, and RingChanged with the present ring. It sets
	// Session.
	Connected Kind = iota + 1 // connected

	// Disconnected ends an epoch. The process is no member any more, and the
	// group goes on without it. It sets Err and Unconfirmed.
	Disconnected // disconnected

	// Message is a message from a member, which may be this one. It sets From
	// and Data.
	Message // message

	// MembersChanged sets Members, and Joined or Left.
	MembersChanged // members

	// RingChanged reports a new membership of the cluster's nodes. A quorum
	// watcher can still be at the old ring then, so compare the ids. It sets Ring
	// and Nodes.
	RingChanged // ring

	// Stalled means that the daemon has stopped answering, or that this program
	// was not running and cannot tell. The other nodes may have evicted this one
	// meanwhile. The epoch goes on. It sets Err.
	Stalled // stalled

	// Resumed ends a stall. The changes that the stall caused came before it.
	Resumed // resumed

	// Lost is a message of this member that the daemon has dropped, and that
	// no member has. Later ones may have been delivered. It sets Data and Err.
	Lost // lost
)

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
