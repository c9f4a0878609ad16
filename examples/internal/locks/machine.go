package locks

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/examples/internal/fence"
)

var (
	errNoQuorum = errors.New("this node is in no quorate view")
	errMissed   = errors.New("the cluster has gone on without this node")
)

// A machine is one member's part in the lock service. It is a plain value,
// without I/O, locks or a clock.
//
// The table is derived from the requests of each member's clients. So no message
// is ever sent again: if a view ends before one is delivered, the state that is
// handed over for the next view includes its effect.
type machine struct {
	requests     map[uint64]*Request
	releasing    map[uint64]*Request // unlocked, and not yet out of the table
	lastID       uint64
	requestBytes int
	held         int   // the requests that are holding or losing
	suspendErr   error // why the clients get no grants, or nil
	leaving      bool

	self      view.Member
	view      *view.View // the view that the table belongs to, or nil
	index     int        // the position of self in that view
	table     table
	decodeErr error // why some member's state is missing from the table, or nil
	announced bool  // the state for a view that has not ended is handed over
	running   bool  // and that view is installed
	unsent    [][]byte
	awaited   []cpg.Member // the processes that hold up the next view, once it is overdue

	fenceState fence.State
	fencer     bool
	fenced     []fence.Action // carried out here, and still pending
}

func newMachine(canFence bool) *machine {
	return &machine{
		requests:   map[uint64]*Request{},
		releasing:  map[uint64]*Request{},
		suspendErr: errNoQuorum,
		fenceState: fence.State{CanFence: canFence},
	}
}

// send queues a message and returns true, unless the state for the next view is
// yet to be handed over and will include its effect.
func (m *machine) send(message []byte) bool {
	if m.announced {
		m.unsent = append(m.unsent, message)
	}
	return m.announced
}

// takeUnsent returns the messages that are due, and the view that they are for.
func (m *machine) takeUnsent() (id view.ID, messages [][]byte) {
	if !m.running {
		return 0, nil
	}
	messages, m.unsent = m.unsent, nil
	return m.view.ID, messages
}

// observe applies any event other than Exchange. An error means that a peer's
// state or message could not be read.
func (m *machine) observe(e *view.Event, now time.Time) error {
	switch e.Kind {
	case view.Connected:
		m.self = e.From
	case view.Installed:
		m.awaited = nil
		return m.install(e.View, e.States)
	case view.Message:
		return m.apply(slices.Index(m.view.Members, e.From), e.Data, now)
	case view.Ended:
		m.end()
	case view.Overdue:
		m.awaited = e.Awaited
		m.denyTries(m.whyBlocked())
	case view.QuorumLost:
		m.fenceState.KeptQuorum = false
		m.loseAll(e.Err)
		m.suspend(e.Err)
	case view.Disconnected:
		m.end()
		m.fenceState.Disconnect()
		m.self, m.view, m.awaited, m.table = view.Member{}, nil, nil, table{token: m.table.token}
	}
	return nil
}

func (m *machine) end() {
	m.announced, m.running, m.unsent = false, false, nil
	m.confirmReleases()
}

// exchange answers an Exchange event.
func (m *machine) exchange(e *view.Event, now time.Time) []byte {
	m.end()
	m.announced = true
	m.fenceState.RecordDepartures(e.Left)
	for _, a := range m.fenced {
		m.send(fencedMessage(a))
	}
	s := state{token: m.table.token, clock: now, fenceState: m.fenceState}
	for id, r := range m.requests {
		c := r.claim()
		r.awaitingEcho = false
		if queued := m.table.claims[key{m.index, id}]; queued != nil && !c.held {
			c.ticket = queued.ticket
		}
		s.claims = append(s.claims, c)
	}
	return s.encode()
}

func (m *machine) install(v *view.View, states []view.State) error {
	var (
		fenceStates []fence.State
		claims      []*claim
		token, base uint64
		sameRing    bool
	)
	m.decodeErr = nil
	for i, theirs := range states {
		s, err := decodeState(theirs.Data, i)
		if err != nil {
			m.decodeErr = fmt.Errorf("nothing is granted, because the state of %v cannot be read: %w", theirs.From, err)
		}
		fenceStates, claims = append(fenceStates, s.fenceState), append(claims, s.claims...)
		token, base = max(token, s.token), max(base, floor(v.Ring.Seq, s.clock))
		sameRing = sameRing || s.fenceState.Stamp.Ring == v.Ring
	}
	if v.Quorate {
		if !sameRing {
			token += unseenGrants
		}
		token = max(token, base)
	}

	newest := fence.Newest(fenceStates)
	for _, c := range claims {
		if fenceStates[c.member].Stamp != newest {
			c.ticket = 0 // its ticket is from an older view's queue
		}
	}
	// A node that was frozen through a partition has had no QuorumLost.
	if m.fenceState.Stamp != newest {
		m.loseAll(errMissed)
	}
	m.fenceState.Install(v, fenceStates)
	m.view, m.index, m.running = v, slices.Index(v.Members, m.self), true
	m.fencer = m.fenceState.Fencer(v, fenceStates) == m.index
	m.pruneFenced()
	if v.Quorate && !m.leaving {
		m.suspendErr = nil
	}
	m.table = table{token: token, decided: m.decided}
	m.table.rebuild(claims, m.mayGrant())
	return m.decodeErr
}

func (m *machine) mayGrant() bool {
	return m.view.Quorate && len(m.fenceState.Pending) == 0 && m.decodeErr == nil
}

// whyBlocked returns the reason why not even a free lock can be granted, or nil.
func (m *machine) whyBlocked() error {
	switch {
	case len(m.awaited) > 0:
		return fmt.Errorf("the next view is waiting for the processes %v", m.awaited)
	case m.suspendErr != nil:
		return m.suspendErr
	case len(m.fenceState.Pending) > 0:
		return fmt.Errorf("node %d has yet to be fenced", m.fenceState.Pending[0].Node)
	}
	return m.decodeErr
}

// apply takes a message from a member.
func (m *machine) apply(member int, message []byte, now time.Time) error {
	switch d := newDecoder(message); d.number() {
	case acquireOp:
		if c := d.claim(member); d.err == nil && !c.held && c.ticket == 0 {
			if member == m.index {
				m.delivered(c.id, now)
			}
			m.table.acquire(c)
			return nil
		}
	case releaseOp:
		if id := d.number(); d.err == nil {
			m.table.release(key{member, id})
			if r := m.releasing[id]; r != nil && member == m.index {
				delete(m.releasing, id)
				r.Notify(Notice{Kind: Released})
			}
			return nil
		}
	case echoOp:
		if id := d.number(); d.err == nil {
			if member == m.index {
				m.echoed(id)
			}
			return nil
		}
	case fencedOp:
		if a := d.action(); d.err == nil {
			m.fenceState.Done(a)
			if m.pruneFenced(); !m.table.open && m.mayGrant() {
				m.table.reopen()
			}
			return nil
		}
	}
	return fmt.Errorf("skipped a message from %v that cannot be read: %.32x", m.view.Members[member], message)
}

// actions returns the fences that this member should be carrying out.
func (m *machine) actions() []fence.Action {
	if !m.fencer || m.suspendErr != nil {
		return nil
	}
	return m.fenceState.Pending
}

// fenceSucceeded records that a fence command has succeeded, and tells the other
// members.
func (m *machine) fenceSucceeded(a fence.Action) {
	m.fenced = append(m.fenced, a)
	m.send(fencedMessage(a))
}

func (m *machine) pruneFenced() {
	m.fenced = slices.DeleteFunc(m.fenced, func(a fence.Action) bool { return !slices.Contains(m.fenceState.Pending, a) })
}
