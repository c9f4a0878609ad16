package core

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

// This file renews the member's own lease, and notes the renewals of the others.

const (
	renewEvery = 750 * time.Millisecond
	// leaseMargin is what a lease has beyond [Cluster.Outage]. When an outage begins, the
	// last proof can be two renewals old, and after it the next takes two round trips.
	leaseMargin = 3600 * time.Millisecond
	// A member needs a peer's acknowledgements until that has been silent for its window. A long
	// one is its lease less ackMargin: the last of them is a renewal old, and the rest is for the
	// next proof. A short one leaves enough of the lease for an outage that begins within it.
	ackMargin, shortWindow = 1600 * time.Millisecond, 2 * time.Second
	// ringStep is what corosync adds to the highest ring sequence of the nodes that form a ring.
	ringStep = 4
	// maxPause is the longest time between two renewals that is not taken for a pause of
	// this process. It is below the shortest time in which others can leave it out.
	maxPause = renewEvery + 240*time.Millisecond
	// maxUnanswered bounds the renewals that are remembered.
	maxUnanswered = 256
)

// stretch returns a time that lasts at least d on any clock, if clocks differ by up to 1%.
func stretch(d time.Duration) time.Duration { return d + d/99 }

// shrink returns a time that lasts at most d on any such clock.
func shrink(d time.Duration) time.Duration { return d - d/100 }

// Terms are what others must allow for before they take over a member's locks.
type Terms struct {
	Lease, StopTime time.Duration
	// GuardDelay is how long after its deadline the guard has acted at the latest.
	GuardDelay   time.Duration
	Guard, Fence bool
	// SharesLease is set if work outside the process goes on until the lease ends.
	SharesLease bool
	// Dir is the random number of the member's directory, or 0.
	Dir uint64
}

// takeover is the time from a member's last proof to when its holders have stopped.
func (t Terms) takeover() time.Duration { return stretch(t.Lease + t.StopTime + t.GuardDelay) }

// merge returns terms that allow for both, with the directory of t.
func (t Terms) merge(o Terms) Terms {
	return Terms{max(t.Lease, o.Lease), max(t.StopTime, o.StopTime), max(t.GuardDelay, o.GuardDelay), t.Guard || o.Guard, t.Fence || o.Fence, t.SharesLease || o.SharesLease, t.Dir}
}

// A lease is what a member knows of time. It ends with the connection.
type lease struct {
	expiry time.Duration // It is 0 while there is no lease.

	ring      ipc.RingID
	nodes     []ipc.NodeID  // of that ring
	ringSince time.Duration // when this member first saw it
	quorate   bool          // The last own renewal that came back found it quorate.

	sent   []sentRenewal // the latest last
	reach  time.Duration // the latest end that any of them can give the lease
	woke   time.Duration // when one was last sent after a pause
	due    bool          // The next is to go out at once.
	echo   proof         // the last own renewal that came back in this ring
	proof  proof         // the last such that was followed by another, which was sent after its return
	lateAt time.Duration // when one last came back late
	acked  time.Duration // when the last was sent that a peer on another node has acknowledged

	peers map[uint64]*peer // by incarnation
}

// A proof is the moment at which a renewal was sent, and the lease that it has announced.
type proof struct {
	number    uint64
	at, lease time.Duration
	ring      ipc.RingID // where it came back
}

type sentRenewal struct {
	proof
	follows proof // the last that had come back when this one was sent
	window  time.Duration
}

// A peer is another member that this one has heard from.
type peer struct {
	view.Member
	Terms
	process uint64
	number  uint64        // of its last renewal
	heard   time.Duration // when that came
	// It has acknowledged a lease of the length known, which ends at limit. That matters
	// until there is a proof from neededUntil on.
	known, limit, neededUntil time.Duration
	// Before trustedUntil, the peer's lease rests only on renewals that this member has heard.
	trustedUntil time.Duration
}

// Expiry returns the end of the lease, or 0 if there is none.
func (c *Core) Expiry() time.Duration { return c.lease.expiry }

// ShareLease has the others wait for this member's whole lease from now on.
func (c *Core) ShareLease() {
	if !c.cfg.Terms.SharesLease {
		c.cfg.Terms.SharesLease, c.lease.due = true, true
		c.noteTerms(c.terms())
		c.updateRecord()
	}
}

func (c *Core) terms() Terms {
	t := c.cfg.Terms
	t.Lease = c.cluster.Outage + leaseMargin
	return t
}

// announcedTerms also cover what is left of a longer lease from before a reload.
func (c *Core) announcedTerms() Terms { return c.terms().merge(Terms{Lease: c.lease.reach - c.now}) }

// window is how long the peers must wait for this member's acknowledgements. Only a long one
// makes a takeover quick. But if this member freezes and its node is lost, a peer keeps its
// lease through a long one only if a third node acknowledges.
func (c *Core) window() time.Duration {
	t, alone := c.terms(), true
	var other ipc.NodeID
	for _, m := range c.memory.members {
		if m.Node != c.self.Node {
			alone, other = alone && (other == 0 || other == m.Node), m.Node
		}
	}
	watchdog := t.GuardDelay >= time.Second && c.callers.held > 0
	if t.Fence || c.cluster.QuorumDevice || watchdog && alone {
		return shortWindow
	}
	return t.Lease - ackMargin
}

// follows reports whether no node of a ring has been in another since an earlier one. The
// nodes that are in both have then delivered the same messages.
func follows(ring, earlier ipc.RingID) bool { return ring.Seq == earlier.Seq+ringStep }

func (c *Core) noteRing(v *view.View) {
	l := &c.lease
	if l.ring == v.Ring {
		return
	}
	for _, p := range l.peers {
		// The peer may have relied on a node whose messages this one has not got, or on a ring of its own.
		if !follows(v.Ring, l.ring) || !slices.Contains(l.nodes, p.Node) ||
			slices.ContainsFunc(l.nodes, func(n ipc.NodeID) bool { return n != p.Node && !slices.Contains(v.Nodes, n) }) {
			p.trustedUntil = 0
		}
	}
	l.ring, l.nodes, l.ringSince, l.echo, l.proof, l.due = v.Ring, v.Nodes, c.now, proof{}, proof{}, true
}

// renew sends a renewal if that is due. It sends them back to back while there is no
// proof of the moment wanted, and that has come.
func (c *Core) renew(wanted time.Duration) {
	l := &c.lease
	if l.expiry != 0 {
		c.reached(l.expiry)
	}
	if c.phase == disconnected || c.closed != nil {
		return
	}
	if l.proof.at == 0 {
		wanted = 0
	}
	for _, p := range l.peers {
		if p.neededUntil > l.proof.at {
			wanted = min(wanted, p.neededUntil)
		}
	}
	var last proof
	if len(l.sent) > 0 {
		last = l.sent[len(l.sent)-1].proof
	}
	hurry := l.quorate && l.echo.number == last.number && c.reached(wanted)
	if !l.due && !hurry && !c.reached(last.at+renewEvery) {
		return
	}
	r := renewal{process: c.cfg.Process, number: last.number + 1, Terms: c.announcedTerms(), window: c.window()}
	if l.reach = c.now + r.Lease; c.now-last.at > maxPause {
		l.woke, r.woke = c.now, true
	}
	for incarnation, p := range l.peers {
		if l.woke == c.now {
			p.trustedUntil = 0 // The peer may have gone on with members that have never heard this one.
		}
		if p.number != 0 && c.now < p.neededUntil {
			r.acks = append(r.acks, ack{incarnation, p.number})
		}
	}
	slices.SortFunc(r.acks, func(a, b ack) int { return cmp.Compare(a.incarnation, b.incarnation) })
	l.sent = append(l.sent[max(0, len(l.sent)-maxUnanswered):], sentRenewal{proof{number: r.number, at: c.now, lease: r.Lease}, l.echo, r.window})
	l.due, c.out.Renewal = false, r.encode()
	c.reached(c.now + renewEvery)
}

func (l *lease) find(number uint64) *sentRenewal {
	if len(l.sent) == 0 || number-l.sent[0].number >= uint64(len(l.sent)) {
		return nil
	}
	return &l.sent[number-l.sent[0].number]
}

func (c *Core) receiveRenewal(e *view.Event) error {
	l := &c.lease
	c.noteRing(e.View)
	if errors.Is(e.Err, quorum.ErrInquorate) {
		c.loseQuorum(Reason(e.Err))
	}
	r, err := decodeRenewal(e.Data)
	if err != nil {
		return unreadable("a renewal", e.From, err)
	}
	if e.From != c.self {
		c.hear(e.From, &r)
	} else if s := l.find(r.number); s != nil {
		if c.now-s.at > slowEcho {
			l.lateAt = c.now
		}
		// A daemon that wakes can deliver one message through a ring that has broken. But the
		// second needs the token again, so the whole ring was there after the first was sent.
		if l.quorate = e.View.Quorate; l.quorate && s.follows.ring == l.ring {
			l.proof = s.follows
		}
		l.echo = s.proof
		l.echo.ring = l.ring
	}
	for _, p := range l.peers {
		replaced := p.Member.Member == e.From.Member && p.Member != e.From
		if replaced || slices.Contains(e.View.Nodes, p.Node) && !slices.Contains(e.View.Members, view.Member{Member: p.Member.Member}) {
			p.neededUntil = 0 // Its connection has ended, and all its trust with that.
		}
	}
	c.extendLease()
	return nil
}

// peer returns a member's entry, which it makes if need be.
func (c *Core) peer(m view.Member) *peer {
	l := &c.lease
	if l.peers[m.Incarnation] == nil {
		l.peers[m.Incarnation] = &peer{Member: m}
		if l.expiry != 0 { // Otherwise its first lease waits until the peer knows its terms.
			l.peers[m.Incarnation].limit = c.now + c.terms().Lease
		}
	}
	return l.peers[m.Incarnation]
}

func (p *peer) heardAt(now time.Duration, process uint64, terms Terms, window time.Duration) {
	p.process, p.Terms, p.heard, p.neededUntil = process, terms, now, max(p.neededUntil, now+window)
}

func (c *Core) hear(from view.Member, r *renewal) {
	l, p := &c.lease, c.peer(from)
	i := slices.IndexFunc(r.acks, func(a ack) bool { return a.incarnation == c.self.Incarnation })
	l.due = l.due || p.number == 0 || c.now >= p.neededUntil
	if r.woke && p.number != 0 {
		// Its old acknowledgement would not last through a new window. This renewal is never
		// acknowledged, so the peer cannot rely on one.
		p.Terms, p.heard = r.Terms, c.now
	} else {
		p.heardAt(c.now, r.process, r.Terms, r.window)
		p.number = r.number
	}
	c.noteTerms(r.Terms)
	if i >= 0 {
		if s := l.find(r.acks[i].number); s != nil {
			if p.known, p.limit = s.lease, max(p.limit, s.at+s.lease); s.at >= l.woke {
				p.trustedUntil = s.at + shrink(s.window)
			}
			if from.Node != c.self.Node {
				l.acked = max(l.acked, s.at)
			}
		}
	}
	c.fencing.alive(from.Incarnation)
}

// extendLease makes the most of the last proof. A lease begins only in a quorate view,
// but goes on through exchanges.
func (c *Core) extendLease() {
	l := &c.lease
	inView := c.phase == running && c.suspended == nil && !c.owners[c.index].silent
	if l.proof.at == 0 || l.expiry == 0 && !inView {
		return
	}
	end := l.proof.at + l.proof.lease
	for _, p := range l.peers {
		if l.proof.at < p.neededUntil {
			end = min(end, max(p.limit, l.acked+p.known))
		}
	}
	if end > max(l.expiry, c.now) {
		if l.expiry == 0 {
			c.memory.unbroken = true
			c.retryDelayed()
		}
		l.expiry = end
		c.stats.Renewals++
	}
}

func (c *Core) loseLease(why error) {
	c.loseAll(why)
	c.lease.expiry, c.lease.proof, c.memory.unbroken = 0, proof{}, false
}

func (c *Core) whyExpired() error {
	l := &c.lease
	if c.suspended != nil {
		return fmt.Errorf("%w: %w", ErrExpired, c.suspended)
	}
	for _, m := range c.memory.members {
		if p := l.peers[m.Incarnation]; p != nil && l.proof.at < p.neededUntil && max(p.limit, l.acked+p.known) < l.proof.at+l.proof.lease-2*renewEvery {
			return fmt.Errorf("%w, since node %d has not acknowledged its renewals", ErrExpired, p.Node)
		}
	}
	return fmt.Errorf("%w, since this process was paused or corosync has not delivered its renewals", ErrExpired)
}

// forgetPeers drops the peers that nothing refers to.
func (c *Core) forgetPeers() {
	for incarnation, p := range c.lease.peers {
		if p.neededUntil <= c.lease.proof.at && !slices.Contains(c.view.Members, p.Member) && c.memory.find(incarnation) == nil {
			delete(c.lease.peers, incarnation)
		}
	}
}

// setGuard keeps the guard armed while locks are held, or about to be.
func (c *Core) setGuard() {
	var deadline time.Duration
	switch s := &c.callers; {
	case !c.cfg.Terms.Guard, s.promised:
	case s.losing > 0:
		deadline = s.stopBy
	case s.held > 0, s.awaitsGuard:
		deadline = c.lease.expiry + c.cfg.Terms.StopTime
	}
	c.callers.awaitsGuard = false
	c.out.SetGuard, c.out.Guard = deadline != c.callers.guard, deadline
}

// GuardSet takes the outcome of [Output.SetGuard].
func (c *Core) GuardSet(deadline time.Duration, err error) {
	s := &c.callers
	s.guard = deadline
	switch {
	case err == nil && deadline == 0:
	case err == nil:
		s.guardErr = nil
		c.retryDelayed()
	case deadline == 0:
		c.log(slog.LevelError, "cannot disarm the guard", slog.Any("cause", err))
	default:
		s.guardErr = fmt.Errorf("cannot arm the guard: %w", err)
		c.log(slog.LevelError, "cannot arm the guard, so locks are lost and requests fail", slog.Any("cause", err))
		c.loseAll(s.guardErr)
		c.failDelayed(s.guardErr)
	}
}
