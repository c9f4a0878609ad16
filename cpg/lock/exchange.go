package lock

import (
	"fmt"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/fence"
	"github.com/go-corosync/corosync/cpg/view"
)

// This file has the methods of machine that lead from one view to the next.

// exchange answers an Exchange event. Of the processes that the view leaves out,
// registered are those that have joined through this package. That is needed only
// if this member has not kept quorum, since it knows them otherwise.
func (m *machine) exchange(e *view.Event, registered []cpg.Member, now time.Time) []byte {
	m.endView()
	m.missedView = m.missedView || m.exchanging && m.suspendErr != nil
	m.announced, m.exchanging = true, true
	switch {
	case m.doubting && !e.View.Quorate:
		m.loseQuorum(errNoQuorum)
	case m.missedView, m.doubting && e.View.Ring != m.fenceState.Stamp.Ring:
		m.fenceState.KeptQuorum = false // Others may have granted while this one could not tell.
	}
	// An absentee is reported again when it really goes, and noteAbsentees sees to that.
	left := slices.DeleteFunc(slices.Clone(e.Left), func(d view.Departure) bool { return findAbsentee(m.absentees, d.Member.Member) >= 0 })
	m.fenceState.Announce(e.View, left)
	m.suspectRegistered(e.Awaited)
	m.noteAbsentees(e.View, left, registered)
	s := state{
		token:      m.table.token,
		clock:      now,
		fenceState: m.fenceState,
		claims:     make([]claim, 0, len(m.requests)),
		origin:     m.origin,
		absentees:  m.absentees,
	}
	s.fenceState.Suspects = m.fenceState.SuspectsBut(e.View.Members...)
	m.addFoundMark(&s, e.View)
	m.addFoundRecord(&s)
	for id, r := range m.requests {
		c := r.claim()
		r.echoes, r.serial = 0, 0
		if !c.held || c.want != 0 {
			if queued := m.ownClaim(id); queued != nil {
				c.ticket = queued.ticket
			}
		}
		s.claims = append(s.claims, c)
	}
	return s.encode()
}

// install begins a view. If trusted is false, quorum has been lost since, and the
// clients get no grants. An error means that a peer's state could not be read.
func (m *machine) install(v *view.View, handed []view.State, trusted bool) error {
	states := m.decodeStates(handed)
	fenceStates := make([]fence.State, len(states))
	for i := range states {
		fenceStates[i] = states[i].fenceState
	}
	newest := fence.Newest(fenceStates)
	// A node that was frozen through a partition has had no QuorumLost.
	if m.fenceState.Stamp != newest {
		m.loseAll(errMissed)
	}
	// View ids may have begun again while this member was away. A fence that it has carried
	// out could then pass for a later one, which must end a later holder.
	if m.fenceState.Stamp != newest || newest.View == 0 {
		m.fenced = nil
	}
	m.view, m.index, m.awaited, m.tooOldErr = v, slices.Index(v.Members, m.self), nil, nil
	m.mergeOrigins(states, newest)
	m.mergeAbsentees(states, newest)
	m.installFences(states, fenceStates)
	m.owners = slices.Clone(v.Members)
	claims := m.collectClaims(states, newest)

	m.running, m.exchanging, m.missedView = true, false, false
	for _, a := range m.fenced {
		m.send(message{op: fencedOp, action: a})
	}
	switch {
	case !v.Quorate && m.suspendErr == errNoViewYet: //nolint:errorlint // it is never wrapped
		m.suspend(errNoQuorum)
	case v.Quorate && trusted && m.closeErr == nil:
		m.suspendErr, m.doubting = nil, false
	}
	m.disk.active, m.disk.delayed = make([]bool, len(m.owners)), nil
	m.table = table{token: firstToken(v, states), changed: m.changed}
	m.table.rebuild(claims, len(m.owners), m.mayGrant())
	if v.Quorate {
		clear(m.registered)
		m.disk.found.holders = nil // The view has made fence actions of them.
		m.reserveTokens()
		m.trimRecord()
	}
	m.allLeadersChanged()
	return m.decodeErr
}

// decodeStates leaves a state that cannot be read empty, and sets decodeErr.
func (m *machine) decodeStates(handed []view.State) []state {
	states := make([]state, len(handed))
	m.decodeErr = nil
	for i, theirs := range handed {
		var err error
		if states[i], err = decodeState(theirs.Data, i); err != nil {
			m.decodeErr = fmt.Errorf("nothing is granted, because the state of %v cannot be read: %w", theirs.From, err)
		}
	}
	return states
}

// collectClaims returns the claims for the new table, and adds the absentees to the
// owners.
func (m *machine) collectClaims(states []state, newest fence.Stamp) []*claim {
	total := 0
	for i := range states {
		total += len(states[i].claims)
	}
	claims := make([]*claim, 0, total)
	for i := range states {
		s := &states[i]
		for j := range s.claims {
			c := &s.claims[j]
			if s.fenceState.Stamp != newest {
				// Its ticket is from an older view's queue, and its holder is being told to stop.
				c.ticket, c.want, c.lost = 0, 0, c.held
			}
			claims = append(claims, c)
		}
	}
	for _, a := range m.absentees {
		for _, c := range a.claims {
			c.member, c.held, c.lost, c.want = len(m.owners), true, true, 0
			claims = append(claims, &c)
		}
		m.owners = append(m.owners, a.Member)
	}
	return claims
}

// firstToken returns the token that a view's grants count up from.
func firstToken(v *view.View, states []state) uint64 {
	var token, base uint64
	sameRing := false
	for i := range states {
		s := &states[i]
		token, base = max(token, s.token), max(base, floor(v.Ring.Seq, s.clock))
		sameRing = sameRing || s.fenceState.Stamp.Ring == v.Ring
	}
	switch {
	case !v.Quorate:
		return token
	case !sameRing:
		token += unseenGrants
	}
	return max(token, base)
}
