package table

// A Mode is that of package lock, with the same numbers.
type Mode uint8

// The modes, of which zero is none.
const (
	Null Mode = iota + 1
	ConcurrentRead
	ConcurrentWrite
	Shared
	ProtectedWrite
	Exclusive
)

// conflicts has a bit for each mode that a mode does not admit.
var conflicts = [Exclusive + 1]uint8{
	ConcurrentRead:  1 << Exclusive,
	ConcurrentWrite: 1<<Exclusive | 1<<ProtectedWrite | 1<<Shared,
	Shared:          1<<Exclusive | 1<<ProtectedWrite | 1<<ConcurrentWrite,
	ProtectedWrite:  1<<Exclusive | 1<<ProtectedWrite | 1<<Shared | 1<<ConcurrentWrite,
	Exclusive:       1<<Exclusive | 1<<ProtectedWrite | 1<<Shared | 1<<ConcurrentWrite | 1<<ConcurrentRead,
}

// Writes reports whether a holder may set the value block.
func (m Mode) Writes() bool { return m >= ProtectedWrite }

// Admits reports whether two holders can have these modes at once.
func (m Mode) Admits(o Mode) bool { return conflicts[m]&(1<<o) == 0 }

// Covers reports whether m keeps out every mode that o does.
func (m Mode) Covers(o Mode) bool { return conflicts[o]&^conflicts[m] == 0 }

// With returns the weakest mode that covers both m and o.
func (m Mode) With(o Mode) Mode {
	switch {
	case m.Covers(o):
		return m
	case o.Covers(m):
		return o
	}
	return ProtectedWrite // Only Shared and ConcurrentWrite do not cover one another.
}

// A modeCount counts claims by their modes.
type modeCount [Exclusive + 1]int32

// admits reports whether all counted claims admit m, apart from one of the mode
// own, which may be zero.
func (n *modeCount) admits(m, own Mode) bool {
	for o := ConcurrentRead; o <= Exclusive; o++ {
		if !o.Admits(m) && (n[o] > 1 || n[o] == 1 && o != own) {
			return false
		}
	}
	return true
}
