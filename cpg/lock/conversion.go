package lock

import "slices"

// This file has the table's conversions.

// convert changes a holder's mode, in place of any conversion that it waits for.
func (t *table) convert(k key, mode Mode, serial uint64) {
	if c := t.claims[k]; c != nil && c.held {
		c.lock.endConversion(c)
		c.serial, c.ticket = serial, 0
		t.beginConversion(c, mode)
	}
}

// beginConversion carries out a conversion to a weaker mode, and queues one to a
// stronger mode unless that would deadlock.
func (t *table) beginConversion(c *claim, mode Mode) {
	l := c.lock
	switch {
	case c.mode.covers(mode):
		l.setMode(c, mode)
		c.wanted = !l.awaited.admits(mode, 0)
		t.changed(c)
	case l.deadlocks(c, mode):
		t.changed(c)
	default:
		t.giveTicket(c)
		c.want = mode
		l.converters = append(l.converters, c)
		l.awaited[mode]++
	}
	t.serve(l)
	if l.contended() {
		t.markWanted(l)
	}
}

func (l *lock) endConversion(c *claim) {
	if c.want != 0 {
		l.converters = slices.DeleteFunc(l.converters, func(o *claim) bool { return o == c })
		l.awaited[c.want]--
		c.want = 0
	}
}

func (l *lock) setMode(c *claim, mode Mode) {
	l.held[c.mode]--
	l.held[mode]++
	c.mode = mode
}

// deadlocks reports whether a holder that waits for a mode would, through the
// conversions that wait already, wait for itself.
func (l *lock) deadlocks(c *claim, mode Mode) bool {
	// These are the modes whose holders c waits for, directly or not.
	awaited := conflicts[mode]
	for before := uint8(0); awaited != before; {
		before = awaited
		for _, o := range l.converters {
			if awaited&(1<<o.mode) == 0 {
				continue
			}
			if !o.want.admits(c.mode) {
				return true
			}
			awaited |= conflicts[o.want]
		}
	}
	return false
}
