package locks

import (
	"cmp"
	"errors"
	"time"
)

// This file has the methods of machine that serve its local clients.

const (
	// maxStateBytes bounds this member's requests, so that they fit its state.
	maxStateBytes = 60 << 20
	// maxUnsent bounds the messages that wait for an exchange to finish.
	maxUnsent = 1 << 20
	// slowEcho is far less than corosync takes to drop a node from the ring.
	slowEcho = 100 * time.Millisecond
)

func (m *machine) lock(r *Request, now time.Time) error {
	if err := CheckName(r.Name); err != nil {
		return err
	}
	if m.requestBytes+r.Size() > maxStateBytes || len(m.unsent) >= maxUnsent {
		return errors.New("this node has too many requests")
	}
	if r.Try && (m.suspendErr != nil || len(m.awaited) > 0) {
		r.state = ended
		r.Notify(Notice{Kind: Denied, Err: m.whyBlocked()})
		return nil
	}
	m.lastID++
	r.id, r.asked, m.requests[m.lastID] = m.lastID, now, r
	m.requestBytes += r.Size()
	m.send(acquireMessage(r.claim()))
	return nil
}

func (r *Request) claim() *claim {
	return &claim{key: key{id: r.id}, name: r.Name, pid: r.PID, shared: r.Shared, try: r.Try, held: r.state != waiting, token: r.token}
}

// unlock ends a request, granted or not.
func (m *machine) unlock(r *Request) {
	if m.requests[r.id] != r {
		return
	}
	m.forget(r)
	if m.send(releaseMessage(r.id)) && m.suspendErr == nil {
		m.releasing[r.id] = r
	} else {
		r.Notify(Notice{Kind: Released})
	}
}

// withdraw denies a request if it is still waiting.
func (m *machine) withdraw(r *Request, why error) {
	if m.requests[r.id] == r && r.state == waiting {
		m.forget(r)
		m.send(releaseMessage(r.id))
		r.Notify(Notice{Kind: Denied, Err: why})
	}
}

func (m *machine) forget(r *Request) {
	if r.state != waiting {
		m.held--
	}
	r.state = ended
	m.requestBytes -= r.Size()
	delete(m.requests, r.id)
}

// delivered is called when one of this member's requests is delivered back, before
// the table applies it.
//
// As a ring breaks up, corosync delivers each side's last messages even if one
// from the other side is missing before them. So both sides could grant one lock.
// A request that is delivered in this way comes back slowly. So a slow request is
// granted only after a second message has come back too, which cannot happen
// before a broken view ends.
func (m *machine) delivered(id uint64, now time.Time) {
	if r := m.requests[id]; r != nil && now.Sub(r.asked) > slowEcho {
		r.awaitingEcho = m.send(echoMessage(id))
	}
}

// echoed is called when that second message comes back. It passes on a grant that
// was held back.
func (m *machine) echoed(id uint64) {
	if r, c := m.requests[id], m.table.claims[key{m.index, id}]; r != nil && c != nil {
		if r.awaitingEcho = false; c.held {
			m.decided(c)
		}
	}
}

// decided tells a local client that the table has granted or denied its request.
func (m *machine) decided(c *claim) {
	r := m.requests[c.id]
	switch {
	case c.member != m.index || r == nil || r.state != waiting:
	case !c.held:
		m.forget(r)
		r.Notify(Notice{Kind: Denied, Err: cmp.Or(m.whyBlocked(), ErrBusy)})
	case m.suspendErr == nil && !r.awaitingEcho: // or else it waits for its echo, or for the next view
		r.state, r.token = holding, c.token
		m.held++
		r.Notify(Notice{Kind: Granted, Token: c.token})
	}
}

// confirmReleases reports all pending releases as done. It is called when their
// messages can no longer come back.
func (m *machine) confirmReleases() {
	for _, r := range m.releasing {
		r.Notify(Notice{Kind: Released})
	}
	clear(m.releasing)
}

// suspend stops granting to this member's clients.
func (m *machine) suspend(why error) {
	m.suspendErr = why
	m.confirmReleases()
	m.denyTries(why)
}

func (m *machine) denyTries(why error) {
	for _, r := range m.requests {
		if r.Try {
			m.withdraw(r, why)
		}
	}
}

// beginLeave stops granting for the rest of the membership, and asks for all locks back.
func (m *machine) beginLeave(why error) {
	m.leaving = true
	m.suspend(why)
	for _, r := range m.requests {
		if r.state == holding {
			r.Notify(Notice{Kind: Recalled, Err: why})
		}
	}
}

// loseAll tells all holders that their locks are no longer safe.
func (m *machine) loseAll(why error) {
	for _, r := range m.requests {
		if r.state == holding {
			r.state = losing
			r.Notify(Notice{Kind: Lost, Err: why})
		}
	}
}
