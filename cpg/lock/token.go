package lock

import "time"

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
