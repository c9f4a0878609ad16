package lock

import (
	"context"
	"errors"
	"slices"

	"github.com/go-corosync/corosync/cpg/lock/internal/fence"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/ipc"
)

var errLapsed = errors.New("this member was cut off before the others had the confirmation; check the node, and confirm again")

// ConfirmFenced tells all members that a node can do no more harm, in place of a
// call of [Config.Fence] that has succeeded. It is for an operator who has switched
// the node off by hand. A false confirmation lets two holders overlap.
//
// It returns once the fence is no longer pending. If it was not pending, the error
// wraps [ipc.ErrInvalid], and without quorum [ErrUnavailable]. If ctx ends first, the
// confirmation still takes effect. But it lapses if this member loses corosync or misses
// a view before the others have it, and the error then wraps [ErrUnavailable].
func (s *Space) ConfirmFenced(ctx context.Context, node ipc.NodeID) error {
	const op = "confirm fenced"
	if err := s.check(ctx); err != nil {
		return wrap(op, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.machine
	i := slices.IndexFunc(m.fenceState.Pending, func(a fence.Action) bool { return a.Node == node })
	switch {
	case m.suspendErr != nil:
		return wrap(op, m.unavailable())
	case i < 0:
		return wrap(op, errs.Invalid("node %d is not waiting to be fenced", node))
	}
	a := m.fenceState.Pending[i]
	m.fenceSucceeded(a)
	s.afterInput()
	if err := s.await(ctx, func() bool { return !slices.Contains(m.fenced, a) }); err != nil {
		return wrap(op, errs.Unconfirmed(err))
	}
	if slices.Contains(m.fenceState.Pending, a) {
		return wrap(op, errs.Mark(errLapsed, ErrUnavailable))
	}
	s.report(Event{Kind: Fenced, Node: node})
	return nil
}

// triedFence takes the outcome of a call of [Config.Fence].
func (s *Space) triedFence(a fence.Action, err error) {
	if err != nil {
		err = errs.Mark(errors.New(err.Error()), err) // Its Error method must not run under the lock.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.report(Event{Kind: FenceFailed, Node: a.Node, Err: err})
		s.machine.fenceFailed(a)
	} else {
		s.report(Event{Kind: Fenced, Node: a.Node})
		s.machine.fenceSucceeded(a)
	}
	s.afterInput()
}

// installFences works out which nodes must be fenced in a new view, and by whom.
func (m *machine) installFences(states []state, fenceStates []fence.State) {
	var suspected []ipc.NodeID
	for i := range states {
		// A record from this series of views tells of a death that was dealt with.
		if origin := states[i].recordedIn; origin != 0 && origin != m.origin {
			suspected = append(suspected, m.view.Members[i].Node)
		}
	}
	for _, a := range m.absentees {
		if a.mayHold() {
			suspected = append(suspected, a.Node)
		}
	}
	fence.PromoteNewcomers(fenceStates)
	m.fenceState.Install(m.view, fenceStates, suspected)
	m.fencers = fence.NewRotation(m.view, fenceStates, m.fenceState.Pending)
	m.pruneFenced()
	if m.view.Quorate && m.fencers.AnyCanFence() {
		for i := range m.absentees {
			m.absentees[i].claims, m.absentees[i].unknown = nil, false // The fence takes their place.
		}
	}
	if m.view.Quorate && m.origin == 0 {
		m.origin = max(m.view.Members[0].Incarnation+uint64(m.view.ID), 1)
	}
}

// mergeOrigins takes over the origin of the newest states, unless all their members
// have been disconnected and so may have missed a death.
func (m *machine) mergeOrigins(states []state, newest fence.Stamp) {
	m.origin = 0
	for i := range states {
		if states[i].fenceState.Stamp == newest && newest.View != 0 {
			m.origin = max(m.origin, states[i].origin)
		}
	}
}

// dueFences returns the fences that this member should be carrying out.
func (m *machine) dueFences() (actions []fence.Action) {
	for _, a := range m.fenceState.Pending {
		if m.suspendErr == nil && m.fencers.Fencer(a) == m.index && !slices.Contains(m.fenced, a) {
			actions = append(actions, a)
		}
	}
	return actions
}

// fenceSucceeded records that a node is fenced, and tells the other members. Between
// two views, install does that if the fence still counts.
func (m *machine) fenceSucceeded(a fence.Action) {
	if m.fenced = append(m.fenced, a); m.running {
		m.send(message{op: fencedOp, action: a})
	}
}

// fenceFailed passes a fence on to the next member if it keeps failing here.
func (m *machine) fenceFailed(a fence.Action) {
	if m.running && m.fencers.Fencer(a) == m.index && m.fencers.Failed(a) {
		m.send(message{op: relieveOp, action: a, serial: m.fencers.Turn(a)})
	}
}

// relieveSlowFencers takes over the fences whose member has been silent for long.
func (m *machine) relieveSlowFencers() {
	for _, a := range m.fenceState.Pending {
		if m.fencers.Overdue(a, tickInterval) && m.fencers.Next(a) == m.index {
			m.send(message{op: relieveOp, action: a, serial: m.fencers.Turn(a)})
		}
	}
}

// fenceDone takes a member's message that a node is fenced.
func (m *machine) fenceDone(a fence.Action) {
	m.fenceState.Done(a)
	m.pruneFenced()
	if !m.table.open && m.mayGrant() {
		m.table.reopen()
	}
	if m.view.Quorate {
		m.trimRecord()
	}
}

func (m *machine) pruneFenced() {
	m.fenced = slices.DeleteFunc(m.fenced, func(a fence.Action) bool { return !slices.Contains(m.fenceState.Pending, a) })
}
