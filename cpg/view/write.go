package view

import (
	"bytes"
	"fmt"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

// This file has the machine's sending side.

// handOver takes the program's state for an announced view.
func (m *machine) handOver(id ID, state []byte) error {
	r := &m.round
	switch {
	case len(state) > m.maxMessage:
		return m.tooLarge(state)
	case id == 0 || id > m.lastID:
		return errs.Invalid("no Exchange has announced view %d", id)
	case r.view == nil || r.view.ID != id:
		return nil
	case r.handedOver:
		return errs.Invalid("the state for this view has been handed over already")
	}
	r.handedOver, r.stateDue, r.state = true, true, bytes.Clone(state)
	return nil
}

func (m *machine) tooLarge(data []byte) error {
	return errs.Invalid("%w: it has %d bytes, and MaxMessageBytes is %d", ipc.ErrTooLarge, len(data), m.maxMessage)
}

// checkMessage returns why a message cannot go into the outbox for a view, or nil.
func (m *machine) checkMessage(id ID, message []byte) error {
	switch {
	case len(message) > m.maxMessage:
		return m.tooLarge(message)
	case !m.live():
		return fmt.Errorf("%w: %w", ErrNoView, ipc.ErrDisconnected)
	case m.round.phase != running || m.installed.ID != id:
		return ErrNoView
	}
	return nil
}

// due returns the kind of packet that is to be sent next, or 0. Pieces count as
// packs.
func (m *machine) due() packetKind {
	switch r := &m.round; {
	case !m.live():
	case r.callDue, m.probeDue, m.heartbeat != nil:
		return callPacket
	case r.phase == running && m.outbox.ready():
		return packPacket
	case r.phase == voting && r.seq == 0 && m.knowsVerdict():
		return votePacket
	case r.phase == exchanging && r.stateDue:
		return statePacket
	}
	return 0
}

// write appends the next packet to b, if one is due. Packets must be sent in the
// order in which they were written.
func (m *machine) write(b []byte) []byte {
	r := &m.round
	p := packet{kind: m.due(), round: r.name, seq: r.seq}
	switch p.kind {
	case callPacket:
		return m.writeCall(b)
	case votePacket:
		r.votedQuorate = m.quorum.Status == quorum.Quorate
		b = vote{m.self.Incarnation, m.lastID, m.history, r.roster, r.votedQuorate, m.members, r.excluded}.append(p.appendHeader(b))
	case statePacket:
		b, r.stateWritten = appendPiece(p.appendHeader(b), r.state, r.stateWritten)
		if r.stateWritten == len(r.state) {
			r.stateDue, r.state = false, nil
		}
	case packPacket:
		b = m.outbox.write(b, p)
	default:
		return b
	}
	r.seq++
	return b
}

// writeCall appends the call that is due, or else the heartbeat, or else the probe.
func (m *machine) writeCall(b []byte) []byte {
	r := &m.round
	m.calls++
	name := max(m.self.Incarnation+m.calls, 1)
	b = packet{kind: callPacket, round: name}.appendHeader(b)
	// A heartbeat or a probe is a call that supersedes only itself, so it ends no round.
	if !r.callDue && m.heartbeat != nil {
		b, m.heartbeat = append(be.AppendUint64(b, name), m.heartbeat...), nil
		return b
	}
	if !r.callDue {
		m.probeDue, m.probeName = false, name
		return be.AppendUint64(b, name)
	}
	r.callDue = false
	if !r.supersedeAny {
		return be.AppendUint64(b, r.name)
	}
	b = be.AppendUint64(b, anyRound)
	if silent := m.toExclude(); silent != nil {
		b = appendProcesses(b, silent)
	}
	return b
}
