package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/failover/internal/config"
)

// This file has a function for each state of a service.

var states = map[State]func(*Node, *service){
	Probing: (*Node).probing, Standby: (*Node).standby, Waiting: (*Node).waiting, Starting: (*Node).starting,
	Running: (*Node).running, Stopping: (*Node).stopping, Blocked: (*Node).blocked, Unmanaged: (*Node).unmanaged,
}

func (n *Node) probing(s *service) {
	switch r := s.take(); {
	case r == nil && s.call == "" && n.inherits(s):
		if n.leaving != "" {
			n.unlock(s, Standby)
		}
	case r == nil && s.call == "":
		n.call(Probe, s)
	case r == nil, n.takeProbe(s, r):
	case s.token != 0:
		s.state, s.due = Waiting, n.now+s.def.Delay
	default:
		due := s.due
		n.unlock(s, Standby)
		s.due = due
	}
}

// inherits reports whether another service has yet to stop one of this one's resources, which a probe would take for a leftover.
func (n *Node) inherits(s *service) bool {
	return s.next == s.def && slices.ContainsFunc(s.claims, func(c config.Claim) bool {
		return !c.Shared && n.outgoing[c.ID] != nil && n.outgoing[c.ID].state != Standby
	})
}

func (n *Node) standby(s *service) {
	if r := s.take(); r != nil && n.takeProbe(s, r) {
		return
	}
	switch {
	case s.call != "", n.leaving != "":
	case s.next != s.def:
		n.replace(s)
	case n.needsProbe(s):
		s.state = Probing
	case n.isWanted(s) && n.plan[s.def.Name].Wait == "":
		s.state = Waiting
	case !n.inMaintenance() && n.reached(s.due):
		n.call(Probe, s)
	}
}

// takeProbe reports whether a probe has found the service, and has changed the state for that.
func (n *Node) takeProbe(s *service, r *Result) bool {
	if r.Err != s.unable && r.Err != "" {
		n.note("unable", s, r.Err)
	} else if r.Err != s.unable {
		n.note("able", s, "")
	}
	s.probePause = min(max(2*s.probePause, time.Second), s.def.MonitorEvery)
	if r.Err == "" {
		s.probePause = 0
	}
	s.unable, s.probed, s.partly, s.due = r.Err, s.probing, r.Partly, n.now+cmp.Or(s.probePause, checksPerProbe*s.def.MonitorEvery)
	switch {
	case !r.Found:
		return false
	case n.inMaintenance(), n.view.Settings[Unguarded(s.def.Name)].On:
		s.state = Unmanaged
	default:
		n.note("found", s, "")
		s.state, s.why = Stopping, "it was found running without its lock"
	}
	return true
}

func (n *Node) needsProbe(s *service) bool {
	return !n.inMaintenance() && (s.stale || s.probed != n.view.Settings[Maintenance].Token)
}

// replace gives a service that is stopped its new resources, or drops it.
func (n *Node) replace(s *service) {
	n.do(Forget, s)
	if s.next == nil {
		delete(n.services, s.def.Name)
	} else {
		s.def, s.state, s.claiming, s.grant = s.next, Probing, false, 0
		s.failures, s.failure, s.handovers, s.pausedUntil = 0, "", 0, 0
	}
	n.replaced = true
}

func (n *Node) waiting(s *service) {
	switch {
	case !n.isWanted(s), s.token == 0 && n.needsProbe(s):
		n.unlock(s, Standby)
	case s.next != s.def:
		n.replace(s)
	case n.plan[s.def.Name].Wait != "" || !n.hasRoom(s):
		// A lock arms the watchdog, so it is kept only for a restart that is about to come.
		if s.token == 0 || (s.parent == nil || s.parent.token == 0) && n.reached(s.due+keepLockFor) {
			n.unlock(s, Waiting)
		}
	case s.grant == 0:
		n.acquire(s)
		n.disk.test = n.disk.test || n.reached(s.due)
	case n.reached(s.due):
		n.start(s)
	}
}

// isWanted reports whether this process should have a service's lock.
func (n *Node) isWanted(s *service) bool {
	p := n.plan[s.def.Name]
	return p != nil && p.Target == n.self && s.lost == "" && !n.inMaintenance()
}

// hasRoom reports whether what a service is with runs here, and what it avoids does not.
func (n *Node) hasRoom(s *service) bool {
	return (s.parent == nil || s.parent.state == Running && n.whyStop(s.parent) == "") &&
		!slices.ContainsFunc(s.conflicts, func(c *service) bool { return c.state.isActive() || c.state == Probing })
}

func (n *Node) start(s *service) {
	s.state, s.token, s.why = Starting, s.grant, ""
	n.call(Start, s)
}

func (n *Node) starting(s *service) {
	s.why = cmp.Or(s.why, n.whyStop(s))
	switch r := s.take(); {
	case r == nil && s.why != "":
		n.interrupt(s)
	case r == nil:
	case r.Err != "":
		n.fail(s, r, true)
	case s.why != "" || r.interrupted:
		s.state = Stopping
	case r.of == Start:
		n.out.Events = append(n.out.Events, Event{Kind: "started", Service: s.def.Name, Token: s.token})
		n.call(Await, s)
	default:
		s.state, s.due = Running, n.now+s.def.StableAfter
	}
}

func (n *Node) running(s *service) {
	switch r, why := s.take(), n.whyStop(s); {
	case why != "":
		s.state, s.why = Stopping, why
	case n.inMaintenance():
		n.interrupt(s)
	case r != nil && r.Err != "":
		n.fail(s, r, s.failures+1 >= s.def.MaxFailures)
	case s.call == "":
		n.call(Watch, s)
	case s.calledWith != s.def: // It begins again, with the new checks.
		n.interrupt(s)
	}
}

// whyStop returns why a service that this process has must stop, or "".
func (n *Node) whyStop(s *service) string {
	switch {
	case s.lost != "":
		return s.lost
	case n.mustLeave(s):
		return n.leaving
	case s.parent != nil && s.parent.state == Stopping:
		return cmp.Or(n.whyUnwanted(s), "it is with "+s.parent.def.Name+", which is being stopped")
	}
	return n.whyUnwanted(s)
}

func (n *Node) whyUnwanted(s *service) string {
	switch p := n.plan[s.def.Name]; {
	case n.inMaintenance():
		return ""
	case s.next == nil:
		return "it is no longer in the file"
	case s.next != s.def:
		return "its definition has changed"
	case p == nil || !n.isOnline(): // The lease decides.
		return ""
	case p.Target == cpg.Member{}:
		return p.Why
	case p.Target != n.self:
		return "it is being moved to " + n.view.Nodes.Label(p.Target.Node)
	case s.state == Running && n.view.Settings[Restart(s.def.Name)].On:
		return "it is being restarted"
	case s.parent != nil && !s.parent.state.isActive() && s.parent.state != Probing:
		return s.parent.def.Name + " does not run here"
	}
	return ""
}

// mustLeave reports whether the process's exit stops a service. Maintenance keeps all but commands running.
func (n *Node) mustLeave(s *service) bool {
	hasCommand := slices.ContainsFunc(s.def.Resources, func(r config.Resource) bool { return r.Command != nil })
	return n.leaving != "" && (!n.released || hasCommand || s.parent != nil && s.parent.state.isActive() && n.mustLeave(s.parent))
}

func (n *Node) fail(s *service, r *Result, giveUp bool) {
	if s.state = Stopping; s.lost != "" { // The end of the lease has killed it.
		s.why = s.lost
		return
	}
	s.failures, s.failure = s.failures+1, r.Err
	n.note("failed", s, r.Err)
	if r.NotConfigured {
		s.barred = "it is not configured, and is not tried again until a reload or clear: " + r.Err
	}
	if giveUp {
		s.handovers++
		s.paused, s.pausedUntil, s.recovered = true, n.now+pauseAfter(s.handovers), false
		n.note("handover", s, "")
	}
}

func (n *Node) stopping(s *service) {
	switch r := s.take(); {
	case r != nil && r.of == Stop:
		n.takeStop(s, r)
	case s.call == Stop:
	case s.call != "":
		n.interrupt(s)
	case !slices.ContainsFunc(s.dependents, func(d *service) bool { return d.state.isActive() || d.state == Probing && !n.inherits(d) }):
		n.call(Stop, s)
	}
}

func (n *Node) takeStop(s *service, r *Result) {
	if r.Err != "" {
		if s.state != Blocked {
			n.note("stop-failed", s, r.Err)
			s.failures, s.why = s.failures+1, "its stop has succeeded at last"
		}
		s.state, s.failure, s.due = Blocked, r.Err, n.now+s.def.MonitorEvery
		return
	}
	if s.why != "" {
		n.note("stopped", s, s.why)
	}
	// If it is still wanted here, it keeps the lock and starts again.
	if s.why, s.state, s.due = "", Waiting, n.now+s.def.Delay; s.token == 0 || s.paused {
		n.unlock(s, Standby)
	}
}

func (n *Node) blocked(s *service) {
	if r := s.take(); r != nil {
		n.takeStop(s, r)
	} else if s.call == "" && n.reached(s.due) {
		n.call(Stop, s)
	}
}

// unmanaged takes over a service that maintenance has left running, or stops it.
func (n *Node) unmanaged(s *service) {
	p := n.plan[s.def.Name]
	switch why := n.whyStop(s); {
	case n.needsProbe(s):
		n.unlock(s, Probing)
	case why != "" && (p == nil || s.lost != "" || n.leaving != "" || s.next != s.def || !n.isBeingProbed(s)):
		s.state, s.why = Stopping, why
	case !n.isWanted(s), s.partly && !n.isAccountedFor(s): // A start would complete it.
		if s.asked {
			n.unlock(s, Unmanaged)
		}
	case n.isBeingProbed(s):
	case s.grant == 0:
		n.acquire(s)
	case s.parent == nil || s.parent.state == Running:
		n.start(s)
	}
}
