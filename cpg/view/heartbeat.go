package view

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/quorum"
)

// SendHeartbeat sends less than 64 KiB to all processes in the group, this one included,
// which get it as a [Heartbeat] event. It belongs to no view, so it also goes out during
// an exchange, and before the messages and the state that are waiting.
//
// It never waits, and does not keep data. A heartbeat can be lost without a report. It
// replaces one that has not gone out yet, and is dropped while there is no connection.
func (g *Group) SendHeartbeat(data []byte) error {
	const limit = maxPayload - heartbeatHeadSize
	switch {
	case g == nil || g.group == nil:
		return wrap("heartbeat", errs.ErrZeroHandle)
	case len(data) > limit:
		return wrap("heartbeat", errs.Invalid("it has %d bytes, and may have at most %d", len(data), limit))
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.machine.sendHeartbeat(data)
	g.wake()
	return nil
}

// RequestView ends the present view on all members, so that they exchange their states
// again. It never waits, and does nothing between two views.
func (g *Group) RequestView() {
	if g == nil || g.group == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.machine.requestView()
	g.wake()
}

func (m *machine) requestView() {
	if m.live() && m.round.phase == running {
		m.round.callDue = true
	}
}

func (m *machine) sendHeartbeat(data []byte) {
	if m.live() {
		m.heartbeat = append(be.AppendUint64(appendProcesses(nil, nil), m.self.Incarnation), data...)
	}
}

// receiveHeartbeat takes a call, which may have a heartbeat behind its list.
func (m *machine) receiveHeartbeat(from cpg.Member, p packet) {
	if len(p.body) < heartbeatHeadSize || p.supersedes() != p.round || m.nodes == nil {
		return
	}
	e := Event{
		Kind: Heartbeat, View: &View{Ring: m.ring, Nodes: m.nodes},
		From: Member{from, be.Uint64(p.body[heartbeatSenderAt:])}, Data: bytes.Clone(p.body[heartbeatHeadSize:]),
	}
	e.View.Members = slices.Grow(e.View.Members, len(m.members))
	for _, process := range m.members {
		e.View.Members = append(e.View.Members, Member{Member: process})
	}
	switch {
	case !m.knowsVerdict():
		e.Err = wrap("quorum", cmp.Or(m.quorum.Err, quorum.ErrNoVerdict))
	case m.quorum.Status != quorum.Quorate:
		e.Err = wrap("quorum", m.inquorate())
	}
	e.View.Quorate = e.Err == nil
	m.emit(e)
}

func (m *machine) inquorate() error {
	return fmt.Errorf("%w: ring %v has only the nodes %v", quorum.ErrInquorate, m.quorum.Ring, m.quorum.Members)
}
