package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

func (c *checker) key(s *Service, key string) *value { return c.source.find("service", s.Name, key) }

func (c *checker) checkSafety() {
	for _, s := range c.Services {
		if s.NeedsStop() && c.Protection() == "lease" {
			c.fail(c.source.find("service", s.Name), "service %q could run twice if its stop fails, since it has %s if a double run does no harm", s.Name, c.words(
				`an agent, a unit or a stop; add watchdog = "/dev/watchdog" at the top, or a [fence] with an agent or a command, or a [fence] with none = true`,
				"a -resource or a -stop; add -watchdog /dev/watchdog, or -fence CMD, or -no-fence"))
		}
	}
}

func (c *checker) checkDuplicates() {
	owners := map[string]string{}
	for _, s := range c.Services {
		for i, r := range s.Resources {
			var what string
			switch {
			case r.Unit != "":
				what = "unit " + strconv.Quote(r.Unit)
			case r.Address.IsValid():
				what = "address " + r.Address.Addr().String()
			case len(r.Params) > 0: // An agent without any, such as Dummy, may tell its instances apart by their names.
				what = "agent " + r.Agent + " with these params"
			default:
				continue
			}
			key := fmt.Sprintf("%s %q", what, r.Params)
			if owner, ok := owners[key]; ok {
				c.fail(c.key(s, "resource").items[i], "service %q has the %s already; change or remove one of the two", owner, what)
			}
			owners[key] = s.Name
		}
	}
}

// roots maps each service's name to the service at the end of its chain of With.
// Services with the same root run on one node. A chain that runs into a cycle ends where it closes.
func (c *Config) roots() map[string]*Service {
	byName, roots := map[string]*Service{}, map[string]*Service{}
	for _, s := range c.Services {
		byName[s.Name] = s
	}
	for _, s := range c.Services {
		root := s
		for seen := map[*Service]bool{}; root.With != "" && byName[root.With] != nil && !seen[root]; root = byName[root.With] {
			seen[root] = true
		}
		roots[s.Name] = root
	}
	return roots
}

func (c *checker) checkTies() {
	roots := c.roots()
	known := func(s *Service, key, name string) bool {
		if name == s.Name {
			c.fail(c.key(s, key), "%s names the service itself; name another one, or remove it", key)
		} else if roots[name] == nil {
			c.fail(c.key(s, key), "%s names %q, but there is no such service; use the NAME of a [service.NAME]", key, name)
		}
		return name != s.Name && roots[name] != nil
	}
	for _, s := range c.Services {
		if s.With != "" && known(s, "with", s.With) && roots[s.Name] == s {
			c.fail(c.key(s, "with"), "with leads from %q over %q back to %[1]q; remove it from the service of this cycle that is to start first", s.Name, s.With)
		}
		for _, name := range s.Avoid {
			if known(s, "avoid", name) && roots[name] == roots[s.Name] {
				c.fail(c.key(s, "avoid"), "%q avoids %q, but with ties them to one node; remove one of the two rules", s.Name, name)
			}
		}
	}
}

// maybeSameNode compares without the node list, so any id could be that of any name.
func maybeSameNode(a, b string) bool { return a == b || isID(a) != isID(b) }

func isID(name string) bool { return strings.Trim(name, "0123456789") == "" }

func (c *checker) checkSharedNodes(same func(a, b string) bool) {
	roots, shared := c.roots(), map[*Service][]string{}
	for _, s := range c.Services {
		root := roots[s.Name]
		if s == root || s.Nodes == nil {
			continue
		}
		if shared[root] == nil {
			shared[root] = root.Nodes
		}
		if shared[root] == nil {
			shared[root] = s.Nodes
		}
		left := slices.DeleteFunc(slices.Clone(shared[root]), func(a string) bool {
			return !slices.ContainsFunc(s.Nodes, func(b string) bool { return same(a, b) })
		})
		if len(left) == 0 {
			c.fail(c.key(s, "nodes"), "%q shares no node with the services that with ties it to; add one of %q to its nodes", s.Name, shared[root])
		} else {
			shared[root] = left
		}
	}
}
