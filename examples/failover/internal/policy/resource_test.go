package policy

import (
	"slices"
	"time"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
)

// This file carries out actions on simulated resources, and refuses those that package node could not.

// An instance is a service that runs on a host, wholly or in part.
type instance struct {
	def *config.Service // It is nil, like by, if no daemon has started it.
	by  *daemon
	// stray is set if no lock is to blame for it: somebody has started it by hand, or there is no protection.
	stray, failed bool
}

type worker struct {
	def     *config.Service // of the resources, or nil if they do not exist
	call    *call
	request *request
	claims  []config.Claim // those that it has last asked for
}

type call struct {
	kind        Kind
	interrupted bool
}

func (c *cluster) act(d *daemon, a Action) {
	if a.Kind == Release {
		c.checkRelease(d)
		return
	}
	name := a.Service.Name
	if d.workers[name] == nil {
		d.workers[name] = &worker{}
	}
	switch w := d.workers[name]; a.Kind {
	case Acquire:
		before := w.claims
		if w.claims = d.out.Report.Services[name].Claims; w.request != nil && !slices.Equal(before, w.claims) {
			if r := w.request; r.known {
				c.tell(r, func() { d.Granted(name, r.token, c.now) })
			}
			return
		}
		c.expect(d.joined && w.request == nil, "%s asks for %s twice, or outside the space", d.name, name)
		w.request = &request{name: name, from: d}
		c.requests = append(c.requests, w.request)
		c.updateSpace()
	case Unlock:
		i := d.host.running[name]
		c.expect(w.request != nil, "%s unlocks %s without a request", d.name, name)
		c.expect(i == nil || i.stray || i.by != d || d.out.Report.Settings[Unguarded(name)].On, "%s unlocks %s while it runs", d.name, name)
		if !w.request.lost {
			c.drop(w.request)
		}
		w.request = nil
		c.updateSpace()
	case Interrupt:
		c.expect(w.call != nil, "%s interrupts no call of %s", d.name, name)
		if w.call.interrupted = true; w.call.kind == Watch || w.call.kind == Await {
			c.finish(d, w, 0, func() Result { return Result{} })
		}
	case Forget:
		c.expect(w.def != nil && w.call == nil, "%s forgets %s, which does not exist or is busy", d.name, name)
		w.def, w.claims = nil, nil
	default:
		c.expect(w.call == nil, "%s has two calls of %s", d.name, name)
		c.expect(w.def == nil || w.def.SameResources(a.Service), "%s changes the resources of %s in place", d.name, name)
		w.def, w.call = a.Service, &call{kind: a.Kind}
		c.call(d, w)
	}
}

// finish ends the call that is under way after a while.
func (c *cluster) finish(d *daemon, w *worker, takes time.Duration, effect func() Result) {
	name, current := w.def.Name, w.call
	c.after(takes, func() {
		if d.dead || w.call != current {
			return
		}
		r := effect()
		c.input(d, func() {
			if w.call != current {
				return
			}
			if w.call = nil; w.request != nil && w.request.known && w.request.lost {
				d.Lost(name, "the lock is lost")
			}
			d.Done(name, r)
		})
	})
}

func (c *cluster) call(d *daemon, w *worker) {
	name, h := w.def.Name, d.host
	fault := func(kind string) bool { return h.faults[name+" "+kind] }
	takes := func(usual time.Duration) time.Duration {
		if fault("slow-" + string(w.call.kind)) {
			return 15 * time.Second
		}
		return c.about(usual)
	}
	failure := func(failed bool, why string) (r Result) {
		if failed {
			r.Err = why
		}
		return r
	}
	switch w.call.kind {
	case Probe:
		c.finish(d, w, takes(100*time.Millisecond), func() Result {
			r, i := failure(fault("agent"), "the agent is missing"), h.running[name]
			// Of two processes on a node, only one has the name.
			r.Found = i != nil && (i.by == nil || i.by == d || i.by.dead)
			r.Partly = r.Found && i.failed
			return r
		})
	case Start:
		c.checkStart(d, w)
		if i := h.running[name]; !w.request.lost {
			c.changes += count(i == nil || i.failed)
			h.running[name] = &instance{def: w.def, by: d, failed: fault("start") || fault("config"), stray: i != nil && i.stray}
		}
		c.finish(d, w, takes(time.Second), func() Result {
			if fault("config") {
				return Result{Err: "a bad parameter", NotConfigured: true}
			}
			return failure(fault("start"), "the start has failed")
		})
	case Await:
		c.finish(d, w, takes(100*time.Millisecond), func() Result { return failure(fault("await"), "it has never answered") })
	case Watch:
		c.watch(d, w, w.call)
	case Stop:
		c.checkStop(d, w)
		c.changes++
		c.finish(d, w, takes(400*time.Millisecond), func() Result {
			failed := fault("stop") && w.def.NeedsStop() && h.running[name] != nil
			if i := h.running[name]; !failed && i != nil && (i.by == nil || i.by == d || i.by.dead) {
				delete(h.running, name)
			}
			return failure(failed, "the stop has failed")
		})
	}
}

func (c *cluster) watch(d *daemon, w *worker, current *call) {
	c.after(w.def.MonitorEvery, func() {
		if d.dead || w.call != current {
			return
		}
		if i := d.host.running[w.def.Name]; i == nil || i.failed || d.host.faults[w.def.Name+" check"] {
			c.finish(d, w, 0, func() Result { return Result{Err: "the check has failed"} })
		} else {
			c.watch(d, w, current)
		}
	})
}
