package lock

import (
	"cmp"
	"context"
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/fence"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
)

// A State says whether a space grants on this node, or why not. It prints as the name
// beside its constant.
type State int

const (
	// StateDisconnected means that corosync is gone, or the space has ended.
	StateDisconnected State = iota // disconnected
	// StateChanging means that the space waits for the processes of its next view, or
	// for a member that was left out and whose locks nobody knows.
	StateChanging // changing
	// StateInquorate means that this node has no quorum, or cannot tell.
	StateInquorate // inquorate
	// StateIncompatible means that a member's release is too old, or its state cannot be
	// read. [Status.Err] names the member.
	StateIncompatible // incompatible
	// StateFencing means that nodes have yet to be fenced.
	StateFencing // fencing
	// StateGranting means that all is well.
	StateGranting // granting
)

// A Status is a space as one member sees it. The caller owns its lists.
type Status struct {
	State State
	// Err says why nothing is granted. It is nil while granting, and during a change
	// of view that is not overdue.
	Err error
	// Self is this member. It is zero while disconnected.
	Self view.Member
	// View is the last view, and Members are its members.
	View    view.ID
	Members []view.Member
	// Excluded are the former members that views leave out, because they do not answer.
	Excluded []cpg.Member
	// Awaited are the processes that hold up granting, once they are overdue.
	Awaited []cpg.Member
	// Fencing are the nodes that have yet to be fenced.
	Fencing []ipc.NodeID
}

// Status returns the present status. Its cost does not depend on the number of locks.
func (s *Space) Status() Status {
	if err := s.check(context.Background()); err != nil {
		return Status{Err: wrap("status", err)}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.machine
	status := Status{
		State:   m.state(),
		Err:     wrap("status", m.whyBlocked()),
		Self:    m.self,
		Awaited: slices.Concat(m.awaited, m.unknownAbsentees()),
		Fencing: nodesOf(m.fenceState.Pending),
	}
	if m.view != nil {
		status.View, status.Members = m.view.ID, slices.Clone(m.view.Members)
	}
	for _, a := range m.absentees {
		status.Excluded = append(status.Excluded, a.Member.Member)
	}
	return status
}

func (m *machine) state() State {
	switch {
	case m.closeErr != nil, m.self == view.Member{}:
		return StateDisconnected
	case m.tooOldErr != nil:
		return StateIncompatible
	case m.view != nil && m.suspendErr != nil:
		return StateInquorate
	case !m.running, len(m.unknownAbsentees()) > 0:
		return StateChanging
	case m.decodeErr != nil:
		return StateIncompatible
	case !m.table.open:
		return StateFencing
	}
	return StateGranting
}

func nodesOf(actions []fence.Action) (nodes []ipc.NodeID) {
	for _, a := range actions {
		nodes = append(nodes, a.Node)
	}
	return nodes
}

// A Claim is a lock that some member holds or waits for.
type Claim struct {
	Name string
	Mode Mode
	// Held is false while it waits.
	Held bool
	// Converting is the mode that a holder waits for, or zero. For a conversion between
	// Shared and ConcurrentWrite it is ProtectedWrite, which covers both.
	Converting Mode
	// Member has asked for it, on behalf of the process PID on its node.
	Member view.Member
	PID    uint32
	// Token is that of [Held.Token].
	Token uint64
}

// Claims returns the holders and waiters of all locks in the last view. They are sorted
// by name. A name's holders come first, and then its waiters in their order.
func (s *Space) Claims() []Claim {
	if s.check(context.Background()) != nil {
		return nil
	}
	s.listing.Lock()
	defer s.listing.Unlock()
	s.mu.Lock()
	m := s.machine
	claims, names := make([]Claim, 0, len(m.table.claims)), len(m.table.locks)
	for _, l := range m.table.locks {
		for _, list := range []claimList{l.holders, l.waiters} {
			for c := list.first; c != nil; c = c.next {
				claims = append(claims, Claim{c.name, c.mode, c.held, c.want, m.owners[c.member], c.pid, c.token})
			}
		}
	}
	s.mu.Unlock()

	// A stable sort would take several times as long.
	locks := make([][]Claim, 0, names)
	for start, end := 0, 1; start < len(claims); end++ {
		if end == len(claims) || claims[end].Name != claims[start].Name {
			locks, start = append(locks, claims[start:end]), end
		}
	}
	slices.SortFunc(locks, func(a, b []Claim) int { return cmp.Compare(a[0].Name, b[0].Name) })
	return slices.Concat(locks...)
}
