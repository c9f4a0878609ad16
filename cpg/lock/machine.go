package lock

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/fence"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/fifo"
)

// A machine is one member's part in the lock service. It is a plain value,
// without I/O, locks or a clock.
//
// The table is derived from the requests of each member's clients. So no message
// is ever sent again: if a view ends before one is delivered, the state that is
// handed over for the next view includes its effect.
type machine struct {
	requests     map[uint64]*request
	lastID       uint64
	requestBytes int
	held         int   // the requests that are holding or losing
	suspendErr   error // why the clients get no grants, or nil
	closeErr     error // why there will be no further grant, or nil
	doubting     bool  // quorum is in doubt, and the holders have not been told

	self      view.Member
	view      *view.View    // the view that the table belongs to, or nil
	index     int           // the position of self in that view
	owners    []view.Member // its members, and then its absentees
	table     table
	decodeErr error        // why some member's state is missing from the table, or nil
	announced bool         // the state for a view that has not ended is handed over
	running   bool         // and that view is installed
	awaited   []cpg.Member // the processes that hold up the next view, once it is overdue
	tooOldErr error        // set if they do so because their release is too old
	absentees []absentee
	// registered are the processes that were found in the register since the last quorate view.
	registered map[cpg.Member]bool
	// exchanging is set from an Exchange to the next Installed. If quorum is lost in
	// between, others can install a view that this member does not, and missedView is set.
	exchanging, missedView bool

	unsent fifo.Queue[message]
	// These count this member's messages: all so far, and those that have come back
	// or whose view has ended.
	queued, settled uint64

	// origin names the unbroken series of quorate views that this member's state
	// comes from, or is 0. The members of a series have seen each other's deaths.
	origin     uint64
	fenceState fence.State
	fencers    fence.Rotation
	fenced     []fence.Action // carried out or confirmed here, and still pending

	disk      disk
	observers map[string][]*observer
}

func newMachine(canFence bool) *machine {
	return &machine{
		requests:   map[uint64]*request{},
		registered: map[cpg.Member]bool{},
		observers:  map[string][]*observer{},
		suspendErr: errNoViewYet,
		fenceState: fence.State{CanFence: canFence},
	}
}

// send queues a message, unless the state for the next view is yet to be handed
// over and will include its effect.
func (m *machine) send(msg message) {
	if m.announced {
		m.unsent.Push(msg)
		m.queued++
	}
}

// nextMessage appends the next message for the view to b, if one is due.
func (m *machine) nextMessage(b []byte) (_ []byte, ok bool) {
	if !m.running || m.unsent.Len() == 0 {
		return b, false
	}
	msg := m.unsent.Pop()
	return msg.append(b), true
}

// observe applies an event. It ignores Exchange, Installed and QuorumLost, which have
// methods of their own. An error means that a peer's message could not be read.
func (m *machine) observe(e *view.Event, now time.Time) error {
	switch e.Kind {
	case view.Connected:
		m.self = e.From
	case view.Message:
		return m.apply(slices.Index(m.view.Members, e.From), e.Data, now)
	case view.Ended:
		m.endView()
	case view.Overdue:
		m.awaited, m.tooOldErr = e.Awaited, reason(e.Err)
		if len(e.Joined) > 0 { // They have granted locks of their own, and no view will settle who keeps them.
			m.loseAll(e.Err)
		}
		m.denyTries()
	case view.Disconnected:
		m.endView()
		m.loseQuorum(e.Err)
		m.fenceState.Disconnect()
		m.suspectBusyMembers()
		m.self, m.view, m.awaited, m.tooOldErr, m.table = view.Member{}, nil, nil, nil, table{token: m.table.token}
	}
	return nil
}

// endView drops the unsent messages, whose effect the next state includes.
func (m *machine) endView() {
	m.announced, m.running = false, false
	m.unsent, m.settled = fifo.Queue[message]{}, m.queued
}

// loseQuorum stops granting, and tells the holders to stop.
func (m *machine) loseQuorum(why error) {
	m.doubting, m.fenceState.KeptQuorum = false, false
	m.loseAll(why)
	m.suspend(why)
}

// doubtQuorum stops granting, and leaves the holders their locks until the next
// quorate view or loseQuorum.
func (m *machine) doubtQuorum(why error) {
	m.doubting = true
	m.suspend(why)
}

func (m *machine) mayGrant() bool {
	return m.view.Quorate && len(m.fenceState.Pending) == 0 && m.decodeErr == nil && len(m.unknownAbsentees()) == 0
}

// whyBlocked returns the reason why not even a free lock can be granted, or nil.
func (m *machine) whyBlocked() error {
	switch unknown := m.unknownAbsentees(); {
	case m.tooOldErr != nil:
		return m.tooOldErr
	case len(m.awaited) > 0:
		return fmt.Errorf("the next view is waiting for the processes %v", m.awaited)
	case m.suspendErr != nil:
		return reason(m.suspendErr)
	case len(m.fenceState.Pending) > 0:
		return fmt.Errorf("node %d has yet to be fenced", m.fenceState.Pending[0].Node)
	case len(unknown) > 0:
		return fmt.Errorf("the members %v do not answer, and no other knows which locks they hold", unknown)
	}
	return m.decodeErr
}

// unavailable is whyBlocked as the error of a request that does not wait.
func (m *machine) unavailable() error {
	why := m.whyBlocked()
	switch {
	case why == nil:
		return ErrUnavailable
	case errors.Is(why, m.closeErr):
		return why
	}
	return errs.Mark(why, ErrUnavailable)
}

// apply takes a message from a member.
func (m *machine) apply(member int, data []byte, now time.Time) error {
	own := member == m.index
	if own {
		m.settled++
	}
	msg, ok := decodeMessage(data, member)
	if !ok {
		return fmt.Errorf("skipped a message from %v that cannot be read: %.32x", m.view.Members[member], data)
	}
	switch msg.op {
	case acquireOp, acquireModeOp:
		if own {
			m.delivered(msg.claim.id, false, now)
		}
		m.table.acquire(msg.claim)
	case convertOp:
		if c := m.ownClaim(msg.id); own && c != nil {
			m.delivered(msg.id, c.lock.contended(), now)
		}
		m.table.convert(key{member, msg.id}, msg.mode, msg.serial)
	case releaseOp:
		m.table.release(key{member, msg.id})
	case echoOp:
		if own {
			m.echoed(msg.id)
		}
	case fencedOp:
		m.fenceDone(msg.action)
	case relieveOp:
		m.fencers.Advance(msg.action, msg.serial)
	}
	return nil
}

// tickInterval is how often tick is called.
const tickInterval = 2 * time.Second

func (m *machine) tick() {
	if m.running && m.suspendErr == nil {
		m.relieveSlowFencers()
		m.trimRecord()
	}
}
