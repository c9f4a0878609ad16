package policy

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
)

// This file has what must hold in each scenario, written or random.

func isListed(def *config.Service, h *host) bool {
	return def.Nodes == nil || slices.Contains(def.Nodes, h.name) || slices.Contains(def.Nodes, nodeKey(h.id))
}

func areApart(a, b *config.Service) bool {
	return slices.Contains(a.Avoid, b.Name) || slices.Contains(b.Avoid, a.Name)
}

func (d *daemon) definition(name string) *config.Service {
	if i := slices.IndexFunc(d.file.Services, func(s *config.Service) bool { return s.Name == name }); i >= 0 {
		return d.file.Services[i]
	}
	return nil
}

func (c *cluster) checkStart(d *daemon, w *worker) {
	name, h, settings := w.def.Name, d.host, d.out.Report.Settings
	expect := func(ok bool, how string) { c.expect(ok, "%s starts %s %s", d.name, name, how) }
	expect(w.request != nil && w.request.known && w.claims != nil, "without its locks")
	expect(w.def == d.definition(name), "by an old definition")
	expect(isListed(w.def, h), "against its nodes")
	expect(!settings[Maintenance].On && !settings[Disable(name)].On && !settings[Drain(h.id)].On, "against a setting")
	if parent := d.services[w.def.With]; w.def.With != "" { // The same step may go on to stop both.
		expect(parent.state == Running || parent.state == Stopping && d.services[name].interrupted, "before what it is with")
	}
	if i := h.running[name]; i != nil && !i.failed || w.request.lost {
		return // Nothing is started.
	}
	for _, other := range c.hosts {
		i := other.running[name]
		expect(other == h || i == nil || i.stray, "while it runs on "+other.name)
	}
	for _, def := range d.file.Services {
		i := h.running[def.Name]
		expect(i == nil || i.stray || !areApart(def, w.def), "beside "+def.Name)
	}
}

func (c *cluster) checkStop(d *daemon, w *worker) {
	for name, i := range d.host.running {
		// A reload may have changed the rule since the start.
		if def := d.definition(name); i.by == d && !i.stray && i.def.With == w.def.Name && def == i.def {
			c.expect(false, "%s stops %s before %s", d.name, w.def.Name, name)
		}
	}
}

// mayStart reports whether a host is listed for a service, and for all that it is with.
func mayStart(s *service, h *host) bool {
	return s == nil || isListed(s.rules(), h) && mayStart(s.parent, h)
}

// checkRelease makes sure that no node could start what loses its lock, even after a restart.
func (c *cluster) checkRelease(d *daemon) {
	for name, w := range d.workers {
		for _, h := range c.hosts {
			if w.request != nil && d.out.Report.Services[name].State == Unmanaged && d.name == d.host.name && mayStart(d.services[name], h) {
				c.expect(h.stored[h.name].Settings[Unguarded(name)].Token >= d.out.Report.Settings[Maintenance].Token, "%s releases %s before %s has stored that", d.name, name, h.name)
			}
		}
	}
}

func (c *cluster) checkStep(d *daemon, before Output) {
	c.steps++
	c.expect(c.steps < 50_000, "the daemons do not come to rest")
	c.expect(d.out.Wake > c.now, "%s asks for a step at once", d.name)
	c.checkLocksAreUsed(d)
	for name, s := range d.services {
		asks := slices.Contains(d.out.Actions, Action{Acquire, s.def})
		c.expect(s.state != Waiting || !s.claiming || s.grant != 0 || asks || slices.Equal(d.workers[name].claims, s.claims), "%s waits for locks that %s no longer needs", d.name, name)
	}
	if before.Report == nil || !d.out.Report.Settings[Maintenance].On || d.exiting {
		return
	}
	for name, s := range d.out.Report.Services {
		if was := before.Report.Services[name].State; s.State == Stopping && (was == Running || was == Unmanaged) {
			parent := d.services[name].parent
			c.expect(d.services[name].lost != "" || parent != nil && parent.state == Stopping, "%s stops %s in maintenance", d.name, name)
		}
	}
}

// checkLocksAreUsed makes sure that a watchdog is not armed for long while nothing runs.
func (c *cluster) checkLocksAreUsed(d *daemon) {
	c.expect(d.idleSince == 0 || c.now-d.idleSince < 12*time.Second, "%s holds a lock while nothing runs", d.name)
	holds, busy := false, false
	for name, s := range d.services {
		holds, busy = holds || s.grant != 0, busy || s.state.isActive() || s.state == Probing || d.host.running[name] != nil
	}
	if !holds || busy {
		d.idleSince = 0
	} else if d.idleSince == 0 {
		d.idleSince = c.now
	}
}

func (c *cluster) where(name string) (hosts []*host) {
	for _, h := range c.hosts {
		if h.running[name] != nil {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// checkSettled is for a cluster without faults, where all nodes have the same file.
func (c *cluster) checkSettled() {
	first := c.daemons[0]
	settings, plan := first.View().Settings, Decide(first.View())
	for _, d := range c.daemons {
		c.expect(reflect.DeepEqual(plan, Decide(d.View())), "%s and %s have different plans", first.name, d.name)
		c.expect(!settings[LeftOn(d.host.id)].On && len(d.disk.stored.Left) == 0, "%s still notes what maintenance has left", d.name)
		c.expect(maps.Equal(settings, d.host.stored[d.name].Settings), "%s has stored other settings", d.name)
	}
	for _, def := range first.file.Services {
		name, hosts := def.Name, c.where(def.Name)
		allowed := func(h *host) bool {
			return isListed(def, h) && !settings[Disable(name)].On && !settings[Drain(h.id)].On && (def.With == "" || h.running[def.With] != nil) &&
				!slices.ContainsFunc(first.file.Services, func(other *config.Service) bool { return areApart(def, other) && h.running[other.Name] != nil })
		}
		c.expect(len(hosts) <= 1, "%s runs twice", name)
		c.expect(len(hosts) == 1 || !slices.ContainsFunc(c.hosts, allowed), "%s could run, and does not: %+v", name, plan[name])
		c.expect(!settings[Move(name)].On && !settings[Unguarded(name)].On, "an order for %s is still open", name)
		for _, h := range hosts {
			i := h.running[name]
			c.expect(allowed(h), "%s runs on %s against a rule", name, h.name)
			c.expect(i.by != nil && i.by.out.Report.Services[name].State == Running && i.def.SameResources(def), "%s is not managed by its definition", name)
		}
	}
	for _, r := range c.requests {
		c.expect(r.from.dead || r.from.host.running[r.name] != nil, "%s wants the lock of %s, which it does not run", r.from.name, r.name)
	}
}
