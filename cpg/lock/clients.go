package lock

import (
	"time"

	"github.com/go-corosync/corosync/internal/errs"
)

// This file has the methods of machine that serve its local clients.

const (
	// maxUnsent bounds the messages that wait for an exchange to finish, or for room.
	maxUnsent = 1 << 20
	// slowEcho is far less than corosync takes to drop a node from the ring.
	slowEcho = 100 * time.Millisecond
)

// lock asks for a lock. Unless it returns an error, the client gets the answer.
func (m *machine) lock(r *request, now time.Time) error {
	switch {
	case m.closeErr != nil:
		return m.closeErr
	case m.requestBytes+r.size() > MaxRequestBytes, m.unsent.Len() >= maxUnsent:
		return errTooMany
	case r.try && (m.suspendErr != nil && m.suspendErr != errNoViewYet || len(m.awaited) > 0): //nolint:errorlint // it is never wrapped
		return m.unavailable()
	}
	m.lastID++
	r.id, r.asked = m.lastID, now
	c := r.claim()
	m.requests[r.id] = r
	m.requestBytes += r.size()
	m.send(acquireMessage(&c))
	return nil
}

// unlock ends a request, granted or not. A client that still waits is told why.
func (m *machine) unlock(r *request, why error) {
	if r.state == ended {
		return
	}
	if r.state == waiting {
		r.client.decided(why)
	} else {
		m.held--
		m.endConversion(r, why)
	}
	r.state = ended
	m.requestBytes -= r.size()
	delete(m.requests, r.id)
	if !r.refused {
		m.send(message{op: releaseOp, id: r.id})
	}
}

// convert asks for another mode for a lock that is held, and waits for no other
// conversion. Unless it returns an error, the client gets the answer.
//
// The table is asked for a mode that also covers the old one, and the rest is given
// up once the client has its answer. So a conversion can be cancelled at any time.
func (m *machine) convert(r *request, mode Mode, now time.Time) error {
	switch {
	case mode == r.mode:
		r.client.converted(nil)
	case m.unsent.Len() >= maxUnsent:
		return errTooMany
	case r.mode.covers(mode):
		r.mode, r.wanted = mode, false
		m.sendConvert(r, mode)
		r.client.converted(nil)
	default:
		r.want, r.asked = mode, now
		m.sendConvert(r, r.mode.with(mode))
	}
	return nil
}

func (m *machine) sendConvert(r *request, mode Mode) {
	r.serial++
	m.send(message{op: convertOp, id: r.id, mode: mode, serial: r.serial})
}

// withdraw ends the wait for a lock or for a conversion, if there is one.
func (m *machine) withdraw(r *request, why error) {
	if r.state == waiting {
		m.unlock(r, why)
	} else if r.want != 0 {
		m.endConversion(r, why)
		m.sendConvert(r, r.mode)
	}
}

func (m *machine) endConversion(r *request, err error) {
	if r.want != 0 {
		r.want = 0
		r.client.converted(err)
	}
}

func (m *machine) ownClaim(id uint64) *claim { return m.table.claims[key{m.index, id}] }

// delivered is called when this member's request for a lock or a conversion is
// delivered back, before the table applies it.
//
// As a ring breaks up, corosync delivers each side's last messages even if one
// from the other side is missing before them. So both sides could grant one lock.
// A request that is delivered in this way comes back slowly. So a slow request is
// granted only after a second message has come back too, which cannot happen
// before a broken view ends. The same goes for a conversion that overtakes others,
// since a side that has missed it could grant to them.
func (m *machine) delivered(id uint64, overtakes bool, now time.Time) {
	if r := m.requests[id]; r != nil && (r.state == waiting || r.want != 0) && (overtakes || now.Sub(r.asked) > slowEcho) {
		r.echoes++
		m.send(message{op: echoOp, id: id})
	}
}

// echoed is called when that second message comes back. It passes on a grant that
// was held back.
func (m *machine) echoed(id uint64) {
	if r, c := m.requests[id], m.ownClaim(id); r != nil && c != nil && r.echoes > 0 {
		r.echoes--
		m.inform(c)
	}
}

// changed is the table's callback.
func (m *machine) changed(c *claim) {
	if c.held {
		m.noteHolder(c.member)
	}
	if c.member == m.index {
		m.inform(c)
	}
	m.leaderChanged(c.name)
}

// inform tells a local client what the table has decided about its claim.
func (m *machine) inform(c *claim) {
	r := m.requests[c.id]
	switch {
	case r == nil, c.serial != r.serial: // The client is ahead of the table.
		return
	case c.refused && m.table.open:
		r.refused = true
		m.unlock(r, ErrTaken)
	case c.refused:
		r.refused = true
		m.unlock(r, m.unavailable())
	case r.state == waiting:
		if c.held && m.mayPassOn(r, c) {
			r.state, r.token = holding, c.token
			m.held++
			r.client.decided(nil)
		}
	case r.want == 0, c.want != 0:
	case !c.mode.covers(r.want):
		m.endConversion(r, ErrDeadlock)
	case m.mayPassOn(r, c):
		r.mode, r.token, r.wanted = r.want, c.token, false
		m.endConversion(r, nil)
		if r.mode != c.mode {
			m.sendConvert(r, r.mode)
			return
		}
	}
	if r.state == holding && c.wanted && !r.wanted {
		r.wanted = true
		r.client.becameWanted()
	}
}

// mayPassOn reports whether a client may learn of a grant. Otherwise the grant waits
// for the next view, for an echo, or for the disk.
func (m *machine) mayPassOn(r *request, c *claim) bool {
	return m.suspendErr == nil && r.echoes == 0 && m.isOnDisk(c)
}

// suspend stops granting to this member's clients.
func (m *machine) suspend(why error) {
	m.suspendErr = why
	m.denyTries()
	m.allLeadersChanged()
}

func (m *machine) denyTries() {
	why := m.unavailable()
	for _, r := range m.requests {
		if r.try && r.state == waiting {
			m.unlock(r, why)
		}
	}
}

// loseAll tells all holders that their locks are no longer safe.
func (m *machine) loseAll(why error) {
	why = errs.Mark(reason(why), ErrLost)
	for _, r := range m.requests {
		if r.state == holding {
			r.state = losing
			r.client.lost(why)
			m.withdraw(r, why)
		}
	}
}

// close ends all waits, tells all holders, and refuses further requests.
func (m *machine) close(why error) {
	if m.closeErr != nil {
		return
	}
	m.closeErr = why
	for _, r := range m.requests {
		if r.state == waiting {
			m.unlock(r, why)
		}
	}
	m.loseAll(why)
	m.suspend(why)
}
