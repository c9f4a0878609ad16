package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
)

// A View is all that placement depends on.
type View struct {
	Nodes cmap.NodeList
	// Online are the members that can be given a service.
	Online   []cpg.Member
	Reports  map[cpg.Member]*Report
	Settings Settings
}

// A Placement says where a service should run.
type Placement struct {
	// Target is zero if it should run nowhere, and Why then says why.
	Target cpg.Member
	Why    string
	// Wait says why it must not be started yet.
	Wait string
	// Standby are the other members that could take it, best first. Passed has the rest, with the reasons.
	Standby []cpg.Member
	Passed  map[cpg.Member]string
	// Root is the service that this one is placed with, or itself.
	Root string
}

// An offer is one member's report on a service.
type offer struct {
	Service
	from  *Report
	rival string // see whyClaimed
}

func (o *offer) node() ipc.NodeID { return o.from.Member.Node }

// hold ranks how firmly the member has the service already.
func (o *offer) hold() int {
	switch {
	case o.Token != 0:
		return 3
	case o.State == Unmanaged && !o.Partly:
		return 2
	case o.State == Unmanaged:
		return 1
	}
	return 0
}

// An entry is all that is known of one service.
type entry struct {
	Placement
	name            string
	offers          []*offer // of the members that are online, in their order
	model           *offer   // the one whose definition counts
	dependents      []*entry
	conflicts       []*entry
	visited, placed bool
	waits           bool   // Some service of its family must not be started yet.
	ousted          string // why it must stop, if it runs without its lock beside another that has a lock on the same resource
}

type planner struct {
	*View
	entries map[string]*entry
	load    map[ipc.NodeID]int
}

// Decide places each service that an online member offers. All nodes compute the same from the same view.
func Decide(v *View) map[string]*Placement {
	p := &planner{View: v, entries: map[string]*entry{}, load: map[ipc.NodeID]int{}}
	missing := p.collectOffers()
	names := slices.Sorted(maps.Keys(p.entries))
	users := p.collectUsers()
	for _, name := range names {
		e := p.entries[name]
		e.Wait = cmp.Or(missing, e.whyClaimed(users), p.whyWait(e))
		if parent := p.entries[e.model.With]; parent != nil {
			parent.dependents = append(parent.dependents, e)
		}
		for _, avoided := range e.model.Avoid {
			if other := p.entries[avoided]; other != nil {
				e.conflicts, other.conflicts = append(e.conflicts, other), append(other.conflicts, e)
			}
		}
	}
	plan := make(map[string]*Placement, len(names))
	for _, name := range names {
		p.visit(p.entries[name])
		plan[name] = &p.entries[name].Placement
	}
	return plan
}

// collectOffers returns a reason to wait if an online member has not reported.
func (p *planner) collectOffers() (missing string) {
	for _, m := range p.Online {
		r := p.Reports[m]
		if r == nil {
			missing = p.Nodes.Label(m.Node) + " has not reported yet"
			continue
		}
		for name, s := range r.Services {
			if p.entries[name] == nil {
				p.entries[name] = &entry{name: name, Placement: Placement{Root: name}}
			}
			p.entries[name].offers = append(p.entries[name].offers, &offer{Service: s, from: r})
		}
	}
	for _, e := range p.entries {
		// The report of a member that comes back may still show a lock that has since passed on.
		latest := slices.MaxFunc(e.offers, func(a, b *offer) int { return cmp.Compare(a.Token, b.Token) })
		for _, o := range e.offers {
			if o != latest {
				o.Token = 0
			}
		}
		// The holder's definition counts, or else the one that most members could start.
		e.model = slices.MaxFunc(e.offers, func(a, b *offer) int {
			return cmp.Or(cmp.Compare(a.hold(), b.hold()), cmp.Compare(e.agreeing(a), e.agreeing(b)))
		})
		p.countLoad(e, 1)
	}
	return missing
}

func (e *entry) agreeing(with *offer) (n int) {
	for _, o := range e.offers {
		if o.Leaving == "" && o.Unable == "" && o.Digest == with.Digest && o.from.Protection == with.from.Protection {
			n++
		}
	}
	return n
}

// countLoad leaves out the members that only wait. They follow the plan, so it would never settle if it followed them.
func (p *planner) countLoad(e *entry, sign int) {
	for _, o := range e.offers {
		if o.hold() > 0 {
			p.load[o.node()] += sign
		}
	}
}

func (p *planner) whyWait(e *entry) (why string) {
	if p.Settings[Maintenance].On {
		return "maintenance is on"
	}
	for _, o := range e.offers {
		if o.State == Probing {
			why = p.Nodes.Label(o.node()) + " is being probed"
		} else if o.State.isActive() && o.Token == 0 {
			why = "it may be running on " + p.Nodes.Label(o.node())
		}
	}
	for m, r := range p.Reports { // Such a member leaves the view in order to be fenced.
		if s := r.Services[e.name]; s.State == Blocked && s.Token == 0 {
			why = max(why, "its stop has failed on "+p.Nodes.Label(m.Node))
		}
	}
	var unprobed []ipc.NodeID
	if p.Settings[Unguarded(e.name)].On {
		unprobed, why = p.Unprobed(e.name, &e.model.Service), cmp.Or(why, "maintenance is ending")
	}
	if node := cmp.Or(append(unprobed, p.Unaccounted(e.name, &e.model.Service, p.Online)...)...); node != 0 {
		return p.Nodes.Label(node) + " has not been probed since maintenance; start failover there, or switch it off and run confirm-fenced"
	}
	return why
}

// family returns a service and all that are with it, each before its dependents.
func (e *entry) family() []*entry {
	all := []*entry{e}
	for i := 0; i < len(all); i++ {
		all = append(all, all[i].dependents...)
	}
	return all
}

// visit places a service's family, after those that it avoids.
func (p *planner) visit(e *entry) {
	for first, steps := e, 0; e.model.With != "" && !e.visited; steps++ {
		parent := p.entries[e.model.With]
		if parent == nil || steps > len(p.entries) { // Definitions that differ can make a cycle.
			first.Why = fmt.Sprintf("it is with %s, which no node can start", first.model.With)
			return
		}
		e = parent
	}
	if e.visited {
		return
	}
	family := e.family()
	for _, member := range family {
		member.visited = true
	}
	for _, member := range family {
		for _, name := range member.model.Avoid {
			if other := p.entries[name]; other != nil {
				p.visit(other)
			}
		}
	}
	p.place(family)
}

func (p *planner) place(family []*entry) {
	root := family[0]
	waits := slices.ContainsFunc(family, func(e *entry) bool {
		return e.Wait != "" || e.model.hold() == 0 && (e.model.from.IsHeldUp() || slices.ContainsFunc(e.conflicts, (*entry).mayBeFound))
	})
	for _, e := range family {
		p.countLoad(e, -1)
		e.Root, e.Why, e.waits, e.placed = root.name, p.whyNowhere(e), waits, true
		for _, o := range e.offers {
			if why := p.whyNot(e, o); why != "" {
				if e.Passed == nil {
					e.Passed = map[cpg.Member]string{}
				}
				e.Passed[o.from.Member] = why
			}
		}
	}
	ranked := p.rank(family)
	for _, e := range family {
		parent := p.entries[e.model.With]
		for i, m := range ranked {
			switch {
			case e.offerOf(m) == nil || e.Passed[m] != "":
			case i == 0 && e.Why == "" && (e == root || parent.Target == m):
				e.Target = m
				p.load[m.Node]++
			default:
				e.Standby = append(e.Standby, m)
			}
		}
		switch {
		case e.Target != cpg.Member{}, e.Why != "":
		case e == root:
			e.Why = "no node can take it" + e.nextTry()
		case parent.Target == cpg.Member{}:
			e.Why = fmt.Sprintf("it is with %s, which runs nowhere", parent.name)
		default:
			e.Why = fmt.Sprintf("it is with %s, whose node cannot take it", parent.name)
		}
	}
}

// nextTry says when the first of the nodes that have given a service up tries it again, if there is one.
func (e *entry) nextTry() string {
	pause := never
	for _, o := range e.offers {
		if e.Passed[o.from.Member] == paused {
			pause = min(pause, pauseAfter(o.Handovers))
		}
	}
	if pause == never {
		return ""
	}
	return fmt.Sprintf(" now, and it is tried again within %v, or after clear", pause)
}

// mayBeFound reports whether a probe may yet find a service on another node than the plan has for it.
func (e *entry) mayBeFound() bool {
	return e.placed && e.model.hold() == 0 && slices.ContainsFunc(e.offers, func(o *offer) bool { return o.State == Probing })
}

func (e *entry) offerOf(m cpg.Member) *offer {
	if i := slices.IndexFunc(e.offers, func(o *offer) bool { return o.from.Member == m }); i >= 0 {
		return e.offers[i]
	}
	return nil
}

func (p *planner) whyNowhere(e *entry) (why string) {
	if p.Settings[Disable(e.name)].On {
		return "it is disabled"
	}
	why = e.ousted
	for _, o := range e.offers {
		if o.Digest == e.model.Digest && (o == e.model || e.model.hold() == 0) {
			why = cmp.Or(why, o.Barred)
		}
	}
	return why
}

// These reasons for passing over a node follow from what the operator has asked for.
const (
	NotListed = "it is not among the service's nodes"
	Drained   = "it is drained"
	Avoided   = "it must not share that node with " // A service's name follows.
)

const paused = "the service has just failed there"

func (p *planner) whyNot(e *entry, o *offer) string {
	switch conflict := slices.IndexFunc(e.conflicts, func(c *entry) bool { return c.excludes(o) }); {
	case o.Leaving != "":
		return o.Leaving
	case o.Digest != e.model.Digest:
		return "its definition differs from that on " + p.Nodes.Label(e.model.node())
	case o.from.Protection != e.model.from.Protection:
		return "its protection differs from that on " + p.Nodes.Label(e.model.node())
	case !o.MayRunOn(p.Nodes, o.node()):
		return NotListed
	case p.Settings[Drain(o.node())].On:
		return Drained
	case conflict >= 0:
		return Avoided + e.conflicts[conflict].name
	case o.State == Blocked:
		return "a stop has failed there"
	case o.Paused:
		return paused
	case o.State == Starting, o.State == Running, o.State == Unmanaged:
		return ""
	case o.Token != 0: // It needs no disk to keep its lock.
		return o.Unable
	case o.State == Probing:
		return "it is being probed"
	case o.rival != "":
		return "its file does not let it share a resource with " + o.rival
	}
	return cmp.Or(o.from.Unable, o.Unable)
}

// excludes reports whether a service keeps one that must be apart from it off an offer's node.
func (e *entry) excludes(other *offer) bool {
	if e.Target.Node == other.node() && (other.hold() == 0 || !e.waits) { // What cannot start yet drives nothing away.
		return true
	}
	// Of two that avoid each other, the one that is placed first gives way to the one that runs.
	mutual := !e.placed && other.hold() == 0 && slices.Contains(other.Avoid, e.name)
	return slices.ContainsFunc(e.offers, func(o *offer) bool {
		return o.node() == other.node() && (o.State == Blocked || o.hold() > 0 && (mutual || e.Target == o.from.Member))
	})
}
