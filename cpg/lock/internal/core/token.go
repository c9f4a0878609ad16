package core

import (
	"time"

	"github.com/go-corosync/corosync/cpg/view"
)

// A quorate view's tokens count up from the highest that any member knows, or
// from a floor if that is higher. The floor has the ring's sequence in its high
// bits and the wall clock in its low ones, so that a later ring has higher tokens
// whatever the clocks say.
const (
	clockStart = 1735689600 // the Unix time of 2025-01-01
	tickBits   = 14         // 16,384 ticks a second
	clockBits  = 44         // which last until 2059

	// Ring sequences from firstRings on share the third quarter of the uint64 range,
	// in smaller steps. Each step still outweighs a clock that has gone back by nine
	// hours.
	firstRings    = 1 << (63 - clockBits)
	laterRingBits = 29
	laterRings    = 1 << (62 - laterRingBits)

	// unseenGrants is more than the members that a ring change has cut off can
	// have granted without the others' knowing.
	unseenGrants = 1 << 24

	// tokenLead is how far a token may be ahead of the clock: a millisecond.
	tokenLead = 16
)

// ticks returns the clock's part of a floor. Its highest value leaves room for the
// tokens that are granted above it.
func ticks(t time.Time) uint64 {
	const lastSecond = 1<<(clockBits-tickBits) - 1<<24
	if seconds := t.Unix() - clockStart; seconds >= 0 {
		return uint64(min(seconds, lastSecond))<<tickBits + uint64(t.Nanosecond())<<tickBits/1e9
	}
	return 0
}

func floor(ring uint64, now time.Time) uint64 {
	if ring < firstRings {
		return ring<<clockBits + ticks(now)
	}
	return 1<<63 + min(ring-firstRings, laterRings)<<laterRingBits + ticks(now)
}

// firstToken returns the token that a view's grants count up from.
func firstToken(v *view.View, states []state) uint64 {
	var token, base uint64
	sameRing := false
	for i := range states {
		s := &states[i]
		token, base = max(token, s.token), max(base, floor(v.Ring.Seq, s.clock))
		sameRing = sameRing || s.last.ring == v.Ring
	}
	switch {
	case !v.Quorate:
		return token
	case !sameRing:
		token += unseenGrants
	}
	return max(token, base)
}

// tokenDue returns when the clock has caught up with a token of this view. No holder gets
// it earlier, so a later view that has only the clock to go by starts above it.
func (c *Core) tokenDue(token uint64) time.Duration {
	base, _ := c.table.Tokens()
	if token <= base+tokenLead {
		return 0
	}
	return c.installedAt + time.Duration(token-base-tokenLead)*(time.Second>>tickBits+1)
}

// UntilClockPasses returns how long it takes the clock to pass a mark that is ahead of it
// by no more than its reserve, as after a crash, and otherwise 0. Starting above the mark
// at once would put the tokens further ahead of the clock with each restart.
func UntilClockPasses(mark uint64, now time.Time) time.Duration {
	ahead := (mark - ticks(now)) % (1 << laterRingBits) // The ring's part is a multiple of that.
	if mark == 0 || ahead > 2*tokenReserve {
		return 0
	}
	return time.Duration(ahead+2) * time.Second >> tickBits
}
