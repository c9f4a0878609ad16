package locks

import (
	"cmp"
	"container/list"
	"slices"
)

// A key names a request in a view.
type key struct {
	member int // its index in the view
	id     uint64
}

// A claim is a request as all members know it.
type claim struct {
	key
	name        string
	pid         uint32
	shared, try bool
	held        bool
	ticket      uint64 // its place in the order of requests, or 0 if it has none yet
	token       uint64 // of an exclusive holder

	place *list.Element // among the waiters
}

// A lock exists while a name has holders or waiters.
type lock struct {
	shared, exclusive int // holders; after a partition they can conflict for a while
	waiters           list.List
}

func (l *lock) admits(c *claim) bool { return l.exclusive == 0 && (c.shared || l.shared == 0) }

func (l *lock) count(c *claim, n int) {
	if c.shared {
		l.shared += n
	} else {
		l.exclusive += n
	}
}

// A table holds the locks of one view. All members have the same, because they
// build it from the same states and apply the same messages.
type table struct {
	claims map[key]*claim
	locks  map[string]*lock
	open   bool   // it grants
	ticket uint64 // the last one given
	token  uint64 // the last one given
	// decided is told of each grant, and of each try that has failed.
	decided func(*claim)
}

// rebuild fills an empty table with what the members' clients hold and want.
func (t *table) rebuild(claims []*claim, open bool) {
	t.claims, t.locks = make(map[key]*claim, len(claims)), make(map[string]*lock, len(claims))
	var waiting []*claim
	for _, c := range claims {
		switch {
		case !c.held:
			waiting = append(waiting, c)
		case t.claims[c.key] == nil:
			t.claims[c.key] = c
			t.lock(c.name).count(c, +1)
		}
	}
	t.open = open
	slices.SortFunc(waiting, inOrder)
	for _, c := range waiting {
		t.acquire(c)
	}
}

// inOrder sorts by ticket, and puts claims without one last.
func inOrder(a, b *claim) int {
	return cmp.Or(cmp.Compare(a.ticket-1, b.ticket-1), cmp.Compare(a.member, b.member), cmp.Compare(a.id, b.id))
}

func (t *table) lock(name string) *lock {
	l := t.locks[name]
	if l == nil {
		l = new(lock)
		t.locks[name] = l
	}
	return l
}

// acquire puts a claim at the end of its queue.
func (t *table) acquire(c *claim) {
	if t.claims[c.key] != nil {
		return
	}
	if c.ticket == 0 {
		c.ticket = t.ticket + 1
	}
	t.ticket = c.ticket
	l := t.lock(c.name)
	t.claims[c.key], c.place = c, l.waiters.PushBack(c)
	if t.grant(l); c.try && !c.held {
		t.release(c.key)
		t.decided(c)
	}
}

// release removes a holder or a waiter.
func (t *table) release(k key) {
	c := t.claims[k]
	if c == nil {
		return
	}
	delete(t.claims, k)
	l := t.locks[c.name]
	if c.held {
		l.count(c, -1)
	} else {
		l.waiters.Remove(c.place)
	}
	if t.grant(l); l.shared+l.exclusive+l.waiters.Len() == 0 {
		delete(t.locks, c.name)
	}
}

// grant serves the head of a queue. Nobody overtakes, so no writer starves.
func (t *table) grant(l *lock) {
	for t.open && l.waiters.Len() > 0 {
		c := l.waiters.Front().Value.(*claim)
		if !l.admits(c) {
			return
		}
		l.waiters.Remove(c.place)
		l.count(c, +1)
		if c.held, c.place = true, nil; !c.shared {
			t.token++
			c.token = t.token
		}
		t.decided(c)
	}
}

// reopen begins to grant.
func (t *table) reopen() {
	var heads []*claim
	for _, l := range t.locks {
		if head := l.waiters.Front(); head != nil {
			heads = append(heads, head.Value.(*claim))
		}
	}
	t.open = true
	slices.SortFunc(heads, inOrder) // so that all members give the same tokens
	for _, c := range heads {
		t.grant(t.locks[c.name])
	}
}
