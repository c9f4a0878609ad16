package node

import (
	"fmt"
	"strings"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/ipc"
)

// olderStopTime is what a holder of the last release gets to stop, after its group has gone.
const olderStopTime = 2 * time.Second

// watchOlder bars the services that the last release has, since that knows nothing of this
// one's locks. It calls ready after its first look.
func (p *process) watchOlder(config ipc.Config, ready func()) {
	defer ready()
	c, err := cpg.Open(p.ctx, &config)
	if err != nil {
		return // The group fails in the same way.
	}
	defer c.Close()
	type sighting struct {
		node ipc.NodeID
		at   time.Time
	}
	for seen := map[string]sighting{}; p.ctx.Err() == nil; time.Sleep(time.Second) {
		groups, err := c.Groups(p.ctx)
		if err != nil {
			continue
		}
		for _, g := range groups {
			if name, ok := strings.CutPrefix(g.Name, control.OlderPrefix); ok && len(g.Members) > 0 {
				seen[name] = sighting{g.Members[0].Node, time.Now()}
			}
		}
		if len(seen) > 0 {
			nodes := map[string]ipc.NodeID{}
			for name, s := range seen {
				if time.Since(s.at) > olderStopTime+time.Second {
					delete(seen, name)
				} else {
					nodes[name] = s.node
				}
			}
			p.post(func() {
				barred := map[string]string{}
				for name, node := range nodes {
					barred[name] = fmt.Sprintf("%s on %s; stop or upgrade that", policy.OlderRelease, p.nodes.Label(node))
				}
				p.policy.SetOlder(barred)
			})
		}
		ready()
	}
}
