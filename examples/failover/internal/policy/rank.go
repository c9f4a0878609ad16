package policy

import (
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
)

// This file orders the members that could take a service.

// rank returns the members that can take a family's root, best first.
func (p *planner) rank(family []*entry) (members []cpg.Member) {
	root, keys := family[0], map[cpg.Member][]int{}
	for _, o := range root.offers {
		if m := o.from.Member; root.Passed[m] == "" {
			members, keys[m] = append(members, m), p.rankKey(family, o)
		}
	}
	slices.SortStableFunc(members, func(a, b cpg.Member) int { return slices.Compare(keys[a], keys[b]) })
	return members
}

// rankKey returns what speaks for and against an offer, with the weightiest first. Less is better.
func (p *planner) rankKey(family []*entry, o *offer) []int {
	root, m, hold := family[0], o.from.Member, o.hold()
	move := p.Settings[Move(root.name)]
	handovers, evicted, unsettled := 0, 0, root.waits
	for _, e := range family {
		unsettled = unsettled || slices.ContainsFunc(e.conflicts, func(c *entry) bool { return c.Wait != "" })
		if theirs := e.offerOf(m); theirs != nil && hold == 0 {
			handovers, evicted = handovers+theirs.Handovers, evicted+p.evicts(e, m.Node)
		}
	}
	return []int{
		-count(move.On && move.Node == m.Node && root.Wait == ""),
		-hold * count(unsettled), // What might not start elsewhere is not stopped.
		-root.promising(m, hold > 0),
		-hold * count(!root.model.Failback),
		evicted,
		handovers,
		o.preference(p.Nodes, m.Node),
		-hold,
		p.load[m.Node],
	}
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}

// promising counts the dependents of a service that a member runs, or can take and has not
// given up. So a dependent that fails everywhere moves its family to each node only once.
// The holder is not left because its file differs, since a reload reaches the nodes one by one.
func (e *entry) promising(m cpg.Member, holds bool) (n int) {
	for _, d := range e.dependents {
		switch o := d.offerOf(m); {
		case d.Why != "":
		case holds && (o == nil || o.Leaving != "" || o.Digest != d.model.Digest || o.State == Probing || o.State == Blocked),
			o != nil && d.Passed[m] == "" && (o.Handovers == 0 || o.Recovered || o.hold() > 0):
			n += 1 + d.promising(m, holds)
		}
	}
	return n
}

// evicts counts the services that would have to leave a node for this one, or have no other node.
func (p *planner) evicts(e *entry, node ipc.NodeID) (n int) {
	for _, c := range e.conflicts {
		n += count(c.model.hold() > 0 && c.model.node() == node || len(c.model.Nodes) == 1 && c.model.MayRunOn(p.Nodes, node))
	}
	return n
}
