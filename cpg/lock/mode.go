package lock

//go:generate go run golang.org/x/tools/cmd/stringer@v0.44.0 -linecomment -output names.go -type Mode,State,EventKind

// A Mode says which other holders a lock admits. The modes and their rules are
// those of the kernel's distributed lock manager. The zero value is not a mode.
// A mode prints as the name beside its constant.
type Mode int

const (
	// Null admits all modes. It keeps a handle that can be converted later.
	Null Mode = iota + 1 // null
	// ConcurrentRead admits all modes but Exclusive.
	ConcurrentRead // concurrent-read
	// ConcurrentWrite admits ConcurrentWrite, ConcurrentRead and Null.
	ConcurrentWrite // concurrent-write
	// Shared admits Shared, ConcurrentRead and Null. The DLM calls it protected read.
	Shared // shared
	// ProtectedWrite admits ConcurrentRead and Null.
	ProtectedWrite // protected-write
	// Exclusive admits only Null.
	Exclusive // exclusive
)

// conflicts has a bit for each mode that a mode does not admit.
var conflicts = [Exclusive + 1]uint8{
	ConcurrentRead:  1 << Exclusive,
	ConcurrentWrite: 1<<Exclusive | 1<<ProtectedWrite | 1<<Shared,
	Shared:          1<<Exclusive | 1<<ProtectedWrite | 1<<ConcurrentWrite,
	ProtectedWrite:  1<<Exclusive | 1<<ProtectedWrite | 1<<Shared | 1<<ConcurrentWrite,
	Exclusive:       1<<Exclusive | 1<<ProtectedWrite | 1<<Shared | 1<<ConcurrentWrite | 1<<ConcurrentRead,
}

func (m Mode) valid() bool { return Null <= m && m <= Exclusive }

func (m Mode) admits(o Mode) bool { return conflicts[m]&(1<<o) == 0 }

// covers reports whether m keeps out every mode that o does.
func (m Mode) covers(o Mode) bool { return conflicts[o]&^conflicts[m] == 0 }

// with returns the weakest mode that covers both m and o.
func (m Mode) with(o Mode) Mode {
	switch {
	case m.covers(o):
		return m
	case o.covers(m):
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
		if !o.admits(m) && (n[o] > 1 || n[o] == 1 && o != own) {
			return false
		}
	}
	return true
}
