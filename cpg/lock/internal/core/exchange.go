package core

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/table"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

// This file leads from one view to the next.

// A memory is what a member knows of earlier views.
type memory struct {
	// lineage names a run of quorate views of which each had a member with an unbroken
	// lease from the one before. A later view of the run knows all that an earlier one did.
	lineage uint64
	last    viewName // the last quorate view
	// unbroken is set if this member has had a lease ever since then. No view that it does
	// not know can have granted anything, since that would have waited for the lease.
	unbroken bool
	suspects []*suspect
	// allTold is set if the last view has all nodes, so that any earlier member that is not
	// in the group has lost its connection.
	allTold bool

	members       []view.Member // those that become suspects if they go
	foreign       []view.Member // those of them with a release that shares no view with this one
	announced     []viewName    // the views since the last installed one
	announcedRing ipc.RingID
	grantRing     ipc.RingID // the first quorate ring that the table may not be the last word of
}

type viewName struct {
	ring ipc.RingID
	id   view.ID
}

// track notes members that may be granted locks.
func (c *Core) track(members []view.Member, foreign bool) {
	for _, m := range members {
		if !slices.Contains(c.memory.members, m) {
			c.memory.members = append(c.memory.members, m)
		}
		if foreign && !slices.Contains(c.memory.foreign, m) {
			c.memory.foreign = append(c.memory.foreign, m)
		}
	}
}

// Remembers reports whether this member has followed all quorate views.
func (c *Core) Remembers() bool { return c.memory.unbroken }

// Exchange answers that event with this member's state. Of the processes that the view
// leaves out, frozen are those that have joined through package lock.
func (c *Core) Exchange(e *view.Event, frozen []cpg.Member, now time.Duration, clock time.Time) []byte {
	c.advance(now)
	c.noteRing(e.View)
	m := &c.memory
	// A member that loses quorum during an exchange does not install the view, but others can.
	missed := m.unbroken && len(m.announced) > 0 && c.suspended != nil
	c.suspectDeparted(e, missed)
	c.endView()
	if !e.View.Quorate {
		c.loseQuorum(errNoQuorum)
	} else if m.unbroken { // If the ring breaks, the other side may install this view.
		c.track(e.View.Members, false)
	}
	m.unbroken, m.announcedRing = m.unbroken && !missed, e.View.Ring
	m.announced = append(m.announced, viewName{e.View.Ring, e.View.ID})
	c.phase, c.lease.due = announced, c.lease.due || c.lease.proof.at == 0
	c.updateRecord()

	s := state{
		process: c.cfg.Process, Terms: c.announcedTerms(), clock: clock, nodes: c.cluster.Nodes,
		lineage: m.lineage, last: m.last, unbroken: m.unbroken, suspects: m.suspects, fences: c.fencing.fences,
		record: c.disk.found.Record, frozen: frozen, longest: c.disk.wanted.Longest,
	}
	_, s.token = c.table.Tokens()
	// The owner has waited for the clock to pass a mark that was just ahead of it, so this
	// matters only if the ring sequence or the clock has gone back.
	if mark := c.disk.found.Mark; e.View.Quorate && mark > floor(e.View.Ring.Seq, clock.Truncate(time.Microsecond)) {
		s.token = max(s.token, mark)
	}
	s.claims, s.blocks = c.handOverRequests()
	return s.encode()
}

// Install takes that event. If trusted is false, quorum has been lost since, and the
// callers get no grants. An error means that a member's state could not be read.
func (c *Core) Install(e *view.Event, trusted bool, now time.Duration) error {
	c.advance(now)
	m, v := &c.memory, e.View
	c.view, c.installedAt, c.index, c.phase, c.overdue = v, c.now, slices.Index(v.Members, c.self), running, nil
	states := c.decodeStates(e.States)
	best := slices.MaxFunc(states, compareStates)
	if c.lease.expiry != 0 && best.last != m.last && !slices.Contains(m.announced, best.last) {
		c.loseLease(errMissed) // Its lease would protect it, unless a fence has been taken for done.
	}
	m.members, m.foreign, m.announced, m.grantRing = slices.Clone(v.Members), nil, nil, ipc.RingID{}
	unknownWriter := !best.unbroken
	if v.Quorate {
		unknownWriter = c.mergeSuspects(states, &best) || unknownWriter
		m.last, m.grantRing, m.unbroken = viewName{v.Ring, v.ID}, v.Ring, c.lease.expiry != 0
		c.disk.found.Record = Record{}
		if trusted && c.closed == nil {
			c.suspended = nil
		}
	} else {
		m.suspects = slices.DeleteFunc(m.suspects, c.answersForItself)
	}
	c.buildTable(states, &best, unknownWriter)
	c.installFences(states)
	c.forgetPeers()
	c.extendLease()
	c.installRequests()
	c.updateRecord()
	c.stats.Views++
	return c.unreadable
}

// decodeStates also makes the members the first owners. A state that cannot be read is empty.
func (c *Core) decodeStates(handed []view.State) []state {
	states := make([]state, len(handed))
	before := c.unreadable
	c.owners, c.unreadable = nil, nil
	for i, theirs := range handed {
		s, err := decodeState(theirs.Data, i)
		if err != nil {
			c.unreadable = unreadable("the state", theirs.From, err)
		} else if theirs.From != c.self {
			if p := c.peer(theirs.From); p.number == 0 {
				p.heardAt(c.now, s.process, s.Terms, s.Lease-ackMargin)
			}
		}
		states[i] = s
		c.noteTerms(s.Terms)
		c.owners = append(c.owners, owner{Member: theirs.From, process: s.process, canFence: s.Fence})
	}
	if c.unreadable != nil && (before == nil || before.Error() != c.unreadable.Error()) {
		c.log(slog.LevelWarn, "nothing is granted beside a member of another release", slog.Any("cause", c.unreadable))
	}
	return states
}

// compareStates orders states by how much they know.
func compareStates(a, b state) int {
	return cmp.Or(cmp.Compare(varint.Bit(a.unbroken), varint.Bit(b.unbroken)), cmp.Compare(a.last.ring.Seq, b.last.ring.Seq), cmp.Compare(a.last.id, b.last.id))
}

// answersForItself reports whether a suspect is back, and so has handed over what it holds.
func (c *Core) answersForItself(s *suspect) bool {
	return !s.is(fenceDue) && slices.ContainsFunc(c.owners, func(o owner) bool { return o.Member == s.Member || o.process != 0 && o.process == s.process })
}

// mergeSuspects works out whom a quorate view waits for. All members come to the same result.
// It reports whether a directory has cleared a suspect, which may have written value blocks.
func (c *Core) mergeSuspects(states []state, best *state) (cleared bool) {
	m, v := &c.memory, c.view
	own := memory{suspects: m.suspects, lineage: m.lineage}
	m.suspects = nil
	var longest, ofMembers Terms
	var nodes []ipc.NodeID
	for i := range states {
		s := &states[i]
		ofMembers, longest, nodes = ofMembers.merge(s.Terms), longest.merge(s.longest), append(nodes, s.nodes...)
		// A minority suspects the majority's members, which may have left in good order since.
		if !slices.ContainsFunc(states, func(o state) bool { return s.lineage != 0 && o.lineage == s.lineage && compareStates(o, *s) > 0 }) {
			for _, theirs := range s.suspects {
				m.add(theirs)
			}
		}
	}
	for i := range states {
		c.addRecord(&states[i].record, v.Members[i].Node, states, best)
	}
	m.suspects = slices.DeleteFunc(m.suspects, c.answersForItself)
	before := len(m.suspects)
	m.suspects = slices.DeleteFunc(m.suspects, func(s *suspect) bool { return c.isClearedByItsDir(s, states) })
	cleared = len(m.suspects) < before
	for _, s := range m.suspects {
		longest = longest.merge(s.Terms)
	}
	longest = longest.merge(ofMembers)
	if m.lineage = best.lineage; !best.unbroken {
		m.lineage = max(v.Members[0].Incarnation+uint64(v.ID), 1)
		c.suspectAnybody(states, nodes)
	}
	m.allTold = len(nodes) > 0 && !slices.ContainsFunc(nodes, func(n ipc.NodeID) bool { return !slices.Contains(v.Nodes, n) })

	for _, s := range m.suspects {
		if s.is(anybody) {
			s.Terms = longest
		} else if s.Lease == 0 { // Nobody has heard its terms, so nobody knows of a guard.
			s.Terms, s.Guard = longest, false
		}
		s.Fence = s.Fence || ofMembers.Fence && !s.Guard
		s.present = !s.is(hungUp) && slices.Contains(v.Excluded, s.Member.Member)
		switch {
		case s.present, s.is(hungUp):
			s.flags &^= mayReturn
		case !best.unbroken, m.awaitsAnybodyOn(s.Node):
			s.flags |= mayReturn
		}
		if s.Fence && s.mayHold() && !s.is(mayReturn) {
			s.flags |= fenceDue
		}
		s.since = c.now
		if s.is(mayReturn) && own.lineage != m.lineage {
			continue // Its startup grace begins now, however long it has been missed.
		}
		if old := own.find(s.Incarnation); old != nil && old.is(hungUp) == s.is(hungUp) && (s.present || !old.present) {
			s.since = old.since
		}
	}
	m.suspects = slices.DeleteFunc(m.suspects, func(s *suspect) bool {
		return !s.mayHold() && !s.present || s.is(anybody) && !s.is(fenceDue) && c.hasDirOn(s.Node, states)
	})
	return cleared
}

// isClearedByItsDir reports whether a member has taken over a suspect's own directory, and
// knows nothing against it. The suspect would have named itself there before any grant.
func (c *Core) isClearedByItsDir(s *suspect, states []state) bool {
	if s.Dir == 0 || s.is(fenceDue) {
		return false
	}
	for i := range states {
		if heir := &states[i]; heir.Dir == s.Dir && c.view.Members[i].Node == s.Node {
			return !slices.ContainsFunc(heir.record.Holders, func(h Holder) bool { return h.Process == s.process }) &&
				!slices.ContainsFunc(heir.suspects, func(o *suspect) bool { return o.process == s.process })
		}
	}
	return false
}

func (m *memory) awaitsAnybodyOn(node ipc.NodeID) bool {
	return slices.ContainsFunc(m.suspects, func(s *suspect) bool { return s.is(anybody) && s.Node == node })
}

// hasDirOn reports whether a member on a node has a directory. If an earlier member there
// may hold anything, that has named it.
func (c *Core) hasDirOn(node ipc.NodeID, states []state) bool {
	for i := range states {
		if states[i].Dir != 0 && c.view.Members[i].Node == node {
			return true
		}
	}
	return false
}

// addRecord makes suspects of the holders that a member has found in its directory.
func (c *Core) addRecord(r *Record, node ipc.NodeID, states []state, best *state) {
	if slices.ContainsFunc(states, func(s state) bool { return s.unbroken && s.lineage == r.Lineage }) {
		return // Those members have seen what became of them.
	}
	for _, h := range r.Holders {
		s := &suspect{Member: view.Member{Member: cpg.Member{Node: h.Node}, Incarnation: h.Incarnation}, Terms: h.Terms, process: h.Process, flags: unknownLocks | busy}
		switch {
		case h.FenceDue:
			s.flags |= fenceDue
		case h.Node == node && h.Own:
			s.flags |= hungUp // It has let go of the directory.
		case best.unbroken && !c.memory.awaitsAnybodyOn(h.Node):
			continue // The record is from before the present members, who have waited for such holders.
		}
		if old := c.memory.find(s.Incarnation); old == nil || s.is(fenceDue) {
			c.memory.add(s)
		} else if s.is(hungUp) {
			old.flags |= hungUp | busy
		}
	}
}

// suspectAnybody is for a view without memory. Any node may have had a holder until just now.
func (c *Core) suspectAnybody(states []state, nodes []ipc.NodeID) {
	m := &c.memory
	m.suspects = slices.DeleteFunc(m.suspects, func(s *suspect) bool { return s.is(anybody) && !s.is(fenceDue) })
	if len(nodes) == 0 {
		nodes = []ipc.NodeID{0} // Without a node list, this stands for all that are absent.
	}
	for _, node := range slices.Concat(nodes, c.view.Nodes) {
		m.add(&suspect{Member: view.Member{Member: cpg.Member{Node: node}, Incarnation: m.lineage ^ uint64(node)<<32}, flags: unknownLocks | anybody})
	}
	for i := range states {
		for _, p := range states[i].frozen {
			// Even one that was known may have woken, taken locks and frozen again.
			if at := slices.IndexFunc(m.suspects, func(s *suspect) bool { return s.Member.Member == p && !s.is(hungUp) }); at >= 0 {
				m.suspects[at].flags |= unknownLocks
			} else {
				m.add(&suspect{Member: view.Member{Member: p, Incarnation: m.lineage ^ uint64(p.Node)<<32 ^ uint64(p.PID)}, flags: unknownLocks})
			}
		}
	}
}

// buildTable also adds the suspects of a quorate view to the owners.
func (c *Core) buildTable(states []state, best *state, unknownWriter bool) {
	var claims []*table.Claim
	for i := range states {
		s := &states[i]
		claims = slices.Grow(claims, len(s.claims))
		for j := range s.claims {
			if s.last != best.last {
				s.claims[j].Ticket = 0 // It is from an older view's queue.
			}
			claims = append(claims, &s.claims[j])
		}
	}
	for _, s := range c.memory.suspects {
		if !c.view.Quorate {
			break // Members differ in their suspects.
		}
		s.owner, unknownWriter = len(c.owners), unknownWriter || s.is(unknownLocks)
		c.owners = append(c.owners, owner{Member: s.Member})
		for i, claim := range s.claims {
			claim.Key, claim.Lost = table.Key{Owner: s.owner, ID: uint64(i)}, true
			claims = append(claims, &claim)
		}
	}
	c.table = table.New(claims, len(c.owners), firstToken(c.view, states), c.mayOpen())
	for i := range states {
		for _, b := range states[i].blocks {
			if states[i].last == best.last {
				c.table.Restore(b.name, b.Block)
			}
		}
	}
	if unknownWriter {
		c.table.InvalidateUnguarded()
	}
	for _, claim := range claims {
		c.table.InvalidateIfLost(claim)
	}
}
