package table

import "slices"

// Convert changes a holder's mode, in place of any conversion that it waits for.
func (t *Table) Convert(k Key, mode Mode, serial uint64) {
	if c := t.claims[k]; c != nil && c.Held {
		c.lock.endConversion(c)
		c.Serial, c.Ticket = serial, 0
		t.beginConversion(c, mode)
	}
}

// beginConversion carries out a conversion to a weaker mode, and queues one to a
// stronger mode unless that would deadlock.
func (t *Table) beginConversion(c *Claim, mode Mode) {
	l := c.lock
	switch {
	case c.Mode.Covers(mode):
		l.setMode(c, mode)
		c.Wanted = !l.awaited.admits(mode, 0)
		t.changed(c)
	case l.deadlocks(c, mode):
		t.changed(c)
	default:
		t.giveTicket(c)
		c.Want = mode
		l.converters = append(l.converters, c)
		l.awaited[mode]++
	}
	t.serve(l)
	if l.contended() {
		t.setWanted(l)
	}
}

func (l *lock) endConversion(c *Claim) {
	if c.Want != 0 {
		l.converters = slices.DeleteFunc(l.converters, func(o *Claim) bool { return o == c })
		l.awaited[c.Want]--
		c.Want = 0
	}
}

func (l *lock) setMode(c *Claim, mode Mode) {
	l.held[c.Mode]--
	l.held[mode]++
	c.Mode = mode
}

// deadlocks reports whether a holder that waits for a mode would, through the
// conversions that wait already, wait for itself.
func (l *lock) deadlocks(c *Claim, mode Mode) bool {
	// These are the modes whose holders c waits for, directly or not.
	awaited := conflicts[mode]
	for before := uint8(0); awaited != before; {
		before = awaited
		for _, o := range l.converters {
			if awaited&(1<<o.Mode) == 0 {
				continue
			}
			if !o.Want.Admits(c.Mode) {
				return true
			}
			awaited |= conflicts[o.Want]
		}
	}
	return false
}
