package core

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/table"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/ipc"
)

// A State is that of package lock, with the same numbers.
type State int

// Package lock says what these mean.
const (
	Disconnected State = iota
	Changing
	Inquorate
	Incompatible
	Fencing
	Granting
	Waiting
	Failing
)

// A Status has the fields of that of package lock.
type Status struct {
	State                     State
	Err                       error
	Self                      view.Member
	View                      view.ID
	Members                   []view.Member
	Excluded, Silent, Awaited []cpg.Member
	Fencing                   []ipc.NodeID
}

// Stats has the fields of that of package lock.
type Stats struct {
	Grants, Losses, Renewals, Views, Fences, FenceFailures uint64
	Held, Waiting                                          int
	Lease                                                  time.Duration
}

// Stats returns the totals so far.
func (c *Core) Stats() Stats {
	s := c.stats
	s.Held, s.Waiting, s.Lease = c.callers.held, len(c.callers.requests)-c.callers.held, c.terms().Lease
	return s
}

// Status returns the present status.
func (c *Core) Status() Status {
	s := Status{Fencing: c.Fencing()}
	s.State, s.Err = c.state()
	if c.phase != disconnected {
		s.Self = c.self
	}
	if c.overdue != nil {
		s.Awaited = slices.Clone(c.overdue.Awaited)
	}
	if c.view == nil {
		return s
	}
	s.View, s.Members = c.view.ID, slices.Clone(c.view.Members)
	for _, o := range c.owners {
		if o.silent {
			s.Silent = append(s.Silent, o.Member.Member)
		}
	}
	for _, suspect := range c.memory.suspects {
		if p := suspect.Member.Member; suspect.present && slices.Contains(c.view.Excluded, p) {
			if s.Excluded = append(s.Excluded, p); suspect.is(unknownLocks) {
				s.Awaited = append(s.Awaited, p)
			}
		}
	}
	return s
}

// state also returns why some or all locks cannot be granted.
func (c *Core) state() (State, error) {
	switch {
	case c.closed != nil, c.phase == disconnected, errors.Is(c.suspended, ipc.ErrDisconnected) && c.view != nil:
		return Disconnected, cmp.Or(c.closed, c.suspended)
	case c.overdue != nil && c.overdue.Err != nil:
		return Incompatible, Reason(c.overdue.Err)
	case c.overdue != nil && (c.suspended == nil || c.view == nil):
		return Changing, fmt.Errorf("the next view is waiting for the processes %v", c.overdue.Awaited)
	case c.view == nil:
		return Changing, c.suspended
	case c.suspended != nil:
		return Inquorate, c.suspended
	case c.phase != running:
		return Changing, nil
	case c.unreadable != nil:
		return Incompatible, c.unreadable
	}
	if nodes := c.Fencing(); len(nodes) > 0 {
		return Fencing, fmt.Errorf("node %d has yet to be fenced", nodes[0])
	}
	if err := cmp.Or(c.disk.err, c.callers.guardErr); err != nil {
		return Failing, err
	}
	for _, s := range c.memory.suspects {
		if s.mayHold() && s.Fence && c.isAway(s) {
			return Waiting, fmt.Errorf("node %d is absent, and is fenced unless it comes within the startup grace of %v", s.Node, c.cfg.StartupGrace)
		}
	}
	for _, s := range c.memory.suspects {
		if s.mayHold() {
			return Waiting, whyAwaited(s)
		}
	}
	if c.lease.expiry == 0 {
		return Waiting, errors.New("this member has no lease, since its renewals are not confirmed")
	}
	return Granting, nil
}

// logWait says once why locks wait, when that has lasted for a second.
func (c *Core) logWait() {
	switch {
	case c.phase != running:
	case c.suspended != nil, c.lease.expiry != 0 && !slices.ContainsFunc(c.memory.suspects, (*suspect).mayHold):
		c.logWaitAt = 0
	default:
		if c.logWaitAt = cmp.Or(c.logWaitAt, c.now+time.Second); c.reached(c.logWaitAt) {
			if state, why := c.state(); state == Waiting { // The other states have lines of their own.
				c.logWaitAt = never
				c.log(slog.LevelInfo, "locks have to wait", slog.Any("cause", why))
			}
		}
	}
}

func whyAwaited(s *suspect) error {
	switch {
	case s.is(anybody):
		return errors.New("no member remembers an earlier view, so its holders are given time to stop")
	case s.present && !s.Guard:
		return fmt.Errorf("node %d (pid %d) does not answer, and keeps its locks until it wakes or ends", s.Node, s.PID)
	}
	return fmt.Errorf("the holders on node %d are given time to stop", s.Node)
}

// unavailable is the error of a request that does not wait.
func (c *Core) unavailable() error {
	switch _, why := c.state(); {
	case why == nil:
		return ErrUnavailable
	case c.closed != nil:
		return why
	default:
		return errs.Mark(why, ErrUnavailable)
	}
}

func (c *Core) isOwnLostLock(name string) bool {
	for claim := range c.table.Named(name) {
		if r := c.callers.requests[claim.ID]; claim.Owner == c.index && r != nil && r.state == losing {
			return true
		}
	}
	return false
}

// Explain adds to the end of a wait what it was waiting for. The request may be nil.
func (c *Core) Explain(err error, r *Request) error {
	if r != nil {
		err = fmt.Errorf("%w while waiting for the lock %q", err, r.Name)
		if c.isOwnLostLock(r.Name) {
			return fmt.Errorf("%w, which this process has lost and must unlock first", err)
		}
		for claim := range c.table.Named(r.Name) {
			if claim.Held && claim != c.ownClaim(r) && !claim.Mode.Admits(r.Mode.With(max(r.want, table.Null))) {
				err = fmt.Errorf("%w, which node %d (pid %d) holds", err, c.owners[claim.Owner].Node, cmp.Or(claim.PID, c.owners[claim.Owner].PID))
				break
			}
		}
	}
	if _, why := c.state(); why != nil {
		return fmt.Errorf("%w: %w", err, why)
	}
	return err
}

// Table returns the table of the last view, which must only be read.
func (c *Core) Table() *table.Table { return c.table }

// Owner returns the member that has made a claim of that table.
func (c *Core) Owner(claim *table.Claim) view.Member { return c.owners[claim.Owner].Member }

// Leader returns the Exclusive holder of a lock, or nil if there is none or this member
// cannot tell.
func (c *Core) Leader(name string) (leader *table.Claim) {
	for claim := range c.table.Named(name) {
		if !claim.Held || c.suspended != nil {
			break
		}
		if claim.Mode == table.Exclusive && !claim.Lost && (leader == nil || claim.Token > leader.Token) {
			leader = claim
		}
	}
	return leader
}
