package policy

import (
	"slices"
	"strings"
	"time"

	"github.com/go-corosync/corosync/cpg"
)

// This file simulates the lock space, with its leases, watchdogs and fences.

const lease = 3 * time.Second

type request struct {
	name string
	from *daemon
	// token is set by the grant, and known when that has reached the daemon.
	token       uint64
	known, lost bool
}

func (d *daemon) hasFence() bool { return strings.Contains(d.file.Protection(), "fence") }

func (d *daemon) canBeReset() bool { return d.hasFence() || d.file.Watchdog != "" }

// isQuorate lets one of two nodes go on, as with a fence or a quorum device.
func (c *cluster) isQuorate(h *host) bool {
	votes := 0
	for _, other := range c.hosts {
		votes += count(other.on && !other.cut)
	}
	return !h.cut && (2*votes > len(c.hosts) || len(c.hosts) == 2)
}

func (c *cluster) isOnline(d *daemon) bool {
	return d.joined && !d.dead && !d.silent && c.isQuorate(d.host)
}

func (c *cluster) updateSpace() {
	var members []cpg.Member
	for _, d := range c.daemons {
		if c.isOnline(d) {
			members = append(members, d.member)
		}
	}
	for _, d := range c.daemons {
		online := members
		if !c.isOnline(d) {
			online = nil
		}
		if !slices.Equal(online, d.online) {
			d.online = online
			c.send(d, &d.locksAt, func() {
				if d.joined {
					d.seen = online
				}
			})
			d.viewAt = d.locksAt
		}
	}
	held := map[string]bool{}
	for _, r := range c.requests {
		if held[r.name] = held[r.name] || r.token != 0; r.token != 0 && !r.lost && !c.isOnline(r.from) {
			c.lose(r)
		}
	}
	for _, r := range slices.Clone(c.requests) {
		if !held[r.name] && c.isOnline(r.from) && !r.from.host.faults["disk hung"] {
			held[r.name] = c.grant(r)
		}
	}
}

// tell gives a daemon news of a request, unless it has withdrawn that by then.
func (c *cluster) tell(r *request, f func()) {
	c.send(r.from, &r.from.locksAt, func() {
		if r.isCurrent() {
			f()
		}
	})
}

func (r *request) isCurrent() bool {
	w := r.from.workers[r.name]
	return w != nil && w.request == r
}

func (c *cluster) grant(r *request) bool {
	if r.from.host.faults["disk full"] {
		c.drop(r)
		c.tell(r, func() { r.from.Denied(r.name, "it cannot store a token", c.now) })
		return false
	}
	c.serial++
	r.token = c.serial
	for _, d := range c.daemons { // Nothing is granted in a view until all its members have it.
		r.from.locksAt = max(r.from.locksAt, d.viewAt)
	}
	c.tell(r, func() {
		r.known = true
		r.from.Granted(r.name, r.token, c.now)
	})
	return true
}

func (c *cluster) drop(r *request) {
	c.requests = slices.DeleteFunc(c.requests, func(other *request) bool { return other == r })
}

// lose passes a lock on after the lease and stop-time. A node that still has it then is reset or fenced.
func (c *cluster) lose(r *request) {
	d := r.from
	r.lost = true
	c.tell(r, func() { d.Lost(r.name, "the lock is lost") })
	c.after(lease+d.file.StopTime, func() {
		if i := d.host.running[r.name]; r.isCurrent() && d.canBeReset() {
			c.reset(d)
		} else if r.isCurrent() && i != nil && i.by == d {
			if i.stray = true; !i.def.NeedsStop() || (d.dead || d.frozen) && !d.host.faults[r.name+" stop"] {
				delete(d.host.running, r.name) // The stop guard or the end of the lease does that.
			}
		}
		c.drop(r)
		c.updateSpace()
		for _, d := range c.daemons { // The state has changed.
			c.input(d, func() {})
		}
	})
}

func (c *cluster) reset(d *daemon) {
	if d.host.boots == d.boots {
		c.note("%s is switched off", d.host.name)
		c.powerOff(d.host)
	}
}

// steerSpace joins and leaves as package node does.
func (c *cluster) steerSpace(d *daemon) {
	switch {
	case d.abandoned:
	case d.joined && d.out.Blocked && (d.file.Watchdog != "" || d.hasFence() && len(d.seen) > 1):
		d.joined, d.seen, d.abandoned = false, nil, true
		c.after(lease+d.file.StopTime, func() { c.reset(d) })
		c.updateSpace()
	case d.joined != d.out.Join:
		for _, w := range d.workers {
			c.expect(w.request == nil, "%s joins or leaves the space with a request", d.name)
		}
		if d.joined, d.seen = d.out.Join, nil; d.joined && d.hasFence() {
			c.after(d.file.StartupGrace, func() { c.fenceAbsent(d) })
		}
		c.updateSpace()
	}
}

func (c *cluster) fenceAbsent(d *daemon) {
	for _, h := range c.hosts {
		if (!h.on || h.cut) && c.isOnline(d) && !d.frozen && d.online[0] == d.member {
			c.note("%s fences %s", d.name, h.name)
			c.powerOff(h)
			c.input(d, func() { d.Fenced(h.id) })
		}
	}
}
