package policy

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/ipc"
)

// A daemon that is new to a service cannot tell a first start from a maintenance that has left it on a node out of reach.
// All of that service's nodes would have stored it. So the daemon is informed once one of them is, or most of them have
// answered, or each has been in the ring, where what maintenance has left behind speaks for it.

// remindsWithin is how long a node that joins the ring may take to say that maintenance is on.
const remindsWithin = 3 * time.Second

// SetRing takes the nodes that corosync can reach.
func (n *Node) SetRing(nodes []ipc.NodeID, now time.Duration) {
	maps.DeleteFunc(n.heardAt, func(node ipc.NodeID, _ time.Duration) bool { return !slices.Contains(nodes, node) })
	for _, node := range nodes {
		n.heardAt[node] = cmp.Or(n.heardAt[node], now+remindsWithin)
	}
}

// Confirmed takes an operator's word that a node is off. It reports whether some process was waiting to hear from it.
func (n *Node) Confirmed(node ipc.NodeID, now time.Duration) (awaited bool) {
	for _, r := range n.view.Reports {
		for _, s := range r.Services {
			awaited = awaited || slices.Contains(s.Unheard, node)
		}
	}
	if awaited {
		n.heardAt[node] = now
	}
	return awaited
}

// inform finds out which nodes each service is still waiting for.
func (n *Node) inform() {
	if n.view.Nodes == nil {
		return
	}
	for _, s := range n.ordered {
		if rules := (&Service{Nodes: s.nodes}); !rules.MayRunOn(n.view.Nodes, n.self.Node) { // Maintenance does not wait for such a node.
			s.informed, s.unheard = false, nil
		} else if !s.informed {
			if s.unheard = n.unheard(s.def.Name, rules); s.unheard == nil || n.isInformedOf(rules) {
				s.informed, s.unheard = true, nil
			}
		}
		switch why := n.whyUninformed(s); {
		case s.warned && why == "":
			s.warned = false
			n.note("able", s, "")
		case !s.warned && why != "" && n.isOnline() && n.heardAt[s.unheard[0]] == 0 && n.reached(n.heardAt[n.self.Node]):
			s.warned = true
			n.note("unable", s, why)
		}
	}
}

// isInformedOf reports whether this process is informed of a service that may run on all nodes where another one may.
func (n *Node) isInformedOf(rules *Service) bool {
	return slices.ContainsFunc(n.ordered, func(s *service) bool {
		known := Service{Nodes: s.nodes}
		return s.informed && !slices.ContainsFunc(n.view.Nodes, func(node cmap.Node) bool {
			return rules.MayRunOn(n.view.Nodes, node.ID) && !known.MayRunOn(n.view.Nodes, node.ID)
		})
	})
}

// informed returns the names of the services that wait for no node any more.
func (n *Node) informed() (names []string) {
	for _, s := range n.ordered {
		if s.informed {
			names = append(names, s.def.Name)
		}
	}
	return names
}

// unheard returns the nodes on which maintenance may have left a service without this process knowing.
func (n *Node) unheard(name string, rules *Service) (nodes []ipc.NodeID) {
	answering := map[ipc.NodeID]bool{n.self.Node: true}
	for m, r := range n.view.Reports {
		answering[m.Node] = true
		if theirs, ok := r.Services[name]; ok && m != n.self && theirs.Unheard == nil && theirs.MayRunOn(n.view.Nodes, m.Node) && rules.MayRunOn(n.view.Nodes, m.Node) {
			return nil
		}
	}
	majority := 0
	for _, node := range n.view.Nodes {
		switch at, inRing := n.heardAt[node.ID]; {
		case !rules.MayRunOn(n.view.Nodes, node.ID):
		case answering[node.ID]:
			majority++
		default:
			if majority--; !inRing { // These come first, since only they need the operator.
				nodes = slices.Insert(nodes, 0, node.ID)
			} else if !n.reached(at) {
				nodes = append(nodes, node.ID)
			}
		}
	}
	if majority > 0 {
		return nil
	}
	return nodes
}

// whyUninformed returns why a service must not start here for that, or "". A fence sees to absent nodes by itself.
func (n *Node) whyUninformed(s *service) string {
	if s.unheard == nil || n.protection != "watchdog" && n.protection != "lease" {
		return ""
	}
	why := "at its first start it cannot tell whether the service runs on " + n.view.Nodes.Label(s.unheard[0])
	if n.heardAt[s.unheard[0]] != 0 {
		return why + ", and waits a moment for that node's answer"
	}
	return why + "; bring that node back, or switch it off and run confirm-fenced"
}
