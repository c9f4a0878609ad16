package fence

import (
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg/view"
)

const (
	// maxFailures is how many calls in a row may fail before the next member tries.
	maxFailures = 3
	// turnLimit is how long a turn may last before the next member takes over. It
	// doubles each time that has happened, so that a slow device gets through in the end.
	turnLimit    = time.Minute
	maxDoublings = 6
)

// A Rotation says which member of a view carries out each action. The members that can
// fence take turns in the view's order. It is a plain value.
type Rotation struct {
	fencers []int // indexes in the view
	all     bool
	turns   map[Action]turn
}

type turn struct {
	number   uint64 // the same on all members
	failures int    // of this member
	lasted   time.Duration
	overdue  int // how many earlier turns ran out of time
}

// NewRotation returns the rotation of a view. Members that are to be fenced themselves take
// part only if no other can fence.
func NewRotation(v *view.View, all []State, pending []Action) Rotation {
	r := Rotation{all: true, turns: map[Action]turn{}}
	var suspected []int
	for i, m := range v.Members {
		switch {
		case !all[i].CanFence:
			r.all = false
		case slices.ContainsFunc(pending, func(a Action) bool { return a.Node == m.Node }):
			suspected = append(suspected, i)
		default:
			r.fencers = append(r.fencers, i)
		}
	}
	if r.fencers == nil {
		r.fencers = suspected
	}
	for _, a := range pending {
		r.turns[a] = turn{}
	}
	return r
}

// AnyCanFence reports whether some member of the view can fence.
func (r *Rotation) AnyCanFence() bool { return len(r.fencers) > 0 }

// AllCanFence reports whether every member of the view can fence.
func (r *Rotation) AllCanFence() bool { return r.all }

// Turn returns the number of an action's present turn.
func (r *Rotation) Turn(a Action) uint64 { return r.turns[a].number }

// Fencer returns the index of the member whose turn it is, or -1.
func (r *Rotation) Fencer(a Action) int { return r.member(r.Turn(a)) }

// Next returns the index of the member whose turn follows, or -1.
func (r *Rotation) Next(a Action) int { return r.member(r.Turn(a) + 1) }

func (r *Rotation) member(turn uint64) int {
	if len(r.fencers) == 0 {
		return -1
	}
	return r.fencers[turn%uint64(len(r.fencers))]
}

// Advance ends a turn, unless it is over already.
func (r *Rotation) Advance(a Action, number uint64) {
	if t, ok := r.turns[a]; ok && t.number == number {
		next := turn{number: number + 1, overdue: t.overdue}
		if t.lasted >= t.limit()/2 { // Members count from slightly different moments.
			next.overdue++
		}
		r.turns[a] = next
	}
}

func (t turn) limit() time.Duration { return turnLimit << min(t.overdue, maxDoublings) }

// Failed counts a failure of this member, and reports whether it should end its turn.
func (r *Rotation) Failed(a Action) bool {
	t, ok := r.turns[a]
	if ok {
		t.failures++
		r.turns[a] = t
	}
	return t.failures >= maxFailures && len(r.fencers) > 1
}

// Overdue adds to the time that a turn has lasted, and reports whether the next
// member should end it.
func (r *Rotation) Overdue(a Action, passed time.Duration) bool {
	t, ok := r.turns[a]
	if ok {
		t.lasted += passed
		r.turns[a] = t
	}
	return t.lasted >= t.limit() && len(r.fencers) > 1
}
