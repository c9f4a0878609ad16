package core

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/table"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
)

// This file decides whom a member waits for, and for how long.

// noticeTime is what a process that runs needs to see that its connection has ended.
const noticeTime = 100 * time.Millisecond

// A suspect is a member that takes no part any more, has not left in good order, and
// may still be at work. Its incarnation names it.
type suspect struct {
	view.Member
	Terms
	process uint64
	claims  []table.Claim // what it is known to hold
	flags   suspectFlags

	// These are not handed over.
	since    time.Duration // when this member learnt of it
	owner    int           // its index in the table
	present  bool          // Its process is still in the group.
	reported bool          // This member has said that its time is up.
}

type suspectFlags uint64

const (
	unknownLocks suspectFlags = 1 << iota // It may hold any lock.
	hungUp                                // Its connection has ended on a node that runs on, so it has been told.
	fenceDue                              // Only a fence ends the wait.
	mayReturn                             // It was missing at a view without memory, or has died idle between two rings. Its fence can wait.
	anybody                               // It stands for whoever may have been on its node before such a view.
	busy                                  // It is known to have held or awaited locks.
)

func (s *suspect) is(f suspectFlags) bool { return s.flags&f != 0 }
func (s *suspect) mayHold() bool          { return s.is(unknownLocks) || len(s.claims) > 0 }

func (m *memory) find(incarnation uint64) *suspect {
	if i := slices.IndexFunc(m.suspects, func(s *suspect) bool { return s.Incarnation == incarnation }); i >= 0 {
		return m.suspects[i]
	}
	return nil
}

// add enters a suspect. Of two reports on one, the worse counts.
func (m *memory) add(s *suspect) {
	old := m.find(s.Incarnation)
	if old == nil {
		m.suspects = append(m.suspects, s)
		return
	}
	old.flags = (old.flags|s.flags)&^hungUp | old.flags&s.flags&hungUp
	old.Terms, old.PID, old.process = old.merge(s.Terms), max(old.PID, s.PID), max(old.process, s.process)
	old.since, old.claims = max(old.since, s.since), slices.Concat(old.claims, s.claims)
	slices.SortStableFunc(old.claims, func(a, b table.Claim) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(b.Mode, a.Mode)) })
	old.claims = slices.CompactFunc(old.claims, func(a, b table.Claim) bool {
		return a.ID == b.ID && (a.Mode.Covers(b.Mode) || b.Mode.Covers(a.Mode))
	})
}

// suspectOf returns what this member knows of another.
func (c *Core) suspectOf(m view.Member) *suspect {
	s := &suspect{Member: m, since: c.now}
	if p := c.lease.peers[m.Incarnation]; p != nil {
		s.Terms, s.process = p.Terms, p.process
	}
	if m == c.self {
		s.Terms, s.process = c.terms(), c.cfg.Process
	}
	i := slices.IndexFunc(c.owners, func(o owner) bool { return o.Member == m })
	if i < 0 || i >= len(c.view.Members) {
		return s
	}
	if c.owners[i].process == 0 {
		s.flags |= unknownLocks | busy
	}
	for _, claim := range c.table.Owned(i) {
		if claim.Mode == table.Null && claim.Want == 0 {
			continue
		}
		if s.flags |= busy; claim.Held && claim.Mode != table.Null {
			s.claims = append(s.claims, table.Claim{
				Key: claim.Key, Name: claim.Name, Value: claim.Value, Mode: claim.Mode, PID: claim.PID, Token: claim.Token, Held: true,
			})
		}
	}
	return s
}

// suspectDeparted makes suspects of the members that an exchange lacks.
func (c *Core) suspectDeparted(e *view.Event, missed bool) {
	m := &c.memory
	for _, member := range m.members {
		if slices.Contains(e.View.Members, member) {
			continue
		}
		s := c.suspectOf(member)
		inStep := m.grantRing == e.View.Ring || follows(e.View.Ring, m.grantRing) && slices.Contains(e.View.Nodes, member.Node)
		if unseenGrants := m.grantRing != (ipc.RingID{}) && (missed || !inStep); unseenGrants || slices.Contains(m.foreign, member) {
			s.flags |= unknownLocks
		}
		if s.mayHold() || slices.Contains(e.View.Excluded, member.Member) {
			m.add(s)
		}
	}
	m.members = slices.DeleteFunc(m.members, func(member view.Member) bool { return !slices.Contains(e.View.Members, member) })
	for _, d := range e.Left {
		if d.Reason == cpg.ReasonLeave {
			c.invalidateWrites(d.Incarnation)
		}
		switch s := m.find(d.Incarnation); {
		case s == nil:
		case d.Reason == cpg.ReasonLeave && !s.is(fenceDue):
			m.suspects = slices.DeleteFunc(m.suspects, func(o *suspect) bool { return o == s })
		case d.Reason == cpg.ReasonProcDown && e.View.Ring == m.announcedRing:
			s.flags, s.since = s.flags|hungUp, c.now
		case d.Reason == cpg.ReasonProcDown && len(s.claims) == 0:
			// Corosync can miss a restart of its daemon between two rings, so it may have had
			// unseen grants. But its successor gets the time to bring its directory.
			s.flags |= mayReturn
		}
	}
}

// invalidateWrites is for a member that has left. If the table still has it as a writer, its
// last value may not have arrived.
func (c *Core) invalidateWrites(incarnation uint64) {
	i := slices.IndexFunc(c.owners, func(o owner) bool { return o.Incarnation == incarnation })
	if i < 0 || c.table.Holding(i) == 0 {
		return
	}
	for _, claim := range c.table.Owned(i) {
		if claim.Mode.Writes() {
			c.table.Write(claim.Key, table.Block{Invalid: true})
		}
	}
}

// suspectBusyMembers is called at the end of a connection, after which this member cannot
// see others die. It leaves the idle ones to the wait of a view without memory.
func (c *Core) suspectBusyMembers() {
	m := &c.memory
	if c.closed == nil || !c.callers.promised || !c.disk.quorateAtClose { // After a leave, the others see to them.
		for _, member := range m.members {
			if s := c.suspectOf(member); member != c.self && s.is(busy) {
				s.flags |= unknownLocks
				m.add(s)
			}
		}
	}
	m.members, m.foreign, m.announced, m.grantRing = nil, nil, nil, ipc.RingID{}
	c.updateRecord()
}

// nextReport returns the message that ends the wait for a suspect, and the moment from
// which a proof lets this member send it.
func (c *Core) nextReport(s *suspect) (op uint64, at time.Duration) {
	l := &c.lease
	switch {
	case s.reported, s.is(fenceDue), !s.mayHold():
		return 0, never
	case s.Fence && c.isAway(s):
		return dueOp, s.since + c.cfg.StartupGrace
	case s.present && !s.Guard && !s.Fence:
		return 0, never // Nothing has stopped it.
	case s.Guard || s.Fence || s.SharesLease: // The end of its connection does not stop its work.
	case s.is(hungUp):
		return expiredOp, s.since + stretch(noticeTime+s.StopTime)
	case s.is(anybody) && c.memory.allTold:
		return expiredOp, max(s.since, l.ringSince) + stretch(noticeTime+s.StopTime)
	}
	lastProof, terms := max(s.since, l.ringSince), s.Terms
	if s.is(hungUp) { // It has no proof from after that, in whatever ring its node is now.
		lastProof = s.since
	}
	if p := l.peers[s.Incarnation]; p != nil {
		if terms = terms.merge(p.Terms); l.ringSince < p.trustedUntil {
			lastProof = 0
		}
		lastProof = max(lastProof, p.heard)
	}
	if s.Fence && !s.is(anybody) {
		return dueOp, lastProof + terms.takeover()
	}
	return expiredOp, lastProof + terms.takeover()
}

// isAway reports whether a suspect's node is outside the ring.
func (c *Core) isAway(s *suspect) bool { return s.Node != 0 && !slices.Contains(c.view.Nodes, s.Node) }

// report tells all members whose time is up. That needs a proof of a later moment, since
// this ring may have broken, and the suspect may be renewing in another. It returns the
// next moment that needs one.
func (c *Core) report() (wanted time.Duration) {
	wanted = never
	if c.phase != running || c.suspended != nil || c.lease.expiry == 0 {
		return wanted
	}
	isUp := func(at time.Duration) bool {
		if c.lease.proof.at < at {
			wanted = min(wanted, at)
		}
		return c.lease.proof.at >= at
	}
	for _, s := range c.memory.suspects {
		if op, at := c.nextReport(s); isUp(at) {
			s.reported = true
			c.send(message{op: op, id: s.Incarnation})
		}
	}
	for i := range c.view.Members {
		o := &c.owners[i]
		if p := c.lease.peers[o.Incarnation]; p != nil && !o.silent && !o.reported && isUp(p.heard+stretch(p.Lease)) {
			o.reported = true
			c.send(message{op: silentOp, id: o.Incarnation})
		}
	}
	return wanted
}

// silence takes the report that a member has stopped renewing.
func (c *Core) silence(incarnation uint64) {
	i := slices.IndexFunc(c.view.Members, func(m view.Member) bool { return m.Incarnation == incarnation })
	if i < 0 || c.owners[i].silent {
		return
	}
	member := c.view.Members[i]
	s := c.suspectOf(member)
	s.owner, s.present, s.Fence = i, true, s.Fence || c.fencing.anyCanFence && !s.Guard
	c.owners[i].silent = true
	c.memory.add(s)
	c.memory.members = slices.DeleteFunc(c.memory.members, func(m view.Member) bool { return m == member })
	c.table.Suspend(i)
	if i != c.index {
		c.log(slog.LevelWarn, "a member has stopped renewing its lease, and is granted nothing more", slog.Any("member", member), slog.Int("locks", len(s.claims)))
	} else {
		c.log(slog.LevelWarn, "this member was silent for longer than its lease, and asks for a new view")
		c.loseLease(errSilent)
		c.out.NewView = true
	}
	if s.Fence && s.mayHold() {
		c.requireFence(incarnation)
	}
	c.assignFences()
}

// requireFence makes a suspect's fence due.
func (c *Core) requireFence(incarnation uint64) {
	if s := c.memory.find(incarnation); s != nil && !s.is(fenceDue) {
		s.flags |= fenceDue
		c.assignFences()
		c.updateRecord()
	}
}

// dropSuspect ends the wait for a suspect. A wait never replaces a fence that is due.
func (c *Core) dropSuspect(incarnation uint64, fenced bool) {
	s := c.memory.find(incarnation)
	if s == nil || s.is(fenceDue) && !fenced {
		return
	}
	c.memory.suspects = slices.DeleteFunc(c.memory.suspects, func(o *suspect) bool { return o == s })
	if c.view.Quorate && len(s.claims) > 0 {
		c.log(slog.LevelInfo, "the locks of a lost member pass on", slog.Any("member", s.Member), slog.Bool("fenced", fenced))
		for _, claim := range c.table.Owned(s.owner) {
			c.table.Release(claim.Key)
		}
	}
	if !c.table.IsOpen() && c.mayOpen() {
		c.table.Open()
	}
	c.retryTries()
	c.assignFences()
	c.updateRecord()
}

func (c *Core) mayOpen() bool {
	return c.view.Quorate && c.unreadable == nil && !slices.ContainsFunc(c.memory.suspects, func(s *suspect) bool { return s.is(unknownLocks) })
}
