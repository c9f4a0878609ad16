package core

import (
	"github.com/go-corosync/corosync/cpg/lock/internal/table"
	"github.com/go-corosync/corosync/internal/errs"
)

// This file passes the table's decisions on to the member's own callers.

// cameBack takes a message of this member, before the table applies it.
//
// As a ring breaks up, corosync delivers each side's last messages even if one from the
// other side is missing before them. So both sides could grant one lock. A request that is
// delivered in this way comes back slowly, or behind a renewal that does. So such a request
// is granted only after a barrier, which is a second message, has come back too. That cannot
// happen before a broken view ends. The same goes for a conversion that overtakes others, since
// a side that has missed it could grant to them.
func (c *Core) cameBack(m *message) {
	s := &c.callers
	if m.block != nil && len(s.writes) > 0 {
		s.writes = s.writes[1:]
	}
	r := s.requests[m.id]
	switch {
	case r == nil:
	case m.op == barrierOp && r.barriers > 0:
		r.barriers--
		c.listReady(r)
	case m.op == convertOp && r.want != 0 && c.ownClaim(r) != nil && c.ownClaim(r).Contended():
		c.sendBarrier(r)
	case m.op == acquireOp, m.op == convertOp && r.want != 0:
		s.returned = append(s.returned, r)
	}
}

func (c *Core) sendBarrier(r *Request) {
	r.barriers++
	c.send(message{op: barrierOp, id: r.ID})
}

// takeChanges follows each change of the table.
func (c *Core) takeChanges() {
	changed := c.table.Changed
	for _, claim := range changed {
		c.out.Names = append(c.out.Names, claim.Name)
		if claim.Held {
			c.noteHolder(claim.Owner)
		}
		if claim.Owner != c.index {
			continue
		}
		switch r := c.callers.requests[claim.ID]; {
		case r == nil:
		case !claim.Refused:
			c.listReady(r)
		case c.table.IsOpen():
			r.dropped = true
			c.Unlock(r, ErrTaken)
		case c.suspended == nil && c.waitsForFirstView():
			r.dropped, c.callers.tries = true, append(c.callers.tries, r)
		default:
			r.dropped = true
			c.Unlock(r, c.unavailable())
		}
	}
	clear(changed)
	if c.table.Changed = changed[:0]; cap(changed) > 1<<12 {
		c.table.Changed = nil
	}
}

// waitsForFirstView reports whether only time keeps the table closed, and no fence or member.
func (c *Core) waitsForFirstView() bool {
	for _, s := range c.memory.suspects {
		if s.is(unknownLocks) && (s.is(fenceDue) || !s.is(mayReturn|hungUp) || s.Fence && c.isAway(s)) {
			return false
		}
	}
	return c.view.Quorate && c.unreadable == nil
}

// retryTries asks again for the tries that have waited, once they can have an answer.
func (c *Core) retryTries() {
	if s := &c.callers; c.table.IsOpen() || !c.waitsForFirstView() {
		for _, r := range s.tries {
			if r.state == waiting {
				c.sendAcquire(r)
			}
		}
		s.tries = nil
	}
}

func (c *Core) listReady(r *Request) {
	if !r.listed {
		r.listed, c.callers.ready = true, append(c.callers.ready, r)
	}
}

func (c *Core) retryDelayed() {
	s := &c.callers
	s.ready, s.delayed, s.retryAt = append(s.ready, s.delayed...), nil, 0
}

// failDelayed ends the requests whose grants have waited for something that has failed.
func (c *Core) failDelayed(why error) {
	for _, r := range c.callers.delayed {
		c.Withdraw(r, errs.Mark(why, ErrUnavailable))
	}
	c.retryDelayed()
}

func (c *Core) informCallers() {
	s := &c.callers
	for _, r := range s.returned {
		if (r.state == waiting && !r.dropped || r.want != 0) && (c.now-r.asked > slowEcho || r.asked < c.lease.lateAt) {
			c.sendBarrier(r)
		}
	}
	if s.retryAt != 0 && c.reached(s.retryAt) {
		c.retryDelayed()
	}
	for _, r := range s.ready {
		r.listed = false
		if claim := c.ownClaim(r); c.phase == running && r.state != ended && claim != nil && claim.Serial == r.serial {
			c.inform(r, claim)
		}
	}
	if s.retryAt != 0 {
		c.reached(s.retryAt)
	}
	clear(s.returned)
	clear(s.ready)
	s.returned, s.ready = s.returned[:0], s.ready[:0]
}

func (c *Core) inform(r *Request, claim *table.Claim) {
	switch {
	case r.state == waiting:
		if claim.Held && c.mayPassOn(r, claim) {
			r.state, r.Token, r.Block = holding, claim.Token, c.table.Block(r.Name)
			c.callers.held++
			c.stats.Grants++
			c.notify(Decided, r, nil)
		}
	case r.want == 0, claim.Want != 0:
	case !claim.Mode.Covers(r.want):
		c.endConversion(r, ErrDeadlock)
	case c.mayPassOn(r, claim):
		r.Mode, r.Token, r.Wanted = r.want, claim.Token, false
		if !r.Written {
			r.Block = c.table.Block(r.Name)
		}
		c.endConversion(r, nil)
		if r.Mode != claim.Mode {
			c.sendConvert(r, r.Mode, nil)
			return
		}
	}
	if r.state == holding && claim.Wanted && !r.Wanted {
		r.Wanted = true
		c.notify(Wanted, r, nil)
	}
}

// mayPassOn reports whether a caller may learn of a grant now.
func (c *Core) mayPassOn(r *Request, claim *table.Claim) bool {
	s := &c.callers
	switch due := c.tokenDue(claim.Token); {
	case c.suspended != nil, r.barriers > 0, claim.Lost:
		return false // The next view, or the barrier, brings it back.
	case c.lease.expiry == 0, !c.isOnDisk(claim):
	case c.now < due:
		if s.retryAt == 0 || due < s.retryAt {
			s.retryAt = due
		}
	case c.cfg.Terms.Guard && (s.guard == 0 || s.guardErr != nil):
		s.awaitsGuard, s.guard = true, 0
	default:
		return true
	}
	r.listed, s.delayed = true, append(s.delayed, r)
	return false
}
