// Package fence works out which nodes must be fenced before the members of a view
// may take over what others held, and calls the program's function for them.
package fence

import (
	"cmp"
	"maps"
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
)

// A Stamp orders quorate views, also those that share no member.
type Stamp struct {
	Ring ipc.RingID
	View view.ID
}

func (s Stamp) compare(o Stamp) int {
	return cmp.Or(cmp.Compare(s.Ring.Seq, o.Ring.Seq), cmp.Compare(s.View, o.View), cmp.Compare(o.Ring.Node, s.Ring.Node))
}

// An Action is a node that must be fenced by a call that starts in the view
// Since or later.
type Action struct {
	Node  ipc.NodeID
	Since view.ID
}

// A State is what one member knows about fencing, and hands over as part of its
// state. It is a plain value.
type State struct {
	// CanFence is set if this member has a function to fence with.
	CanFence bool
	// Configured are the nodes in this member's corosync.conf.
	Configured []ipc.NodeID

	// Stamp is the last quorate view that this member knows of. The fields below
	// refer to it.
	Stamp Stamp
	// KeptQuorum is set if this member has had quorum ever since that view.
	KeptQuorum bool
	// Suspects are the members that have gone without a leave since that view. One
	// without an incarnation is a process whose end this member may have missed.
	Suspects []view.Member
	// Pending is sorted by node. Nothing may be granted until it is empty.
	Pending []Action

	// targets come from this member's own last quorate view, and are not handed over.
	targets []target
}

// A target is a member that was running before an action began, and so is ended by it.
type target struct {
	action Action
	member view.Member
}

// Announce prepares the state for the exchange of a view. It makes a suspect of each
// member that has gone without a leave.
func (s *State) Announce(v *view.View, left []view.Departure) {
	// Corosync has lost its ring sequence, so the stamp would outrank newer ones.
	if s.Stamp.Ring.Seq > v.Ring.Seq {
		s.Stamp = Stamp{}
	}
	for _, d := range left {
		if d.Reason != cpg.ReasonLeave {
			s.Suspects = append(s.Suspects, d.Member)
		} else {
			s.Suspects = s.SuspectsBut(d.Member)
		}
	}
}

// Suspect notes a process that may hold locks, and whose end may not be reported.
func (s *State) Suspect(process cpg.Member) {
	if !s.IsSuspect(process) {
		s.Suspects = append(s.Suspects, view.Member{Member: process})
	}
}

// IsSuspect reports whether a process is a suspect in any incarnation that it may have.
func (s *State) IsSuspect(process cpg.Member) bool {
	return slices.Contains(s.Suspects, view.Member{Member: process})
}

// SuspectsBut returns the suspects, less the processes that answer for themselves as
// these members. Those that were seen to go remain.
func (s *State) SuspectsBut(members ...view.Member) []view.Member {
	suspects := slices.Clone(s.Suspects)
	for _, m := range members {
		suspects = slices.DeleteFunc(suspects, func(o view.Member) bool { return o == view.Member{Member: m.Member} })
	}
	return suspects
}

// Disconnect clears the stamp's view id, so that this state counts as older than
// that of any member that stayed in the same ring. View ids may start again from
// the beginning while this member is away.
func (s *State) Disconnect() { s.Stamp.View, s.KeptQuorum = 0, false }

// Done removes an action that has been carried out, and the suspects that it has ended.
// Otherwise fences that cost the quorum would be due again whenever it returned.
func (s *State) Done(a Action) {
	s.Suspects = slices.DeleteFunc(s.Suspects, func(m view.Member) bool { return slices.Contains(s.targets, target{a, m}) })
	s.Pending = slices.DeleteFunc(s.Pending, func(p Action) bool { return p == a })
}

// Newest returns the last quorate view that any of the states knows of.
func Newest(all []State) Stamp {
	return slices.MaxFunc(all, func(a, b State) int { return a.Stamp.compare(b.Stamp) }).Stamp
}

// PromoteNewcomers makes the states without a stamp count among the newest, if the members
// of those have all been disconnected. A newcomer may have seen what they have missed.
func PromoteNewcomers(all []State) {
	newest := Newest(all)
	for i := range all {
		if newest.View == 0 && all[i].Stamp == (Stamp{}) {
			all[i].Stamp = newest
		}
	}
}

// Install merges all members' states into this one, with the same outcome everywhere.
//
// Only the newest states count. A minority has the majority's members as its
// suspects, and they must not be fenced when the two sides merge. A quorate view
// also fences the suspected nodes.
func (s *State) Install(v *view.View, all []State, suspected []ipc.NodeID) {
	newest := Newest(all)
	var suspects []view.Member
	var configured []ipc.NodeID
	pending, keptQuorum, canFence := map[ipc.NodeID]view.ID{}, false, false
	for _, theirs := range all {
		configured, canFence = append(configured, theirs.Configured...), canFence || theirs.CanFence
		if theirs.Stamp != newest {
			continue
		}
		keptQuorum = keptQuorum || theirs.KeptQuorum
		for _, a := range theirs.Pending {
			pending[a.Node] = max(pending[a.Node], a.Since)
		}
		for _, m := range theirs.Suspects {
			// A suspect that is back before any quorate view has formed without it needs
			// no fence, because it hands over its own state.
			if !slices.Contains(v.Members, m) && !slices.Contains(suspects, m) {
				suspects = append(suspects, m)
			}
		}
	}

	if v.Quorate {
		for _, m := range suspects {
			pending[m.Node] = v.ID
		}
		for _, node := range suspected {
			pending[node] = v.ID
		}
		// If no member has kept quorum throughout, any absent node may have had quorum
		// meanwhile.
		for _, node := range configured {
			if !keptQuorum && !slices.Contains(v.Nodes, node) {
				pending[node] = v.ID
			}
		}
		if !canFence {
			clear(pending)
		}
		newest, suspects, s.targets = Stamp{v.Ring, v.ID}, nil, nil
		for _, m := range v.Members {
			if since, ok := pending[m.Node]; ok && since == v.ID {
				s.targets = append(s.targets, target{Action{m.Node, since}, m})
			}
		}
	}
	s.Stamp, s.KeptQuorum, s.Suspects, s.Pending = newest, v.Quorate, suspects, nil
	for _, node := range slices.Sorted(maps.Keys(pending)) {
		s.Pending = append(s.Pending, Action{node, pending[node]})
	}
}
