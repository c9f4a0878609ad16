package view

import (
	"fmt"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/ipc"
)

// An ID numbers a view, from 1. It is above the id of each earlier view that
// any member's [Group] was in, in any epoch. The two sides of a partition can
// use the same id, on different rings.
type ID uint64

// A View is the same on all its members. Events share it, so do not change it.
type View struct {
	ID ID
	// Members are sorted by node and process.
	Members []Member
	// Ring is the cluster's membership, and Nodes are its nodes, sorted. Not
	// every node need have a member.
	Ring  ipc.RingID
	Nodes []ipc.NodeID
	// Quorate reports whether every member found that ring quorate.
	Quorate bool
	// Excluded are the processes that are in the group and were left out of the
	// view, sorted. See [Config.ExcludeAfter]. Each may be a stopped member that
	// still holds resources, a program that does not use this package, or a dead
	// process that corosync still lists on some node. A member that has joined
	// since cannot tell which, except from the others' states.
	Excluded []cpg.Member
}

// String returns a description such as "view 7 (quorate, ring 1.1a, members
// [1/410 2/77])".
func (v *View) String() string {
	status := "inquorate"
	if v.Quorate {
		status = "quorate"
	}
	return fmt.Sprintf("view %d (%s, ring %v, members %v)", v.ID, status, v.Ring, v.Members)
}

// A Member is a process in a view. It prints as its node and process.
type Member struct {
	cpg.Member
	// Incarnation is a random number that the process draws for each epoch. So
	// one that has reconnected is a new member.
	Incarnation uint64
}

// ReasonExcluded is the reason of a member that was left out because it did not
// answer within [Config.ExcludeAfter]. It has not promised to stop acting, so fence it
// before taking over what it was using.
//
// Its process is still in the group, and in [View.Excluded]. When that process ends, or
// wakes and drops its membership, there is a new view without it in Excluded. The members
// that saw it left out then find it in Left a second time, with corosync's reason.
const ReasonExcluded cpg.Reason = cpgwire.ReasonExcluded

// A Departure is a member that has gone from the group or was left out, and why.
type Departure struct {
	Member
	// Reason is [cpg.ReasonLeave] only if the member has called [Group.Leave].
	Reason cpg.Reason
}

// String returns member and reason, as in "2/410 (nodedown)".
func (d Departure) String() string { return fmt.Sprintf("%v (%v)", d.Member, d.Reason) }

// A State is what a member has handed over.
type State struct {
	From Member
	Data []byte
}
