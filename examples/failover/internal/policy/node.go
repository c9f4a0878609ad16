package policy

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/ipc"
)

const (
	never = time.Duration(math.MaxInt64)
	// retryEvery is the pause after a lock was denied, and between two tests of the disk.
	retryEvery = 2 * time.Second
	// hungAfter is how long the disk may take.
	hungAfter = 3 * time.Second
)

// A Node is the state of one process. Its owner gives it inputs, calls Step, and carries out the Output.
type Node struct {
	view       View
	self       cpg.Member
	lock       Lock
	protection string
	serve      bool
	services   map[string]*service
	ordered    []*service // by name, but each behind the one that it is with
	claims     func(*config.Service) []config.Claim
	outgoing   map[string]*service // by claim, those whose resources a reload has taken away
	older      map[string]string
	leaving    string
	released   bool
	wasOnline  bool
	heardAt    map[ipc.NodeID]time.Duration // when a node has been in the ring for long enough

	disk struct {
		stored  Memory
		writing *Memory // It is nil unless a write is under way.
		since   time.Duration
		test    bool
		failure string
	}
	denial      string
	deniedUntil time.Duration

	// These belong to the present step.
	now      time.Duration
	plan     map[string]*Placement
	out      Output
	replaced bool // A service has new resources, or has been dropped.
}

// NewNode returns a process that has yet to connect, with what its disk has.
func NewNode(stored Memory) *Node {
	n := &Node{
		view:     View{Reports: map[cpg.Member]*Report{}, Settings: stored.Settings.Merge(nil)},
		services: map[string]*service{}, heardAt: map[ipc.NodeID]time.Duration{},
	}
	n.disk.stored = stored
	return n
}

// Define takes the configuration, at the start and at each reload.
func (n *Node) Define(c *config.Config) {
	n.protection, n.serve, n.claims = c.Protection(), c.IsFile(), c.Claims()
	for _, s := range n.services {
		s.next = nil
	}
	for _, def := range c.Services {
		s := n.services[def.Name]
		if s == nil {
			s = &service{def: def, state: Probing, cleared: n.view.Settings[Clear(def.Name)].Token, informed: slices.Contains(n.disk.stored.Informed, def.Name)}
			n.services[def.Name] = s
		}
		s.next, s.digest, s.nodes, s.barred = def, def.Digest(), c.NodesOf(def), ""
		if s.foreign.digest == s.digest && s.foreign.protection == n.protection {
			s.foreign = holder{}
		}
		n.hearHolders(s)
	}
	for _, s := range n.services { // One that leaves a service which is about to stop must still stop before that.
		if s.keepsResources() && (s.def.With == s.next.With || s.parent == nil || s.parent.keepsResources()) {
			s.def = s.next
		}
	}
	n.link()
}

// link ties the services to each other. One that is about to be replaced stops by its old rule.
func (n *Node) link() {
	for _, s := range n.services {
		s.parent, s.dependents, s.conflicts = nil, nil, nil
	}
	n.ordered = nil
	for _, name := range slices.Sorted(maps.Keys(n.services)) {
		s := n.services[name]
		if claims := n.claims(s.def); !slices.Equal(claims, s.claims) { // A request that still waits is made anew, with the new modes.
			s.claims, s.claiming = claims, s.claiming && s.grant != 0
		}
		if parent := n.services[s.def.With]; parent != nil && !parent.isWith(s) { // Old and new rules can make a cycle.
			s.parent, parent.dependents = parent, append(parent.dependents, s)
		} else {
			n.ordered = append(n.ordered, s)
		}
		for _, name := range s.rules().Avoid {
			if other := n.services[name]; other != nil {
				s.conflicts, other.conflicts = append(s.conflicts, other), append(other.conflicts, s)
			}
		}
	}
	for i := 0; i < len(n.ordered); i++ {
		n.ordered = append(n.ordered, n.ordered[i].dependents...)
	}
	n.outgoing = map[string]*service{}
	for _, s := range n.ordered {
		for _, claim := range s.claims {
			if s.next != s.def {
				n.outgoing[claim.ID] = s
			}
		}
	}
}

// Connect takes this process's name in the cluster, and the configured nodes.
func (n *Node) Connect(self cpg.Member, nodes cmap.NodeList) {
	delete(n.view.Reports, n.self)
	n.self, n.view.Nodes = self, nodes
}

// SetLock takes the state of the lock space. A process that comes back probes its standbys.
func (n *Node) SetLock(l Lock) {
	was := n.isOnline()
	if n.lock, n.view.Online = l, l.Online; n.isOnline() && !was && n.wasOnline {
		for _, s := range n.services {
			s.stale = true
		}
	}
	n.wasOnline = n.wasOnline || n.isOnline()
}

func (n *Node) isOnline() bool { return slices.Contains(n.view.Online, n.self) }

// SetOlder takes the services that the last release may be running, each with the reason to give.
func (n *Node) SetOlder(services map[string]string) { n.older = services }

// LostOlder takes a process of the last release that has gone without saying that its stops are done.
func (n *Node) LostOlder(name string, m cpg.Member) {
	if s := n.services[name]; s != nil && s.foreign.Node == 0 && m.Node != n.self.Node { // Here a probe tells.
		s.foreign = holder{Member: m}
		n.hearHolders(s)
	}
}

// Receive takes another process's report.
func (n *Node) Receive(r *Report) {
	n.view.Reports[r.Member] = r
	n.Merge(r.Settings)
	for _, s := range n.ordered {
		n.hear(s, r)
	}
}

// hear remembers what must outlast another process's report on a service.
func (n *Node) hear(s *service, r *Report) {
	theirs, offered := r.Services[s.def.Name]
	switch {
	case theirs.Token != 0 && (theirs.Digest != s.digest || r.Protection != n.protection):
		s.foreign = holder{r.Member, theirs.Digest, r.Protection}
	case theirs.Token != 0:
		s.foreign, s.recovered = holder{}, s.recovered || theirs.Stable
		if theirs.State == Running && s.token == 0 {
			s.barred = ""
		}
	case theirs.State == Standby && s.foreign.Node == r.Member.Node, !offered && s.foreign.Member == r.Member:
		s.foreign = holder{}
	}
}

// hearHolders reads the last reports again, since a member whose services are quiet sends no new one.
func (n *Node) hearHolders(s *service) {
	for _, m := range n.view.Online {
		if r := n.view.Reports[m]; r != nil && m != n.self {
			n.hear(s, r)
		}
	}
}

// Retain drops the reports of all but these members.
func (n *Node) Retain(members []cpg.Member) {
	maps.DeleteFunc(n.view.Reports, func(m cpg.Member, _ *Report) bool { return !slices.Contains(members, m) })
}

// View returns what this process knows. It must only be read, and only until the next input.
func (n *Node) View() *View { return &n.view }

// Merge takes settings.
func (n *Node) Merge(s Settings) {
	if !n.view.Settings.Covers(s) {
		n.view.Settings = n.view.Settings.Merge(s)
	}
}

// finish notes that the order under a key has been carried out.
func (n *Node) finish(key Key, done Settings) {
	if s := n.view.Settings[key]; s.On {
		done[key] = Setting{Token: s.Token, Digest: s.Digest}
	}
}

// Leave has all services stop, for a reason. Without one, it lets them start again.
func (n *Node) Leave(why string) { n.leaving = why }

// Stored takes the outcome of [Output.Store].
func (n *Node) Stored(err error) {
	d := &n.disk
	if d.failure = ""; err != nil {
		d.failure = "it cannot write to its state directory: " + err.Error()
	} else {
		d.stored = *d.writing
	}
	d.writing = nil
}

// store writes new settings. It also writes the same again to test a disk that may be why a lock does not come.
func (n *Node) store() {
	d, m := &n.disk, &Memory{n.view.Settings, n.left(), n.informed()}
	switch changed := !d.stored.Settings.Covers(m.Settings) || !maps.Equal(m.Left, d.stored.Left) || !slices.Equal(m.Informed, d.stored.Informed); {
	case d.writing != nil:
		if n.reached(d.since + hungAfter) {
			d.failure = "its state directory does not answer"
		}
	case changed && d.failure == "", (d.test || d.failure != "") && n.reached(d.since+retryEvery):
		d.writing, d.since, d.test, n.out.Store = m, n.now, false, m
		n.reached(n.now + hungAfter)
	}
}

// reached reports whether a moment has come, and otherwise asks for a step at it.
func (n *Node) reached(moment time.Duration) bool {
	if n.now < moment {
		n.out.Wake = min(n.out.Wake, moment)
	}
	return n.now >= moment
}

// Step does what is due, and returns the work of all inputs since the last call.
func (n *Node) Step(now time.Duration) Output {
	n.now = now
	for changed := true; changed; {
		n.out.Wake, changed = never, false
		n.inform()
		n.store()
		for _, s := range n.ordered {
			n.keepTime(s)
			n.followLeft(s)
		}
		n.view.Reports[n.self] = n.report()
		n.plan = Decide(&n.view)
		done := Settings{}
		for _, s := range n.ordered {
			state, token, result := s.state, s.token, s.result
			states[state](n, s)
			n.finishOrders(s, done)
			changed = changed || s.state != state || s.token != token || s.result != result
		}
		if n.finishLeft(done); n.replaced {
			n.replaced, changed = false, true
			n.link()
		}
		n.Merge(done)
		changed = n.release() || changed || len(done) > 0
	}
	n.store()
	out := n.out
	out.Report, out.Idle, n.out = n.view.Reports[n.self], true, Output{}
	for _, s := range n.services {
		out.Blocked = out.Blocked || s.state == Blocked
		out.Idle = out.Idle && !s.asked && s.call == "" && (s.state == Standby || s.state == Unmanaged && !n.mustLeave(s))
	}
	out.Join = !n.released && (n.leaving == "" || !out.Idle)
	return out
}

// finishOrders ends the settings that last only until something has happened.
func (n *Node) finishOrders(s *service, done Settings) {
	name, p := s.def.Name, n.plan[s.def.Name]
	if p == nil || !n.isOnline() || n.inMaintenance() {
		return
	}
	if move := n.view.Settings[Move(name)]; move.On && (move.Node == n.self.Node && s.token != 0 || p.Wait == "" && p.Target.Node != move.Node) {
		n.finish(Move(name), done)
	}
	if s.token != 0 && s.state != Running {
		n.finish(Restart(name), done)
	}
	if n.view.Settings[Unguarded(name)].On && !n.view.Reports[n.self].mayRunUnlocked(name) && n.isAccountedFor(s) {
		n.finish(Unguarded(name), done)
		for _, claim := range s.claims {
			n.finish(LeftAddress(claim.ID), done)
		}
	}
}

func (n *Node) report() *Report {
	r := &Report{
		Member: n.self, Lock: n.lock, Protection: n.protection, Serve: n.serve, Unable: n.disk.failure, Settings: n.view.Settings,
		Stored: n.disk.stored.Settings.Covers(n.view.Settings), Released: n.released, Services: make(map[string]Service, len(n.services)),
	}
	if !n.reached(n.deniedUntil) {
		r.Unable = cmp.Or(r.Unable, n.denial)
	}
	for name, s := range n.services {
		r.Services[name] = n.describe(s)
	}
	return r
}

func (n *Node) describe(s *service) Service {
	def := s.rules()
	r := Service{
		Digest: s.digest, Nodes: s.nodes, Failback: def.Failback, With: def.With, Avoid: def.Avoid, Claims: s.claims,
		State: s.state, Token: s.token, Probed: s.probed, Partly: s.partly && s.state == Unmanaged,
		Unheard: s.unheard, Unable: cmp.Or(s.unable, n.whyUninformed(s)), Leaving: cmp.Or(s.lost, n.leaving), Barred: cmp.Or(s.barred, n.older[def.Name]),
		Failures: s.failures, Failure: s.failure, Handovers: s.handovers, Paused: s.paused, Recovered: s.recovered && s.handovers > 0, Stable: s.stable,
	}
	if s.next == nil {
		r.Leaving = Removed
	}
	if s.foreign.Node != 0 && s.token == 0 {
		r.Unable = fmt.Sprintf("its definition or protection differs from that on %s, which has not stopped the service; to take over all the same, run clear", n.view.Nodes.Label(s.foreign.Node))
		if s.foreign.digest == "" {
			r.Unable = fmt.Sprintf("an older release on %s may not have stopped the service; start this one there, or make sure and run clear", n.view.Nodes.Label(s.foreign.Node))
		}
	}
	return r
}
