package soak

import (
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

// grace is how long a watcher may lag behind a stall, or behind what another
// connection was told: the default StallTimeout, and time for a busy machine.
const grace = 5 * time.Second

func (k *checker) majority(nodes []ipc.NodeID) bool { return 2*len(nodes) > k.Nodes }

func (k *checker) checkQuorum() {
	for node, states := range k.States {
		var known State
		for _, s := range states {
			if s.Status == quorum.Quorate && (!k.majority(s.Members) || s.Ring.Seq < known.Ring.Seq) {
				k.fail(Minority, "node %d was %v, and at %s is %v", node, known, s.At.Format(clock), s)
			}
			if s.Status != quorum.Unknown {
				known = s
			}
		}
	}
	for _, c := range k.Clients {
		for _, e := range c.Events {
			if e.Kind != cpg.RingChanged || k.majority(e.Nodes) {
				continue
			}
			for _, s := range k.statesFrom(c.Self.Node, e.At.Add(grace)) {
				if s.Status == quorum.Quorate && s.Ring.Seq <= e.Ring.Seq {
					k.fail(Minority, "%v was told at %s of %v, and %v later its node is %v", c, e.At.Format(clock), e, grace, s)
				}
			}
		}
	}
	stopped := map[ipc.NodeID]time.Time{}
	for _, f := range k.Faults {
		switch f.Action {
		case faults.ShortStall, faults.LongStall:
			stopped[f.Node] = f.Ended
		case faults.Continue:
			if f.Began.Sub(stopped[f.Node]) > grace {
				k.checkContinue(f.Node, f.Began)
			}
		}
	}
}

// checkContinue looks at a node whose daemon runs again after a long stall.
func (k *checker) checkContinue(node ipc.NodeID, continued time.Time) {
	for _, s := range k.statesFrom(node, continued) {
		if s.Status == quorum.Quorate && (s.At.Before(continued) || k.abandoned(s, continued)) {
			k.fail(StalledQuorum, "node %d was frozen until %s, and since %s is %v", node, continued.Format(clock), s.At.Format(clock), s)
		}
	}
}

// abandoned reports whether a member of a state's ring had gone on to a later
// one before a time.
func (k *checker) abandoned(s State, before time.Time) bool {
	return slices.ContainsFunc(s.Members, func(node ipc.NodeID) bool {
		return slices.ContainsFunc(k.States[node], func(other State) bool {
			return other.At.Before(before) && other.Ring.Seq > s.Ring.Seq
		})
	})
}

// statesFrom returns a node's state at a time, and all later ones.
func (k *checker) statesFrom(node ipc.NodeID, t time.Time) []State {
	states := k.States[node]
	next, _ := slices.BinarySearchFunc(states, t, func(s State, t time.Time) int { return s.At.Compare(t) })
	return states[max(0, next-1):]
}
