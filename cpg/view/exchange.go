package view

import (
	"errors"
	"fmt"
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/quorum"
)

var errPeerInquorate = errors.New("not every member finds the ring quorate")

// announce works out the view from the votes, and asks the program for its state.
func (m *machine) announce() {
	r := &m.round
	v := &View{Ring: m.ring, Nodes: m.nodes, Quorate: true}
	e := Event{Kind: Exchange, View: v}
	for i, p := range r.peers {
		member := Member{r.members[i], p.incarnation}
		v.Members = append(v.Members, member)
		v.ID = max(v.ID, p.lastID+1)
		v.Quorate = v.Quorate && p.quorate
		v.Excluded = append(v.Excluded, without(p.excluded, v.Excluded)...) // Not every node lists a ghost.
		if m.installed == nil || p.history != m.history {
			e.Joined = append(e.Joined, member)
		}
	}
	clear(m.unaware)
	slices.SortFunc(v.Excluded, compareProcesses)
	e.Left, e.Awaited, m.vanished = m.takeDepartures(v), m.vanished, nil
	// No member can install the view before each has taken note of its id here.
	r.phase, r.view, m.lastID = exchanging, v, v.ID

	if !v.Quorate {
		m.loseQuorum(fmt.Errorf("%w: %w", quorum.ErrInquorate, errPeerInquorate))
	}
	m.emit(e)
}

// noteDeparture keeps a process's departure for the next Exchange.
func (m *machine) noteDeparture(c cpg.Change) {
	for _, list := range []*[]Member{&m.announced, &m.leftOut} {
		if i := slices.IndexFunc(*list, func(a Member) bool { return a.Member == c.Member }); i >= 0 {
			m.left = append(m.left, Departure{(*list)[i], c.Reason})
			*list = slices.Delete(*list, i, i+1)
			return
		}
	}
	if c.Reason != cpg.ReasonLeave {
		m.vanished = append(m.vanished, c.Member)
	}
}

// takeDepartures returns Left for the Exchange of v, and starts the list for the next.
func (m *machine) takeDepartures(v *View) []Departure {
	left := m.left
	var leftOut []Member
	for _, old := range slices.Concat(m.announced, m.leftOut) {
		switch {
		case slices.Contains(v.Members, old):
		case !slices.Contains(v.Excluded, old.Member):
			// Corosync can fail to report a node that restarts between two rings.
			left = append(left, Departure{old, cpg.ReasonNodeDown})
		case slices.Contains(m.leftOut, old):
			leftOut = append(leftOut, old)
		default:
			left, leftOut = append(left, Departure{old, ReasonExcluded}), append(leftOut, old)
		}
	}
	m.announced, m.leftOut, m.left = slices.Clone(v.Members), leftOut, nil
	return left
}

// install gives the program all states, and starts the view.
func (m *machine) install() {
	r := &m.round
	e := Event{Kind: Installed, View: r.view}
	for i := range r.peers {
		e.States = append(e.States, State{r.view.Members[i], r.peers[i].state})
		r.peers[i].state = nil
	}
	m.emit(e)
	if m.failure == nil {
		r.phase, m.installed, m.history, m.mayAct = running, r.view, r.name, r.view.Quorate
		m.retries = 0
	}
}
