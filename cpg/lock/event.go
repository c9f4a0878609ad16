package lock

import (
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
)

// An EventKind tells what an [Event] reports, and so which of its fields are set.
// Ignore kinds that you do not know. It prints as the name beside its constant.
type EventKind int

const (
	// Installed begins a view. It sets View and Fencing.
	Installed EventKind = iota + 1 // installed
	// Suspended says that nothing is granted on this node, because it has no quorum
	// or cannot tell. It sets Err.
	Suspended // suspended
	// Disconnected says that the membership is over. The space joins again, unless
	// it has ended. It sets Err.
	Disconnected // disconnected
	// Overdue says that there has been no view for 5 s. It sets Awaited. If the
	// release of those processes is too old, it comes at once, and sets Err too.
	Overdue // overdue
	// Foreign says that a message or a state could not be read. It sets Err.
	Foreign // foreign
	// Fenced says that this member has fenced a node, or confirmed that. It sets Node.
	Fenced // fenced
	// FenceFailed says that [Config.Fence] has failed. It sets Node and Err.
	FenceFailed // fence-failed
)

// An Event is a report for [Config.Events]. Events can be dropped, so no decision may
// rest on them: a holder learns of a loss from [Held.Context].
type Event struct {
	Kind EventKind
	// View is shared, so do not change it.
	View *view.View
	// Fencing are the nodes that must be fenced before their locks pass on.
	Fencing []ipc.NodeID
	// Awaited are the processes that hold up the next view.
	Awaited []cpg.Member
	// Node is the node that was fenced, or could not be.
	Node ipc.NodeID
	// Err is the cause of what is reported.
	Err error
}

// report passes an event on, if there is room.
func (s *Space) report(e Event) {
	select {
	case s.config.Events <- e:
	default:
	}
}
