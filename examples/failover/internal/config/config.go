// Package config reads failover's file, or its flags, into one validated value.
package config

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// A Config is all that one failover process is to do. All defaults are filled in.
type Config struct {
	// Watchdog is the device, or empty.
	Watchdog string
	Fence    Fence
	// StopTime bounds the stop of all services after the loss of their locks.
	StopTime time.Duration
	// StartupGrace is how long absent nodes may take to boot before they are fenced.
	StartupGrace time.Duration
	// Services are sorted by name.
	Services []*Service

	// file and source give errors their positions. The file is empty for flags.
	file   string
	source *value
}

// A Fence says how a node is switched off. At most one of Agent, Command and None is set.
type Fence struct {
	// Agent is a stock fence agent, and Nodes has its settings by the name of a node.
	Agent string
	Nodes map[string]map[string]string
	// Command is run by the shell.
	Command string
	// None is the operator's word that a double run does no harm.
	None bool
	// Timeout bounds each try. If it is zero, the limit grows with each try that exceeds it.
	Timeout time.Duration
	// Delay is the unit of the waits under two_node.
	Delay time.Duration
}

// A Service is a list of resources that run together on one node.
type Service struct {
	Name string

	// Nodes are the names or ids of the nodes where it may run, best first. Empty means all.
	Nodes    []string
	Failback bool
	// With is the service on whose node it runs, or empty. Avoid are those on whose nodes it does not.
	With  string
	Avoid []string

	// Resources start in this order, and stop in reverse.
	Resources []Resource
	// Monitor is a health check for the shell, or empty.
	Monitor      string
	MonitorEvery time.Duration
	// Grace is a command's time from SIGTERM to SIGKILL in a planned stop.
	Grace time.Duration
	// Timeouts override the agents' advice for start, stop and monitor. The empty name stands for all.
	Timeouts map[string]time.Duration

	MaxFailures        int
	StableAfter, Delay time.Duration
}

// A Resource is a part of a service. Exactly one of Agent, Address, Unit and Command is set.
type Resource struct {
	// Agent has the form ocf:PROVIDER:TYPE.
	Agent  string
	Params map[string]string

	// Address has a prefix length, as in 10.77.0.50/24. Interface is empty if the subnet tells.
	Address   netip.Prefix
	Interface string

	// Unit is the name of a systemd unit.
	Unit string

	// Command stays in the foreground. Stop, if not empty, is run by the shell after each end of it.
	Command []string
	Stop    string
}

// IsFile reports whether it is from a file, and not from flags.
func (c *Config) IsFile() bool { return c.file != "" }

// Protection names what keeps a service from running twice: "lease", "none",
// "watchdog", "fence", or "watchdog and fence".
func (c *Config) Protection() string {
	switch fence := c.Fence.Agent != "" || c.Fence.Command != ""; {
	case fence && c.Watchdog != "":
		return "watchdog and fence"
	case fence:
		return "fence"
	case c.Watchdog != "":
		return "watchdog"
	case c.Fence.None:
		return "none"
	}
	return "lease"
}

// NodesOf returns a service's Nodes, or if it has none those of the service that it is with.
func (c *Config) NodesOf(s *Service) []string {
	for range c.Services { // Definitions from before a reload can make a cycle.
		if len(s.Nodes) > 0 || s.With == "" {
			break
		}
		if i := slices.IndexFunc(c.Services, func(other *Service) bool { return other.Name == s.With }); i >= 0 {
			s = c.Services[i]
		}
	}
	return s.Nodes
}

// NeedsStop reports whether the service has a part that does not end with the lease.
func (s *Service) NeedsStop() bool {
	return slices.ContainsFunc(s.Resources, func(r Resource) bool { return r.Agent != "" || r.Unit != "" || r.Stop != "" })
}

// Digest sums up what must be the same on all nodes: the name, the resources and the placement.
func (s *Service) Digest() string {
	avoid := slices.Compact(slices.Sorted(slices.Values(s.Avoid)))
	sum := sha256.Sum256(fmt.Appendf(nil, "%+q %+q %t %+q %+q %+q", s.Name, s.Nodes, s.Failback, s.With, avoid, s.resourceTexts()))
	return fmt.Sprintf("%x", sum[:8])
}

// SameResources reports whether a reload from one service to the other can leave it running.
func (s *Service) SameResources(other *Service) bool {
	return slices.Equal(s.resourceTexts(), other.resourceTexts())
}

// A Claim is a short name for a resource, by which it is known in any service.
type Claim struct {
	ID string `json:"id"`
	// Shared is set if the file gives it to several services, which may then run it at once.
	Shared bool `json:"shared,omitzero"`
}

// Claims returns what lists a service's claims, sorted by ID. Of flags it lists only the
// addresses, since a process with one service may well use an agent as another does.
func (c *Config) Claims() func(*Service) []Claim {
	ids := func(s *Service) (ids []string) {
		for _, r := range s.Resources {
			if r.Address.IsValid() || c.IsFile() {
				sum := sha256.Sum256(fmt.Appendf(nil, "%+q %+q %v %+q %+q", r.Agent, r.Params, r.Address.Addr(), r.Unit, r.Command))
				ids = append(ids, fmt.Sprintf("%x", sum[:8]))
			}
		}
		slices.Sort(ids)
		return slices.Compact(ids)
	}
	users := map[string]int{}
	for _, s := range c.Services {
		for _, id := range ids(s) {
			users[id]++
		}
	}
	return func(s *Service) (claims []Claim) {
		for _, id := range ids(s) {
			claims = append(claims, Claim{id, users[id] > 1})
		}
		return claims
	}
}

// resourceTexts quotes in ASCII, so that the result does not depend on Go's version of Unicode.
func (s *Service) resourceTexts() (texts []string) {
	for _, r := range s.Resources {
		texts = append(texts, fmt.Sprintf("%+q %+q %+q %+q %+q %+q %+q", r.Agent, r.Params, r.Address.AppendTo(nil), r.Interface, r.Unit, r.Command, r.Stop))
	}
	return texts
}
