package node

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/ipc"
)

// This file keeps away from the services of the last release, which knows nothing of this one's locks.

// olderStopTime is what a holder of that release gets to kill its command, after it has gone from its group.
const olderStopTime = 3 * time.Second

// An olderService is a service whose group has had members of that release.
type olderService struct {
	lastSeen time.Time
	node     ipc.NodeID
	left     map[cpg.Member]bool // It has all of them, and says whether each has left in good order.
	stop     context.CancelFunc  // ends the listening in its group, or is nil
}

// watchOlder looks for those groups. It calls ready after its first look.
func (p *process) watchOlder(config ipc.Config, ready func()) {
	defer ready()
	c, err := cpg.Open(p.ctx, &config)
	if err != nil {
		return // The group fails in the same way.
	}
	defer c.Close()
	services, listeners := map[string]*olderService{}, map[cpg.Member]bool{} // Only the loop touches the first.
	for last := (time.Time{}); p.ctx.Err() == nil; time.Sleep(time.Second) {
		groups, err := c.Groups(p.ctx)
		if err != nil {
			continue
		}
		current := slices.IndexFunc(groups, func(g cpg.GroupInfo) bool { return g.Name == control.Group })
		found := map[string][]cpg.Member{}
		for _, g := range groups {
			name, ok := strings.CutPrefix(g.Name, control.OlderPrefix)
			for _, m := range g.Members {
				switch {
				case !ok, listeners[m]:
				case current >= 0 && slices.Contains(groups[current].Members, m):
					listeners[m] = true
				default:
					found[name], last = append(found[name], m), time.Now()
				}
			}
		}
		if time.Since(last) < time.Minute { // The loop is left alone once they have long gone.
			p.post(func() { p.noteOlder(services, found, config) })
		}
		ready()
	}
}

// noteOlder bars the services that were found, and releases those whose members have gone.
func (p *process) noteOlder(services map[string]*olderService, found map[string][]cpg.Member, config ipc.Config) {
	for _, def := range p.Config.Services {
		for _, m := range found[def.Name] {
			s := services[def.Name]
			if s == nil {
				s = &olderService{left: map[cpg.Member]bool{}}
				if services[def.Name] = s; def.NeedsStop() {
					p.listen(def.Name, s, config)
				}
			}
			if s.lastSeen, s.node = time.Now(), m.Node; !s.left[m] {
				s.left[m] = false
			}
		}
	}
	barred := map[string]string{}
	for name, s := range services {
		if time.Since(s.lastSeen) < olderStopTime {
			barred[name] = fmt.Sprintf("%s on %s; stop or upgrade that", policy.OlderRelease, p.nodes.Label(s.node))
			continue
		}
		if delete(services, name); s.stop != nil {
			s.stop()
			for m, inGoodOrder := range s.left {
				if !inGoodOrder {
					p.policy.LostOlder(name, m)
				}
			}
		}
	}
	p.policy.SetOlder(barred)
}

// listen joins a service's group, since only a member learns whether another has left in good
// order, and so has finished its stops. It sends nothing, so the others go on without it.
func (p *process) listen(name string, s *olderService, config ipc.Config) {
	var ctx context.Context
	ctx, s.stop = context.WithCancel(p.ctx)
	go func() {
		g, err := cpg.Join(ctx, control.OlderPrefix+name, &cpg.Config{IPC: config})
		if err != nil {
			return // Then none counts as having left.
		}
		defer g.Close()
		for e := range g.Events(ctx) {
			for _, change := range e.Left {
				if change.Reason == cpg.ReasonLeave {
					p.post(func() { s.left[change.Member] = true })
				}
			}
		}
	}()
}
