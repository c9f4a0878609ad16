package quorum

import (
	"errors"
	"fmt"
	"slices"

	"github.com/go-corosync/corosync/ipc"
)

// A tracker turns one epoch's notices into states. The daemon announces a ring
// with a node list, and later gives its verdict on it. A tracker has no clock:
// its owner calls expire when doubtful has held for too long.
type tracker struct {
	provider bool
	stall    error // why the daemon counts as stalled, or nil

	verdict notice       // the latest that counts; its status is Unknown before the first
	pending *notice      // a node list that awaits its verdict
	leaving []ipc.NodeID // the nodes that have left since the verdict
	overdue bool

	reported State        // what next returned last
	base     []ipc.NodeID // the members of the last known state reported
	left     []ipc.NodeID // the nodes that have left between that and the verdict
}

func (t *tracker) take(n notice) {
	switch {
	case n.kind == listNotice:
		t.pending = &n
		t.leaving = union(t.leaving, n.left, without(t.verdict.members, n.members))
		if !t.provider {
			n.status = Quorate // no verdict will follow
			t.settle(n)
		}
	case n.kind != verdictNotice:
	case !t.provider && t.verdict.status != Unknown:
		// This one names no ring, and the node list has said it all.
	case t.pending == nil || t.pending.ring == n.ring:
		t.settle(n)
	case n.ring == t.verdict.ring && n.status == Inquorate:
		// A ring that is over can still lose quorum, but must not gain it.
		t.verdict.status = Inquorate
	}
}

func (t *tracker) settle(n notice) {
	t.left = union(t.left, t.leaving, without(t.verdict.members, n.members))
	t.verdict, t.pending, t.leaving, t.overdue = n, nil, nil, false
}

// doubtful reports whether the status rests on nodes that have left, or the
// epoch has begun in the midst of a change.
func (t *tracker) doubtful() bool {
	return !t.overdue && (len(t.leaving) > 0 || t.pending != nil && t.verdict.status == Unknown)
}

func (t *tracker) expire() { t.overdue = t.overdue || t.doubtful() }

// next returns the present state, without its epoch, if that is news.
func (t *tracker) next() (s State, news bool) {
	if t.reported.Status == Unknown && len(t.leaving) > 0 {
		t.expire() // a doubtful status can stand for a while, but cannot come back
	}
	switch {
	case t.stall != nil:
		s, news = State{Err: t.stall}, !errors.Is(t.reported.Err, ipc.ErrStalled)
	case t.overdue:
		if s.Err = ErrNoVerdict; len(t.leaving) > 0 {
			s.Err = fmt.Errorf("%w (the nodes %v have left)", ErrNoVerdict, t.leaving)
		}
		news = !errors.Is(t.reported.Err, ErrNoVerdict)
	case t.verdict.status == Unknown:
	case t.verdict.status != t.reported.Status || t.verdict.ring != t.reported.Ring:
		s, news = State{Status: t.verdict.status, Ring: t.verdict.ring, Members: t.verdict.members}, true
		if t.base != nil {
			stayed := without(t.base, t.left)
			s.Joined, s.Left = without(s.Members, stayed), without(t.base, stayed)
		}
		t.base, t.left = s.Members, nil
	}
	if news {
		t.reported = s
	}
	return s, news
}

// without returns the nodes of a that are not in b, which is sorted.
func without(a, b []ipc.NodeID) (rest []ipc.NodeID) {
	for _, id := range a {
		if _, found := slices.BinarySearch(b, id); !found {
			rest = append(rest, id)
		}
	}
	return rest
}

// union returns the nodes of all lists, sorted, or nil.
func union(lists ...[]ipc.NodeID) []ipc.NodeID {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}
