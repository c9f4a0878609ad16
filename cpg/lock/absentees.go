package lock

import (
	"cmp"
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/fence"
	"github.com/go-corosync/corosync/cpg/view"
)

// An absentee is a member that the views leave out because it does not answer. Its
// process is still there, and may be using its locks. So the other members carry
// these in their states, until the process is fenced, ends, or joins again.
type absentee struct {
	view.Member
	claims []claim
	// unknown is set if no member can tell what it holds.
	unknown bool
}

func (a *absentee) mayHold() bool { return a.unknown || len(a.claims) > 0 }

func findAbsentee(list []absentee, process cpg.Member) int {
	return slices.IndexFunc(list, func(a absentee) bool { return a.Member.Member == process })
}

// noteAbsentees brings this member's list up to date for an exchange. An absentee that
// has gone before a fence took the place of its locks becomes a suspect.
func (m *machine) noteAbsentees(v *view.View, left []view.Departure, registered []cpg.Member) {
	for _, d := range left {
		if d.Reason != view.ReasonExcluded {
			continue
		}
		a := absentee{Member: d.Member, unknown: !m.fenceState.KeptQuorum}
		if m.view != nil && !m.missedView && slices.Contains(m.view.Members, d.Member) {
			a.claims, a.unknown = m.heldBy(slices.Index(m.view.Members, d.Member)), false
		}
		m.absentees = append(m.absentees, a)
	}
	for _, process := range v.Excluded {
		if findAbsentee(m.absentees, process) < 0 && (slices.Contains(registered, process) || m.fenceState.IsSuspect(process)) {
			m.absentees = append(m.absentees, absentee{Member: view.Member{Member: process}, unknown: true})
		}
	}
	gone := func(a absentee) bool { return !slices.Contains(v.Excluded, a.Member.Member) }
	for _, a := range m.absentees {
		if gone(a) && a.mayHold() {
			m.fenceState.Suspect(a.Member.Member)
		}
	}
	m.absentees = slices.DeleteFunc(m.absentees, gone)
}

// noteRegistered takes the processes that are in the register now. Those that hold up
// a view become suspects at once, in case this member is disconnected when they end.
func (m *machine) noteRegistered(registered, awaited []cpg.Member) {
	for _, process := range registered {
		m.registered[process] = true
	}
	if !slices.Contains(awaited, m.self.Member) { // Otherwise the daemon holds up the view.
		m.suspectRegistered(awaited)
	}
}

func (m *machine) suspectRegistered(processes []cpg.Member) {
	for _, process := range processes {
		if m.registered[process] {
			m.fenceState.Suspect(process)
		}
	}
}

// suspectBusyMembers is called when this member is disconnected, and so cannot see the others
// freeze or die. Those that hold locks or wait for them become suspects.
func (m *machine) suspectBusyMembers() {
	busy := make([]bool, len(m.owners))
	for k := range m.table.claims {
		busy[k.member] = true
	}
	for i, owner := range m.owners {
		if busy[i] && i != m.index {
			m.fenceState.Suspect(owner.Member)
		}
	}
	for i := range m.absentees {
		m.absentees[i].unknown = true // It can wake, take locks and freeze again unseen.
	}
}

func (m *machine) heldBy(member int) (claims []claim) {
	for _, c := range m.table.claims {
		if c.member == member && c.held {
			claims = append(claims, claim{key: c.key, name: c.name, value: c.value, mode: c.mode, pid: c.pid, token: c.token, held: true})
		}
	}
	return claims
}

// mergeAbsentees takes the absentees from all states. Each keeps every lock that any
// member has seen it hold.
func (m *machine) mergeAbsentees(states []state, newest fence.Stamp) {
	m.absentees = nil
	for i := range states {
		for _, a := range states[i].absentees {
			if at := findAbsentee(m.absentees, a.Member.Member); at >= 0 {
				m.absentees[at].claims = append(m.absentees[at].claims, a.claims...)
			} else {
				m.absentees = append(m.absentees, a)
			}
		}
	}
	for i := range m.absentees {
		a := &m.absentees[i]
		slices.SortStableFunc(a.claims, func(x, y claim) int { return cmp.Or(cmp.Compare(x.id, y.id), cmp.Compare(y.mode, x.mode)) })
		a.claims = slices.CompactFunc(a.claims, func(x, y claim) bool { return x.id == y.id })
		a.unknown = !slices.ContainsFunc(states, func(s state) bool { return s.fenceState.Stamp == newest && s.knows(a.Member.Member) })
	}
}

// knows reports whether a state has all locks of an absentee, as of its stamp.
func (s *state) knows(process cpg.Member) bool {
	if i := findAbsentee(s.absentees, process); i >= 0 {
		return !s.absentees[i].unknown
	}
	return s.fenceState.KeptQuorum // and so it would have listed one that had any
}

func (m *machine) unknownAbsentees() (processes []cpg.Member) {
	for _, a := range m.absentees {
		if a.unknown {
			processes = append(processes, a.Member.Member)
		}
	}
	return processes
}
