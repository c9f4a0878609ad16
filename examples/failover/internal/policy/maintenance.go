package policy

import (
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
)

// This file keeps a service from running twice while maintenance leaves it without a lock.

func (n *Node) inMaintenance() bool { return n.view.Settings[Maintenance].On }

// Unaware returns the nodes that could start a service, since they have not stored that maintenance is on.
func (v *View) Unaware(name string, s *Service) []ipc.NodeID {
	return v.lacking(name, s, func(ipc.NodeID) bool { return false }, func(r *Report) bool {
		return r.Stored && r.Settings[Maintenance] == v.Settings[Maintenance] && r.Settings[Unguarded(name)].On
	})
}

// Unprobed returns the nodes on which a service may have been left running by maintenance.
func (v *View) Unprobed(name string, s *Service) []ipc.NodeID {
	token := v.Settings[Maintenance].Token
	return v.lacking(name, s, func(node ipc.NodeID) bool { return v.Settings[Fenced(node)].Token >= token }, func(r *Report) bool {
		return slices.Contains(v.Online, r.Member) && r.hasProbed(name, token)
	})
}

// lacking returns the nodes where a service may run, but for those that are excused, and those
// on which some process offers it and all that do are fine.
func (v *View) lacking(name string, s *Service, excused func(ipc.NodeID) bool, fine func(*Report) bool) (nodes []ipc.NodeID) {
	for _, node := range v.Nodes {
		listed, offered, allFine := s.MayRunOn(v.Nodes, node.ID), false, true
		for m, r := range v.Reports {
			if theirs, ok := r.Services[name]; ok && m.Node == node.ID {
				listed, offered, allFine = listed || theirs.MayRunOn(v.Nodes, node.ID), true, allFine && fine(r)
			}
		}
		if listed && !excused(node.ID) && (!offered || !allFine) {
			nodes = append(nodes, node.ID)
		}
	}
	return nodes
}

// hasProbed reports whether a process knows the state of a service since a change of maintenance.
// A lock counts only if it is reported after that change, since it may have been released meanwhile.
func (r *Report) hasProbed(name string, token uint64) bool {
	s := r.Services[name]
	return s.Probed >= token || s.Token != 0 && r.Settings[Maintenance].Token >= token
}

func (r *Report) mayRunUnlocked(name string) bool {
	s := r.Services[name]
	return s.Token == 0 && (s.State == Probing || s.State.isActive())
}

// release gives up all locks once nothing is under way, and no node could start what they guard.
// It reports whether it has changed anything.
func (n *Node) release() bool {
	if n.released || !n.inMaintenance() {
		was := n.released
		n.released = n.inMaintenance() && was
		return n.released != was
	}
	for name, s := range n.services {
		rules := n.describe(s)
		if s.asked && (s.state != Running || s.call != "" || s.lost != "" || len(n.view.Unaware(name, &rules)) > 0) || s.state == Stopping || s.state == Blocked {
			return false
		}
	}
	n.released, n.out.Actions = true, append(n.out.Actions, Action{Kind: Release})
	for _, s := range n.ordered {
		if s.state == Running {
			n.unlock(s, Unmanaged)
		}
	}
	return true
}

// Fenced takes the news that a node is off. It reports whether a service was waiting for that after maintenance.
func (n *Node) Fenced(node ipc.NodeID) bool {
	m := n.view.Settings[Maintenance]
	for name, s := range n.services {
		if rules := n.describe(s); !m.On && n.view.Settings[Unguarded(name)].On && slices.Contains(n.view.Unprobed(name, &rules), node) {
			n.Merge(Settings{Fenced(node): {Token: m.Token, On: true}})
			return true
		}
	}
	return false
}

// isAccountedFor reports whether maintenance has certainly left a service running on no other node.
func (n *Node) isAccountedFor(s *service) bool {
	for m, r := range n.view.Reports {
		if m != n.self && r.mayRunUnlocked(s.def.Name) {
			return false
		}
	}
	rules := n.describe(s)
	return len(n.view.Unprobed(s.def.Name, &rules)) == 0
}

// isBeingProbed reports whether a member that is online may yet find the service, or one that it is placed with.
func (n *Node) isBeingProbed(s *service) bool {
	token := n.view.Settings[Maintenance].Token
	return s.parent != nil && n.isBeingProbed(s.parent) || slices.ContainsFunc(n.view.Online, func(m cpg.Member) bool {
		r := n.view.Reports[m]
		if r == nil {
			return true
		}
		theirs, offered := r.Services[s.def.Name]
		return offered && (theirs.State == Probing || !r.hasProbed(s.def.Name, token))
	})
}
