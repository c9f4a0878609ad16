// Package table holds the locks of one view: modes, queues, conversions, tokens and
// value blocks. All members have the same table, because they build it from the same
// states and apply the same messages.
package table

import (
	"cmp"
	"iter"
	"slices"
)

// A Key names a request in a view.
type Key struct {
	// Owner counts the view's members first, and then the absent ones.
	Owner int
	ID    uint64
}

// A Claim is a request as all members know it.
type Claim struct {
	Key
	Name   string
	Value  string
	Serial uint64 // of its latest conversion in this view
	Ticket uint64 // its place in the order of requests, or 0 if it has none yet
	Token  uint64 // of its latest exclusive grant
	PID    uint32
	Mode   Mode
	Want   Mode // the mode that a holder waits to convert to, or 0

	Try     bool
	Held    bool
	Lost    bool // Its holder has been told to stop, and has not unlocked it yet.
	Refused bool // It is a try that has failed.
	Wanted  bool // It is held, and another claim waits for it.

	lock       *lock
	prev, next *Claim // among the lock's holders or waiters
}

// Contended reports whether any request or conversion waits for the claim's lock.
func (c *Claim) Contended() bool { return c.lock.contended() }

// A claimList is a queue that is linked through its claims.
type claimList struct{ first, last *Claim }

func (l *claimList) push(c *Claim) {
	c.prev, c.next = l.last, nil
	if l.last == nil {
		l.first = c
	} else {
		l.last.next = c
	}
	l.last = c
}

func (l *claimList) remove(c *Claim) {
	if c.prev == nil {
		l.first = c.next
	} else {
		c.prev.next = c.next
	}
	if c.next == nil {
		l.last = c.prev
	} else {
		c.next.prev = c.prev
	}
	c.prev, c.next = nil, nil
}

// A lock exists while a name has holders or waiters.
type lock struct {
	holders, waiters claimList // Lost holders can conflict with others.
	converters       []*Claim  // the holders that wait for a conversion, in order
	held             modeCount
	awaited          modeCount // what the waiters and the converters wait for
}

func (l *lock) contended() bool { return l.waiters.first != nil || len(l.converters) > 0 }

// A Table is a plain value. The zero value is empty, and can only be read.
type Table struct {
	// Changed collects the claims that are granted, converted, refused, wanted or
	// released. The table's owner empties it.
	Changed []*Claim

	claims  map[Key]*Claim
	locks   map[string]*lock
	blocks  map[string]Block // those that are not zero
	holding []int            // how many locks each owner holds
	open    bool             // It grants.
	ticket  uint64           // the last one given
	tokens  tokens
}

// New returns a table with what the owners hold and want, and whose tokens are above
// token. It takes over the claims. If open is false, it grants nothing until Open.
func New(claims []*Claim, owners int, token uint64, open bool) *Table {
	t := &Table{
		claims: make(map[Key]*Claim, len(claims)), locks: make(map[string]*lock, len(claims)), blocks: map[string]Block{},
		holding: make([]int, owners), open: open, tokens: tokens{base: token, highest: token},
	}
	var converting, waiting []*Claim
	for _, c := range claims {
		switch {
		case !c.Held:
			waiting = append(waiting, c)
		case t.add(c):
			t.hold(c)
			if c.Want != 0 {
				converting = append(converting, c)
			}
		}
		if !c.Held || c.Want != 0 {
			t.ticket = max(t.ticket, c.Ticket)
		}
	}
	slices.SortFunc(converting, inOrder)
	for _, c := range converting {
		want := c.Want
		c.Want = 0
		t.beginConversion(c, want)
	}
	slices.SortFunc(waiting, inOrder)
	for _, c := range waiting {
		t.Acquire(c)
	}
	return t
}

// IsOpen reports whether the table grants.
func (t *Table) IsOpen() bool { return t.open }

// Len returns the number of claims.
func (t *Table) Len() int { return len(t.claims) }

// Get returns a claim, or nil.
func (t *Table) Get(k Key) *Claim { return t.claims[k] }

// Holding returns how many locks an owner holds.
func (t *Table) Holding(owner int) int { return t.holding[owner] }

// All yields all claims. Those of one name come together, as in [Table.Named].
func (t *Table) All() iter.Seq[*Claim] {
	return func(yield func(*Claim) bool) {
		for _, l := range t.locks {
			if !l.each(yield) {
				return
			}
		}
	}
}

// Named yields a name's holders, and then its waiters in their order.
func (t *Table) Named(name string) iter.Seq[*Claim] {
	return func(yield func(*Claim) bool) {
		if l := t.locks[name]; l != nil {
			l.each(yield)
		}
	}
}

func (l *lock) each(yield func(*Claim) bool) bool {
	for _, c := range [...]*Claim{l.holders.first, l.waiters.first} {
		for ; c != nil; c = c.next {
			if !yield(c) {
				return false
			}
		}
	}
	return true
}

// Owned returns an owner's claims, sorted by id.
func (t *Table) Owned(owner int) (claims []*Claim) {
	for k, c := range t.claims {
		if k.Owner == owner {
			claims = append(claims, c)
		}
	}
	slices.SortFunc(claims, func(a, b *Claim) int { return cmp.Compare(a.ID, b.ID) })
	return claims
}

// Suspend drops all that an owner waits for, and sets Lost on what it holds.
func (t *Table) Suspend(owner int) {
	open, claims := t.open, t.Owned(owner)
	t.open = false // Otherwise dropping one of its claims could grant the next.
	for _, c := range claims {
		if c.Lost = c.Held; c.Held {
			c.lock.endConversion(c)
			t.InvalidateIfLost(c)
			t.changed(c)
		} else {
			t.Release(c.Key)
		}
	}
	if open {
		t.Open()
	}
}

func (t *Table) changed(c *Claim) { t.Changed = append(t.Changed, c) }

// inOrder sorts by ticket, and puts claims without one last.
func inOrder(a, b *Claim) int {
	return cmp.Or(cmp.Compare(a.Ticket-1, b.Ticket-1), cmp.Compare(a.Owner, b.Owner), cmp.Compare(a.ID, b.ID))
}

// add enters a claim, unless its key is in use.
func (t *Table) add(c *Claim) bool {
	if t.claims[c.Key] != nil {
		return false
	}
	if c.lock = t.locks[c.Name]; c.lock == nil {
		c.lock = new(lock)
		t.locks[c.Name] = c.lock
	}
	t.claims[c.Key] = c
	return true
}

func (t *Table) hold(c *Claim) {
	c.Held = true
	c.lock.holders.push(c)
	c.lock.held[c.Mode]++
	t.holding[c.Owner]++
}

func (t *Table) giveTicket(c *Claim) {
	if c.Ticket == 0 {
		t.ticket++
		c.Ticket = t.ticket
	}
}

// Acquire grants a claim, or puts it at the end of its queue.
func (t *Table) Acquire(c *Claim) {
	if !t.add(c) {
		return
	}
	t.giveTicket(c)
	l := c.lock
	if t.open && (c.Mode == Null || !l.contended() && l.held.admits(c.Mode, 0)) {
		t.hold(c)
		t.granted(c)
		return
	}
	l.waiters.push(c)
	l.awaited[c.Mode]++
	switch {
	case c.Try:
		c.Refused = true
		t.Release(c.Key)
	case l.awaited[c.Mode] <= 2: // Further waiters of this mode want no other holders.
		t.setWanted(l)
	}
}

// Release removes a holder or a waiter.
func (t *Table) Release(k Key) {
	c := t.claims[k]
	if c == nil {
		return
	}
	delete(t.claims, k)
	l := c.lock
	if c.Held {
		l.endConversion(c)
		l.holders.remove(c)
		l.held[c.Mode]--
		t.holding[c.Owner]--
	} else {
		l.waiters.remove(c)
		l.awaited[c.Mode]--
	}
	t.changed(c)
	t.serve(l)
	if l.holders.first == nil && l.waiters.first == nil {
		delete(t.locks, c.Name)
		delete(t.blocks, c.Name)
	}
}

// serve grants what has become possible. Conversions come first, each as soon as the
// other holders admit it. No waiter overtakes another, so no writer starves.
func (t *Table) serve(l *lock) {
	for t.open {
		i := slices.IndexFunc(l.converters, func(c *Claim) bool { return l.held.admits(c.Want, c.Mode) })
		c := l.waiters.first
		switch {
		case i >= 0:
			c = l.converters[i]
			want := c.Want
			l.endConversion(c)
			l.setMode(c, want)
		case c != nil && len(l.converters) == 0 && l.held.admits(c.Mode, 0):
			l.waiters.remove(c)
			l.awaited[c.Mode]--
			t.hold(c)
		default:
			return
		}
		t.granted(c)
	}
}

func (t *Table) granted(c *Claim) {
	if c.Mode == Exclusive {
		c.Token = t.nextToken(c.Name)
	}
	c.Wanted = !c.lock.awaited.admits(c.Mode, 0)
	t.changed(c)
}

// setWanted finds the holders that others have begun to wait for.
func (t *Table) setWanted(l *lock) {
	for c := l.holders.first; c != nil; c = c.next {
		if !c.Wanted && !l.awaited.admits(c.Mode, c.Want) {
			c.Wanted = true
			t.changed(c)
		}
	}
}

// Open begins to grant.
func (t *Table) Open() {
	var heads []*Claim
	for _, l := range t.locks {
		if len(l.converters) > 0 {
			heads = append(heads, l.converters[0])
		} else if l.waiters.first != nil {
			heads = append(heads, l.waiters.first)
		}
	}
	t.open = true
	slices.SortFunc(heads, inOrder) // so that all members give the same tokens
	for _, c := range heads {
		t.serve(c.lock)
	}
}
