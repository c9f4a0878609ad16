package policy

import (
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/ipc"
)

// This file keeps a service from running twice while maintenance leaves it without a lock.

func (n *Node) inMaintenance() bool { return n.view.Settings[Maintenance].On }

// BeginMaintenance returns the settings that turn maintenance on, without their tokens.
func (v *View) BeginMaintenance() Settings {
	settings := Settings{Maintenance: {On: true}}
	for m, r := range v.Reports {
		for name, s := range r.Services {
			if earlier, ok := settings[Unguarded(name)]; ok && earlier.Digest != s.Digest {
				s.Digest = ""
			}
			if settings[Unguarded(name)] = (Setting{On: true, Digest: s.Digest}); r.Serve && (s.MayRunOn(v.Nodes, m.Node) || s.State.isActive()) {
				settings[LeftOn(m.Node)] = Setting{On: true}
			}
			for _, claim := range s.Claims {
				if key := LeftAddress(claim.ID); !r.Serve && (s.State.isActive() || !settings[key].On) {
					settings[key] = Setting{On: true, Service: name, Node: m.Node}
				}
			}
		}
	}
	return settings
}

// Abandoned returns the nodes on which failover serve may have left services, and is not among these members.
func (v *View) Abandoned(members []cpg.Member) (nodes []ipc.NodeID) {
	for _, node := range v.Nodes {
		serves := func(m cpg.Member) bool { return m.Node == node.ID && v.Reports[m] != nil && v.Reports[m].Serve }
		if v.Settings[LeftOn(node.ID)].On && !slices.ContainsFunc(members, serves) {
			nodes = append(nodes, node.ID)
		}
	}
	return nodes
}

// Unaccounted returns those of them that may run a service under another name, or no longer are among its
// nodes. A service that has not changed since maintenance began is left to [View.Unprobed].
func (v *View) Unaccounted(name string, s *Service, members []cpg.Member) []ipc.NodeID {
	then := v.Settings[Unguarded(name)]
	return slices.DeleteFunc(v.Abandoned(members), func(node ipc.NodeID) bool {
		return then.Token == v.Settings[LeftOn(node)].Token && then.Digest == s.Digest
	})
}

// left returns the definitions of the services that may run here without their locks, or are about to.
func (n *Node) left() map[string]*config.Service {
	left := map[string]*config.Service{}
	for name, s := range n.services {
		before := n.disk.stored.Left[name]
		if s.state != Standby && n.view.Settings[Unguarded(name)].On && (s.state != Probing || before != nil && before.SameResources(s.def)) {
			left[name] = s.def
		}
	}
	return left
}

// followLeft lets a service answer for an address that maintenance has left under another name.
func (n *Node) followLeft(s *service) {
	for _, claim := range s.claims {
		left, key := n.view.Settings[LeftAddress(claim.ID)], Unguarded(s.def.Name)
		if left.On && n.view.Settings[Unguarded(left.Service)].On && left.Token > n.view.Settings[key].Token {
			n.Merge(Settings{key: left})
		}
	}
}

// finishLeft notes that nothing runs on this node without its lock any more.
func (n *Node) finishLeft(done Settings) {
	own := n.view.Reports[n.self]
	if n.serve && n.isOnline() && !n.inMaintenance() && !slices.ContainsFunc(n.ordered, func(s *service) bool { return own.mayRunUnlocked(s.def.Name) }) {
		n.finish(LeftOn(n.self.Node), done)
	}
}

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

// MayHave reports whether a service may run on a node, or maintenance has left its address there under another name.
func (v *View) MayHave(name string, s *Service, node ipc.NodeID) bool {
	return s.MayRunOn(v.Nodes, node) || v.Settings[Unguarded(name)].Node == node
}

// lacking returns the nodes where a service may run, but for those that are excused, and those
// on which some process offers it and all that do are fine.
func (v *View) lacking(name string, s *Service, excused func(ipc.NodeID) bool, fine func(*Report) bool) (nodes []ipc.NodeID) {
	for _, node := range v.Nodes {
		listed, offered, allFine := v.MayHave(name, s, node.ID), false, true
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
	for _, m := range n.view.Online { // One that has yet to hear of it would place the services anew, as after a loss.
		if r := n.view.Reports[m]; r != nil && !r.Settings[Maintenance].On {
			return false
		}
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
	m, news := n.view.Settings[Maintenance], Settings{}
	if m.On {
		return false
	}
	if slices.Contains(n.view.Abandoned(n.view.Online), node) {
		n.finish(LeftOn(node), news)
	}
	for name, s := range n.services {
		if rules := n.describe(s); n.view.Settings[Unguarded(name)].On && slices.Contains(n.view.Unprobed(name, &rules), node) {
			news[Fenced(node)] = Setting{Token: m.Token, On: true}
		}
	}
	n.Merge(news)
	return len(news) > 0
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
