package view

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/go-corosync/corosync/cpg"
)

// This file decides which of the group's processes a round leaves out.
//
// Agreement does not depend on that decision. Each vote has a digest of the processes
// that take part, and a view needs the same digest from every one of them. So a process
// that is left out cannot announce or install that round's view.

// ErrExcluded means that the other members have gone on without this one, because it
// did not answer within their [Config.ExcludeAfter]. It is the cause of [Disconnected],
// and of [QuorumLost] unless a stall has caused that first. The group then joins again
// as a new member. If that keeps happening, it first pauses for 1 s to 30 s, and
// [ipc.Config.GiveUpAfter] applies.
var ErrExcluded = errors.New("the other members have left this one out of their view")

// probesToExclude is how many probes are sent in the time of Config.ExcludeAfter.
const probesToExclude = 8

// probe is called probesToExclude times in each ExcludeAfter between two views.
//
// A process's silence is counted in probes that have come back, and not in time. So a
// pause of the ring or of this member counts once, however long it is.
func (m *machine) probe() {
	if m.waitsForOthers() && m.probeName == 0 {
		m.probeDue = true
	}
}

// waitsForOthers reports whether this member has done its part of the present phase, and
// answers from the others would complete it.
func (m *machine) waitsForOthers() bool {
	return m.changing() && m.tooOld == nil && !slices.Contains(m.unanswered(), m.self.Member)
}

// probeReturned counts a probe against each process that has not answered.
func (m *machine) probeReturned() {
	m.probeName = 0
	if !m.waitsForOthers() {
		return
	}
	for _, p := range m.unanswered() {
		m.silence[p]++
		if m.silence[p] == probesToExclude/2 && m.round.phase == voting {
			m.askAgain(p)
		}
	}
	if m.toExclude() != nil {
		m.restartRound()
	}
}

// toExclude returns the processes that this member's next call leaves out.
func (m *machine) toExclude() (silent []cpg.Member) {
	if !m.waitsForOthers() {
		return nil
	}
	for _, p := range m.unanswered() {
		if m.silence[p] > probesToExclude {
			silent = append(silent, p)
		}
	}
	return silent
}

// exclude leaves processes out from the next round on, and reports whether any of them
// was not left out before.
func (m *machine) exclude(processes []cpg.Member) bool {
	added := without(within(m.members, processes), slices.Concat(m.excluded, m.tooOld))
	m.excluded = within(m.members, slices.Concat(m.excluded, added))
	for _, p := range added {
		delete(m.silence, p)
	}
	return added != nil
}

// checkExcluded ends the epoch if a list from another member leaves this one out.
func (m *machine) checkExcluded(by cpg.Member, excluded []cpg.Member) {
	if slices.Contains(excluded, m.self.Member) {
		m.failure = fmt.Errorf("%w, as %v reports", ErrExcluded, by)
		m.loseQuorum(m.failure)
	}
}

// followExclusions takes from a vote of this round what it says about who is left out.
// That is how a new member learns it.
func (m *machine) followExclusions(from cpg.Member, v vote) {
	m.checkExcluded(from, v.excluded)
	if m.exclude(v.excluded) {
		m.round.callDue = true
	}
}

// within returns the processes of list that are in other, or nil.
func within(list, other []cpg.Member) []cpg.Member { return filter(list, other, true) }

// without returns the processes of list that are not in other, or nil.
func without(list, other []cpg.Member) []cpg.Member { return filter(list, other, false) }

func filter(list, other []cpg.Member, in bool) (kept []cpg.Member) {
	for _, p := range list {
		if slices.Contains(other, p) == in {
			kept = append(kept, p)
		}
	}
	return kept
}

func compareProcesses(a, b cpg.Member) int {
	return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.PID, b.PID))
}
