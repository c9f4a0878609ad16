package core

import (
	"log/slog"
	"slices"
	"time"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/ipc"
)

// This file decides which member carries out a fence that is due, and when.

const (
	// maxFailures is how many calls in a row may fail before the next member tries.
	maxFailures = 3
	// The pause after a failure doubles, from minFencePause up to maxFencePause.
	minFencePause, maxFencePause = 250 * time.Millisecond, 2 * time.Second
	// fencerLimit is how long a member may go without an outcome before the next tries. It
	// doubles each time that has happened, so that a slow device gets through in the end.
	fencerLimit  = time.Minute
	maxDoublings = 6
)

// A FenceCall is one call of the program's Fence.
type FenceCall struct {
	Node   ipc.NodeID
	Number uint64
}

type fencing struct {
	fences      []fence // sorted by node
	anyCanFence bool
	attempts    map[ipc.NodeID]*attempt
	calls       uint64
	// ended are the incarnations that this member's fences and confirmations have ended. They
	// include members that are yet to be missed, which then need no second fence.
	ended []uint64
}

// A fence is a node that must be fenced. All members agree on it, and hand it over.
type fence struct {
	node   ipc.NodeID
	fencer uint64   // the process that is to do it, or 0
	failed []uint64 // those that have tried
}

// An attempt is a member's own part in a fence.
type attempt struct {
	fencer    uint64
	since     time.Duration // when that became the fencer
	timeouts  int
	notBefore time.Duration
	failures  int
	call      uint64   // the one that is under way, or 0
	targets   []uint64 // the incarnations that were there when it began
}

// alive takes a sign of life. A confirmation by hand can leave a node's members running.
func (f *fencing) alive(incarnation uint64) {
	f.ended = slices.DeleteFunc(f.ended, func(i uint64) bool { return i == incarnation })
}

func (c *Core) installFences(states []state) {
	f := &c.fencing
	f.anyCanFence = slices.ContainsFunc(c.owners, func(o owner) bool { return o.canFence })
	if c.view.Quorate {
		f.fences = nil
		// The states that know most come first, and assignFences takes the first entry of a node.
		for _, s := range slices.SortedStableFunc(slices.Values(states), func(a, b state) int { return compareStates(b, a) }) {
			f.fences = append(f.fences, s.fences...)
		}
		f.ended = slices.DeleteFunc(f.ended, func(i uint64) bool {
			return !slices.ContainsFunc(c.owners, func(o owner) bool { return o.Incarnation == i })
		})
	}
	c.assignFences()
	for _, i := range f.ended {
		if c.memory.find(i) != nil {
			c.send(message{op: fencedOp, id: i})
		}
	}
}

// Fencing returns the nodes whose fence is due, sorted.
func (c *Core) Fencing() (nodes []ipc.NodeID) {
	for _, s := range c.memory.suspects {
		if s.is(fenceDue) {
			nodes = append(nodes, s.Node)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// assignFences gives each node that is to be fenced a fencer. That stays the same unless it
// has gone, or has failed and there is a member that has not.
func (c *Core) assignFences() {
	f, nodes := &c.fencing, c.Fencing()
	var able, unclean []uint64
	for _, o := range c.owners {
		switch {
		case !o.canFence || o.silent:
		case slices.Contains(nodes, o.Node):
			unclean = append(unclean, o.process)
		default:
			able = append(able, o.process)
		}
	}
	if able == nil {
		able = unclean
	}
	var fences []fence
	for _, node := range nodes {
		due := fence{node: node}
		if i := slices.IndexFunc(f.fences, func(o fence) bool { return o.node == node }); i >= 0 {
			due = f.fences[i]
		}
		if c.view.Quorate {
			due.assign(able)
		}
		fences = append(fences, due)
		if f.attempts[node] == nil {
			f.attempts[node] = &attempt{notBefore: c.now + c.fenceDelay(node), since: c.now}
			c.log(slog.LevelWarn, "a node must be fenced before its locks pass on", slog.Any("node", node))
		}
		if a := f.attempts[node]; a.fencer != due.fencer {
			a.fencer, a.since, a.failures = due.fencer, c.now, 0
		}
	}
	f.fences = fences
	for node := range f.attempts {
		if !slices.Contains(nodes, node) {
			delete(f.attempts, node)
			c.log(slog.LevelInfo, "a node needs no further fence", slog.Any("node", node))
		}
	}
}

func (f *fence) assign(able []uint64) {
	untried := slices.IndexFunc(able, func(p uint64) bool { return !slices.Contains(f.failed, p) })
	switch {
	case slices.Contains(able, f.fencer) && (untried < 0 || !slices.Contains(f.failed, f.fencer)):
	case untried >= 0:
		f.fencer = able[untried]
	default: // All have failed, so the one whose failure is longest ago tries again.
		f.fencer = 0
		if i := slices.IndexFunc(f.failed, func(p uint64) bool { return slices.Contains(able, p) }); i >= 0 {
			f.fencer, f.failed = f.failed[i], slices.Concat(f.failed[:i], f.failed[i+1:])
		}
	}
}

// passFence takes the message that a fencer has failed, or has taken too long.
func (c *Core) passFence(node ipc.NodeID, fencer uint64) {
	const maxRemembered = 128
	i := slices.IndexFunc(c.fencing.fences, func(f fence) bool { return f.node == node && f.fencer == fencer })
	if i < 0 {
		return
	}
	f := &c.fencing.fences[i]
	f.failed = slices.DeleteFunc(slices.Clone(f.failed[max(0, len(f.failed)-maxRemembered):]), func(p uint64) bool { return p == fencer })
	f.fencer, f.failed = 0, append(f.failed, fencer)
	if c.assignFences(); f.fencer == 0 && c.fencing.fences[i].fencer == fencer {
		c.fencing.fences[i].failed = f.failed // It goes on only for want of another.
	}
}

// fenceDelay keeps the halves of a split under two_node from switching each other off. The
// side with a holder goes first, and between equals the lower id.
func (c *Core) fenceDelay(node ipc.NodeID) (wait time.Duration) {
	if !c.cluster.TwoNode || slices.Contains(c.view.Nodes, node) {
		return 0
	}
	if c.callers.held == 0 {
		wait += c.cfg.FenceDelay
	}
	if c.self.Node > node {
		wait += c.cfg.FenceDelay / 2
	}
	if wait > 0 && c.cfg.Terms.Fence {
		c.log(slog.LevelInfo, "waiting before the fence, since the other of two nodes may be fencing this one", slog.Any("node", node), slog.Duration("wait", wait))
	}
	return wait
}

// runFences lists the calls that are to run. A member fences only while it has a lease.
func (c *Core) runFences() {
	f := &c.fencing
	for _, due := range f.fences {
		a := f.attempts[due.node]
		switch {
		case c.lease.expiry == 0 || !c.cfg.Terms.Fence:
			a.call = 0
		case due.fencer != c.cfg.Process:
			a.call = 0
			if c.phase == running && c.reached(a.since+fencerLimit<<min(a.timeouts, maxDoublings)) {
				a.since, a.timeouts = c.now, a.timeouts+1
				c.send(message{op: passOp, id: uint64(due.node), serial: due.fencer})
			}
		case a.call == 0 && c.needsFence(due.node) && c.reached(a.notBefore):
			f.calls++
			a.call, a.targets = f.calls, c.suspectsOn(due.node)
			for _, m := range c.memory.members {
				if m.Node == due.node && m != c.self {
					a.targets = append(a.targets, m.Incarnation)
				}
			}
		}
		if a.call != 0 {
			c.out.Fences = append(c.out.Fences, FenceCall{due.node, a.call})
		}
	}
}

func (c *Core) needsFence(node ipc.NodeID) bool {
	return slices.ContainsFunc(c.memory.suspects, func(s *suspect) bool {
		return s.Node == node && s.is(fenceDue) && !slices.Contains(c.fencing.ended, s.Incarnation)
	})
}

func (c *Core) suspectsOn(node ipc.NodeID) (incarnations []uint64) {
	for _, s := range c.memory.suspects {
		if s.Node == node {
			incarnations = append(incarnations, s.Incarnation)
		}
	}
	return incarnations
}

// Fenced takes the outcome of a call, and reports whether that was still wanted.
func (c *Core) Fenced(call FenceCall, err error, now time.Duration) bool {
	c.advance(now)
	a := c.fencing.attempts[call.Node]
	if a == nil || a.call != call.Number {
		return false
	}
	if a.call = 0; err == nil {
		c.stats.Fences++
		c.log(slog.LevelWarn, "a node is fenced", slog.Any("node", call.Node))
		c.endSuspects(a.targets)
		return true
	}
	c.stats.FenceFailures++
	c.log(slog.LevelWarn, "could not fence a node, and will try again", slog.Any("node", call.Node), slog.Any("cause", err))
	a.notBefore = c.now + min(minFencePause<<min(a.failures, maxDoublings), maxFencePause)
	if a.failures++; a.failures >= maxFailures && c.phase == running {
		c.send(message{op: passOp, id: uint64(call.Node), serial: c.cfg.Process})
	}
	return true
}

// endSuspects tells the other members. Between two views, installFences does that.
func (c *Core) endSuspects(incarnations []uint64) {
	c.fencing.ended = append(c.fencing.ended, incarnations...)
	for _, i := range incarnations {
		if c.phase == running && c.memory.find(i) != nil {
			c.send(message{op: fencedOp, id: i})
		}
	}
}

// Confirm takes an operator's word in place of a fence that is due, or that will be after
// the startup grace. It returns the incarnations that Confirmed is to be asked about.
func (c *Core) Confirm(node ipc.NodeID) ([]uint64, error) {
	if c.suspended != nil {
		return nil, c.unavailable()
	}
	if !slices.ContainsFunc(c.memory.suspects, func(s *suspect) bool { return s.Node == node && (s.is(fenceDue) || s.Fence && c.isAway(s)) }) {
		return nil, errs.Invalid("node %d is not waiting to be fenced", node)
	}
	targets := c.suspectsOn(node)
	c.endSuspects(targets)
	return targets, nil
}

// Confirmed reports whether a confirmation has had its effect. It lapses if a member that it
// has declared dead is heard before that.
func (c *Core) Confirmed(targets []uint64) (done, lapsed bool) {
	for _, i := range targets {
		if c.memory.find(i) != nil {
			return false, !slices.Contains(c.fencing.ended, i) && c.phase == running && c.settled == c.queued
		}
	}
	return true, false
}
