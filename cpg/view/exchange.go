package view

import (
	"fmt"
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/quorum"
)

// announce works out the view from the votes, and asks the program for its state.
func (m *machine) announce() {
	r := &m.round
	v := &View{Ring: m.ring, Nodes: m.nodes, Quorate: true}
	e := Event{Kind: Exchange, View: v, Left: m.left}
	for i, p := range r.peers {
		member := Member{m.members[i], p.incarnation}
		v.Members = append(v.Members, member)
		v.ID = max(v.ID, p.lastID+1)
		v.Quorate = v.Quorate && p.quorate
		if m.installed == nil || p.history != m.history {
			e.Joined = append(e.Joined, member)
		}
	}
	// Corosync can fail to report a node that restarts between two rings.
	for _, old := range m.announced {
		if !slices.Contains(v.Members, old) {
			e.Left = append(e.Left, Departure{old, cpg.ReasonNodeDown})
		}
	}
	// No member can install the view before each has taken note of its id here.
	r.phase, r.view, m.lastID = exchanging, v, v.ID
	m.announced, m.left = slices.Clone(v.Members), nil

	if !v.Quorate {
		m.distrust(fmt.Errorf("%w: %w", quorum.ErrInquorate, errPeerInquorate))
	}
	m.emit(e)
}

func (m *machine) install() {
	r := &m.round
	e := Event{Kind: Installed, View: r.view}
	for i := range r.peers {
		e.States = append(e.States, State{r.view.Members[i], r.peers[i].state})
		r.peers[i].state = nil
	}
	if m.emit(e); m.failure == nil {
		r.phase, m.installed, m.history, m.trusted = running, r.view, r.name, r.view.Quorate
		m.retries = 0
	}
}
