package control

import (
	"fmt"
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/examples/internal/metrics"
)

// CollectStatus adds to a scrape what the subcommand status would make of one daemon's view.
func CollectStatus(s metrics.Scrape, v policy.View, self cpg.Member) {
	c := &client{View: v}
	for m, r := range v.Reports {
		// A report is out of date if it claims a lease of which this daemon knows nothing.
		if m != self && r.Online != nil && !slices.Contains(v.Online, m) {
			c.silent = append(c.silent, m)
		}
	}
	status, _ := c.status()
	s.Bool("failover_maintenance", "Whether maintenance is on.", status.Maintenance)
	for _, service := range status.Services {
		node := ""
		if service.Node != 0 {
			node = v.Nodes.Label(service.Node)
		}
		s.Gauge("failover_service_state", "The state of each service, and its node.", 1, "service", service.Name, "state", service.State, "node", node)
		s.Bool("failover_service_healthy", "Whether failover status finds nothing wrong with a service.", service.well, "service", service.Name)
	}
	for _, n := range status.Nodes {
		s.Gauge("failover_node_state", "The state of each node.", 1, "node_id", fmt.Sprint(n.ID), "node", n.Name, "state", n.State)
	}
}
