package lock

import (
	"cmp"
	"slices"
)

// A key names a request in a view.
type key struct {
	member int // its owner's index: the view's members come first, and then the absentees
	id     uint64
}

// A claim is a request as all members know it.
type claim struct {
	key
	name   string
	value  string
	mode   Mode
	want   Mode   // the mode that a holder waits to convert to, or 0
	serial uint64 // of its latest conversion in this view
	ticket uint64 // its place in the order of requests, or 0 if it has none yet
	token  uint64 // of its latest exclusive grant
	pid    uint32

	try     bool
	held    bool
	lost    bool // its holder has been told to stop, and has not unlocked it yet
	refused bool // it is a try that has failed
	wanted  bool // it is held, and another claim waits for it

	lock       *lock
	prev, next *claim // among the lock's holders or waiters
}

// A claimList is a queue that is linked through its claims.
type claimList struct{ first, last *claim }

func (l *claimList) push(c *claim) {
	c.prev, c.next = l.last, nil
	if l.last == nil {
		l.first = c
	} else {
		l.last.next = c
	}
	l.last = c
}

func (l *claimList) remove(c *claim) {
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
	holders, waiters claimList // After a partition the holders can conflict for a while.
	converters       []*claim  // the holders that wait for a conversion, in order
	held             modeCount
	awaited          modeCount // what the waiters and the converters wait for
}

func (l *lock) contended() bool { return l.waiters.first != nil || len(l.converters) > 0 }

// A table holds the locks of one view. All members have the same, because they
// build it from the same states and apply the same messages.
type table struct {
	claims  map[key]*claim
	locks   map[string]*lock
	holding []int  // how many locks each owner holds
	open    bool   // it grants
	ticket  uint64 // the last one given
	token   uint64 // the last one given
	// changed is told of each claim that is granted, converted, refused, wanted or
	// released. It must not change the table.
	changed func(*claim)
}

// rebuild fills an empty table with what the owners hold and want.
func (t *table) rebuild(claims []*claim, owners int, open bool) {
	t.claims, t.locks = make(map[key]*claim, len(claims)), make(map[string]*lock, len(claims))
	t.holding, t.open = make([]int, owners), open
	var converting, waiting []*claim
	for _, c := range claims {
		switch {
		case !c.held:
			waiting = append(waiting, c)
		case t.add(c):
			t.hold(c)
			if c.want != 0 {
				converting = append(converting, c)
			}
		}
		if !c.held || c.want != 0 {
			t.ticket = max(t.ticket, c.ticket)
		}
	}
	slices.SortFunc(converting, inOrder)
	for _, c := range converting {
		want := c.want
		c.want = 0
		t.beginConversion(c, want)
	}
	slices.SortFunc(waiting, inOrder)
	for _, c := range waiting {
		t.acquire(c)
	}
}

// inOrder sorts by ticket, and puts claims without one last.
func inOrder(a, b *claim) int {
	return cmp.Or(cmp.Compare(a.ticket-1, b.ticket-1), cmp.Compare(a.member, b.member), cmp.Compare(a.id, b.id))
}

// add enters a claim, unless its key is in use.
func (t *table) add(c *claim) bool {
	if t.claims[c.key] != nil {
		return false
	}
	if c.lock = t.locks[c.name]; c.lock == nil {
		c.lock = new(lock)
		t.locks[c.name] = c.lock
	}
	t.claims[c.key] = c
	return true
}

func (t *table) hold(c *claim) {
	c.held = true
	c.lock.holders.push(c)
	c.lock.held[c.mode]++
	t.holding[c.member]++
}

func (t *table) giveTicket(c *claim) {
	if c.ticket == 0 {
		t.ticket++
		c.ticket = t.ticket
	}
}

// acquire grants a claim, or puts it at the end of its queue.
func (t *table) acquire(c *claim) {
	if !t.add(c) {
		return
	}
	t.giveTicket(c)
	l := c.lock
	if t.open && (c.mode == Null || !l.contended() && l.held.admits(c.mode, 0)) {
		t.hold(c)
		t.granted(c)
		return
	}
	l.waiters.push(c)
	l.awaited[c.mode]++
	switch {
	case c.try:
		c.refused = true
		t.release(c.key)
	case l.awaited[c.mode] <= 2: // Further waiters of this mode want no other holders.
		t.markWanted(l)
	}
}

// release removes a holder or a waiter.
func (t *table) release(k key) {
	c := t.claims[k]
	if c == nil {
		return
	}
	delete(t.claims, k)
	l := c.lock
	if c.held {
		l.endConversion(c)
		l.holders.remove(c)
		l.held[c.mode]--
		t.holding[c.member]--
	} else {
		l.waiters.remove(c)
		l.awaited[c.mode]--
	}
	t.changed(c)
	t.serve(l)
	if l.holders.first == nil && l.waiters.first == nil {
		delete(t.locks, c.name)
	}
}

// serve grants what has become possible. Conversions come first, each as soon as the
// other holders admit it. No waiter overtakes another, so no writer starves.
func (t *table) serve(l *lock) {
	for t.open {
		i := slices.IndexFunc(l.converters, func(c *claim) bool { return l.held.admits(c.want, c.mode) })
		c := l.waiters.first
		switch {
		case i >= 0:
			c = l.converters[i]
			want := c.want
			l.endConversion(c)
			l.setMode(c, want)
		case c != nil && len(l.converters) == 0 && l.held.admits(c.mode, 0):
			l.waiters.remove(c)
			l.awaited[c.mode]--
			t.hold(c)
		default:
			return
		}
		t.granted(c)
	}
}

func (t *table) granted(c *claim) {
	if c.mode == Exclusive {
		t.token++
		c.token = t.token
	}
	c.wanted = !c.lock.awaited.admits(c.mode, 0)
	t.changed(c)
}

// markWanted finds the holders that others have begun to wait for.
func (t *table) markWanted(l *lock) {
	for c := l.holders.first; c != nil; c = c.next {
		if !c.wanted && !l.awaited.admits(c.mode, c.want) {
			c.wanted = true
			t.changed(c)
		}
	}
}

// reopen begins to grant.
func (t *table) reopen() {
	var heads []*claim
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
