package view

import (
	"slices"

	"github.com/go-corosync/corosync/cpg"
)

// This file tells who holds up the next view, and how.

// overdue reports that there has been no view for too long.
func (m *machine) overdue() {
	if m.changing() {
		awaited, _ := m.whyOverdue()
		e := Event{Kind: Overdue, Awaited: awaited, Err: wrap("exchange", m.tooOldError())}
		for _, member := range m.announced {
			if slices.Contains(m.tooOld, member.Member) {
				e.Joined = append(e.Joined, member)
			}
		}
		m.emit(e)
	}
}

// whyOverdue returns the processes that keep a changing group from its next view, and a
// sentence for the log.
func (m *machine) whyOverdue() (awaited []cpg.Member, why string) {
	r, awaited := &m.round, m.unanswered()
	switch {
	case m.tooOld != nil:
		return slices.Clone(m.tooOld), m.tooOldError().Error()
	case m.stalled:
		return awaited, "corosync does not answer"
	case r.phase != exchanging && !m.knowsVerdict():
		return awaited, "corosync has given no verdict on quorum for the present ring"
	case r.phase == exchanging && !r.handedOver:
		return awaited, "this program has not called HandOver"
	case slices.Contains(awaited, m.self.Member):
		return awaited, "corosync has not delivered this member's own packets"
	case r.phase == exchanging:
		return awaited, "members have not handed over their state"
	case awaited != nil:
		return awaited, "processes do not answer; they may be stopped, dead, or no users of package view"
	}
	return m.disputed(), "the nodes disagree on which processes are in the group"
}

// disputed returns the processes that this node lists and a voter's does not, or the
// reverse. If the lists are the same, it returns the voters whose roster differs.
func (m *machine) disputed() (processes []cpg.Member) {
	r := &m.round
	var voters []cpg.Member
	for i, p := range r.peers {
		if p.roster == r.roster {
			continue
		}
		voters = append(voters, r.members[i])
		differing := slices.Concat(without(p.listed, m.members), without(m.members, p.listed))
		processes = append(processes, without(differing, processes)...)
	}
	if processes == nil {
		return voters
	}
	return processes
}
