package policy

import (
	"cmp"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/ipc"
)

// This file has what a process knows of one service, and takes the results of its actions.

const (
	// checksPerProbe is how many checks of the active node go by between two probes of a standby.
	checksPerProbe = 3
	// keepLockFor is how long a restart may be held up before it gives back the lock.
	keepLockFor = 5 * time.Second
)

// pauseAfter returns how long a node is passed over once it has given a service up so many times.
func pauseAfter(handovers int) time.Duration {
	return min(time.Second<<min(handovers, 10), 5*time.Minute)
}

type service struct {
	// def is what its resources were made from. next is what the file has now, or nil.
	def, next  *config.Service
	claims     []config.Claim // of def
	digest     string         // of next
	nodes      []string       // of next
	parent     *service
	dependents []*service
	conflicts  []*service

	state State
	// due is the moment of the next probe, start or stop. While it is running, that at which it is stable.
	due         time.Duration
	call        Kind // the one that is under way, or ""
	calledWith  *config.Service
	interrupted bool
	result      *Result // of the last call, until a step has taken it
	why         string  // it is being stopped, unless that is a failure

	// The first is set once it has asked for its lock, and the second for those of its present resources.
	asked, claiming bool
	grant, token    uint64
	lost            string

	stale, partly    bool   // The first asks for a probe.
	probing, probed  uint64 // the tokens of the maintenance setting when a probe began
	unable, barred   string
	unheard          []ipc.NodeID
	informed, warned bool // The second is set while the log says that it is not.
	probePause       time.Duration
	foreign          holder // It runs the service by another definition, or was lost while it did.

	failures, handovers       int
	failure                   string
	paused, stable, recovered bool
	pausedUntil               time.Duration
	cleared                   uint64
}

type holder struct {
	cpg.Member
	digest, protection string
}

// A Result is the outcome of a call.
type Result struct {
	// Err is empty after a success. For a probe it says why this node cannot take the service.
	Err           string
	NotConfigured bool
	// Found is set if a probe has found anything running, and Partly if that is not all.
	Found, Partly bool

	of          Kind
	interrupted bool
}

// Done takes the result of a service's call.
func (n *Node) Done(name string, r Result) {
	s := n.services[name]
	r.of, r.interrupted = s.call, s.interrupted
	s.call, s.interrupted, s.result = "", false, &r
}

// Granted takes the grant of a service's lock, and of those of its resources.
func (n *Node) Granted(name string, token uint64, now time.Duration) {
	s := n.services[name]
	if s.grant, s.due = token, now+s.def.Delay; n.view.Settings[Move(name)].On {
		s.due = now
	}
}

// Denied takes the failure of a request for a lock.
func (n *Node) Denied(name, why string, now time.Duration) {
	n.Lost(name, why)
	n.denial, n.deniedUntil, n.disk.test = why, now+retryEvery, true
}

// Lost takes the loss of a service's lock.
func (n *Node) Lost(name, why string) { n.services[name].lost = why }

// rules returns the definition by which it is placed.
func (s *service) rules() *config.Service { return cmp.Or(s.next, s.def) }

func (s *service) keepsResources() bool { return s.next != nil && s.def.SameResources(s.next) }

func (s *service) isWith(other *service) bool {
	return s == other || s.parent != nil && s.parent.isWith(other)
}

// take returns the result of the last call once, or nil.
func (s *service) take() (r *Result) {
	r, s.result = s.result, nil
	return r
}

func (n *Node) do(kind Kind, s *service) { n.out.Actions = append(n.out.Actions, Action{kind, s.def}) }

func (n *Node) note(kind string, s *service, why string) {
	n.out.Events = append(n.out.Events, Event{Kind: kind, Service: s.def.Name, Why: why})
}

func (n *Node) call(kind Kind, s *service) {
	if s.call, s.calledWith = kind, s.def; kind == Probe {
		s.stale, s.probing = false, n.view.Settings[Maintenance].Token
	}
	n.do(kind, s)
}

func (n *Node) interrupt(s *service) {
	if s.call != "" && !s.interrupted {
		s.interrupted = true
		n.do(Interrupt, s)
	}
}

func (n *Node) acquire(s *service) {
	if !s.claiming {
		s.asked, s.claiming, s.due = true, true, n.now+retryEvery/2
		n.do(Acquire, s)
	}
}

func (n *Node) unlock(s *service, next State) {
	if s.asked {
		n.do(Unlock, s)
	}
	s.state, s.asked, s.claiming, s.grant, s.token, s.lost, s.stable = next, false, false, 0, 0, "", false
	s.due = n.now + checksPerProbe*s.def.MonitorEvery
}

// keepTime ends pauses, and forgets failures.
func (n *Node) keepTime(s *service) {
	cleared := n.view.Settings[Clear(s.def.Name)].Token
	if cleared != s.cleared {
		s.barred, s.foreign = "", holder{}
		n.hearHolders(s)
	}
	if s.stable = s.state == Running && n.reached(s.due); s.stable || cleared != s.cleared {
		s.cleared, s.failures, s.failure, s.handovers, s.pausedUntil = cleared, 0, "", 0, 0
	}
	// A service that has been given up must not restart in place, however long its stop takes.
	s.paused = !n.reached(s.pausedUntil) || s.paused && s.token != 0 && s.handovers > 0
}
