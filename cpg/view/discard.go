package view

import (
	"errors"
	"slices"

	"github.com/go-corosync/corosync/cpg"
)

// At a merge, corosync can silently discard the first messages of a node on some other
// nodes. This file makes up for that. A discarded call or vote is cured by a new round.
// After a discarded leave those nodes list a ghost, and the members there leave it out.
// After a discarded join the process joins again.

var (
	errDisputed = errors.New("the members disagree on who is in the group; corosync may have lost this member's join")
	errNoAnswer = errors.New("no member of a view answers; corosync may have lost this member's join")
)

// tick is called each second between two views. A vote that does not finish is started
// again, each time after twice as long.
func (m *machine) tick() {
	const maxDoublings = 5
	r := &m.round
	r.ticks++
	if !m.live() || r.phase != voting || r.supersedeAny || m.tooOld != nil {
		return
	}
	if r.ticks > 1 { // By now, votes that were sent before this member's join have been replaced.
		m.rejoinIfUnlisted()
	}
	switch {
	case m.exclude(m.ghosts()):
		m.restartRound()
	case r.ticks > 1<<min(m.retries, maxDoublings):
		m.restartRound()
		m.retries++
	}
}

// ghosts returns the silent processes that this node lists and another does not, unless
// a member on the process's own node lists it too. Corosync has then discarded either
// its leave, so that it is dead, or its join, so that it has to join again anyway.
func (m *machine) ghosts() (ghosts []cpg.Member) {
	r := &m.round
	if r.phase != voting || !m.waitsForOthers() {
		return nil
	}
	for _, silent := range m.unanswered() {
		denied, confirmed := false, false
		for i, p := range r.peers {
			listed := slices.Contains(p.listed, silent)
			denied = denied || p.voted && !listed
			confirmed = confirmed || listed && r.members[i].Node == silent.Node
		}
		if denied && !confirmed {
			ghosts = append(ghosts, silent)
		}
	}
	return ghosts
}

// noteListing notes whether a vote lists this member. That includes votes of other
// rounds, because a process that does not list this member ignores its calls.
func (m *machine) noteListing(from cpg.Member, v vote) {
	delete(m.unaware, from)
	if !slices.Contains(v.listed, m.self.Member) && v.roster == roster(m.ring, without(v.listed, v.excluded)) {
		m.unaware[from] = true
	}
}

// rejoinIfUnlisted ends the epoch if another node does not list this member.
func (m *machine) rejoinIfUnlisted() {
	if len(m.unaware) > 0 {
		m.failure = errDisputed
	}
}

// askAgain makes sure that p is not left out just because corosync has discarded
// something. If that was this member's join, p may be running a view of its own, and
// may have voted before this member could hear it. So a new member joins once more in
// each ring, unless a member that has been in a view has voted in this round.
func (m *machine) askAgain(p cpg.Member) {
	established := slices.ContainsFunc(m.round.peers, func(p peer) bool { return p.history != 0 })
	if !established && p.Node != m.self.Node && m.rejoinedIn != m.ring {
		m.rejoinedIn, m.failure = m.ring, errNoAnswer
	}
	m.rejoinIfUnlisted()
	m.restartRound()
}
