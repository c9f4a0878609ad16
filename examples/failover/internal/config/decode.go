package config

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/go-corosync/corosync/cpg"
)

const (
	// MaxName is the most bytes that a service's name may have, as it is part of a group's name.
	MaxName     = cpg.MaxNameBytes - len("failover/")
	maxServices = 1000
	maxNodes    = 384 // corosync's own limit
)

var (
	agentSyntax = regexp.MustCompile(`^ocf:\w[\w.-]*:\w[\w.-]*$`)
	unitSyntax  = regexp.MustCompile(`^[\w:.\\-]+(@[\w:.\\@-]+)?\.[a-z]+$`)
	unitSuffix  = regexp.MustCompile(`\.(service|socket|target|device|mount|automount|swap|timer|path|slice|scope)$`)
)

// decode fills the Config from its source, and validates it.
func (c *checker) decode() (*Config, error) {
	top := c.section(c.source, topSection, "")
	if v := top["watchdog"]; v != nil {
		if c.Watchdog = c.scalar(v); !strings.HasPrefix(c.Watchdog, "/") {
			c.fail(v, "%s must be the path of a device, such as %s", v.label, c.words(`"/dev/watchdog"`, "/dev/watchdog"))
		}
	}
	c.StopTime = c.positive(top["stop-time"], 2*time.Second)
	c.StartupGrace = c.duration(top["startup-grace"], time.Minute)
	c.decodeFence(c.section(top["fence"], fenceSection, "[fence]"))

	services := c.table(top["service"], "[service.NAME]")
	if len(services) > maxServices {
		c.fail(top["service"], "there are %d services, and the limit is %d; put resources that belong together into one", len(services), maxServices)
		return nil, c.err()
	}
	for _, name := range sortedKeys(services) {
		c.Services = append(c.Services, c.decodeService(name, services[name]))
	}
	c.checkSafety()
	c.checkDuplicates()
	c.checkTies()
	c.checkSharedNodes(maybeSameNode)
	if err := c.err(); err != nil {
		return nil, err
	}
	return c.Config, nil
}

func (c *checker) decodeFence(keys map[string]*value) {
	c.Fence = Fence{
		Agent: c.text(keys["agent"]), Command: c.text(keys["command"]), None: c.boolean(keys["none"]),
		Timeout: c.positive(keys["timeout"], 0), Delay: c.duration(keys["delay"], 10*time.Second),
	}
	nodes := c.table(keys["node"], "[fence.node.NAME]")
	if len(nodes) > 0 {
		c.Fence.Nodes = map[string]map[string]string{}
	}
	for _, name := range sortedKeys(nodes) {
		c.Fence.Nodes[name] = c.settings(nodes[name], `[fence.node.NAME] with ip = "192.0.2.11"`)
	}
	if keys["agent"] != nil && keys["command"] != nil {
		c.fail(keys["command"], "the fence has both an agent and a command; remove one")
	}
	if len(nodes) > 0 && keys["agent"] == nil {
		c.fail(keys["node"], "[fence.node.NAME] has the settings of a fence agent; add agent under [fence], or remove them")
	}
	if c.Fence.None && c.Protection() != "none" {
		c.fail(keys["none"], "%s contradicts the %s; remove one or the other", c.words("none = true", "-no-fence"), c.Protection())
	}
}

func (c *checker) decodeService(name string, v *value) *Service {
	if name == "" || len(name) > MaxName || strings.ContainsRune(name, 0) || !utf8.ValidString(name) {
		c.fail(v, "a service's name must have 1 to %d bytes of UTF-8, and no NUL; rename it", MaxName)
	}
	keys := c.section(v, serviceSection, "[service.NAME]")
	s := &Service{
		Name: name, Nodes: c.list(keys["nodes"]), Failback: c.boolean(keys["failback"]),
		With: c.text(keys["with"]), Avoid: c.list(keys["avoid"]),
		Monitor: c.text(keys["monitor"]), MonitorEvery: c.positive(keys["monitor-every"], 10*time.Second),
		Grace: c.duration(keys["grace"], 10*time.Second), Timeouts: c.decodeTimeouts(keys["action-timeout"]),
		MaxFailures: 3, StableAfter: c.duration(keys["stable-after"], time.Minute), Delay: c.duration(keys["delay"], 0),
	}
	if at := keys["nodes"]; at != nil && (len(s.Nodes) == 0 || len(s.Nodes) > maxNodes) {
		c.fail(at, "nodes must have 1 to %d entries; for all nodes, leave it out", maxNodes)
		s.Nodes = nil
	}
	if at := keys["max-failures"]; at != nil {
		n, err := strconv.ParseInt(at.text, 0, 32)
		if s.MaxFailures = int(n); err != nil || n < 1 {
			c.fail(at, "%s must be at least 1, and a whole number below 2^31", at.label)
		}
	}
	if at := keys["resource"]; v.kind == unstable.Table && (at == nil || len(at.items) == 0) {
		c.fail(cmp.Or(at, v), "service %q has no list of resources; begin each with [[service.NAME.resource]], in double brackets", name)
	} else if at != nil {
		for _, item := range at.items {
			s.Resources = append(s.Resources, c.decodeResource(item))
		}
	}
	if at := keys["stop"]; at != nil {
		isCommand := func(r Resource) bool { return r.Command != nil }
		if i := slices.IndexFunc(s.Resources, isCommand); i < 0 || slices.ContainsFunc(s.Resources[i+1:], isCommand) || s.Resources[i].Stop != "" {
			c.fail(at, "a service's stop needs exactly one command, without a stop of its own; put stop beside the command that it undoes")
		} else {
			s.Resources[i].Stop = c.text(at)
		}
	}
	return s
}

func (c *checker) decodeTimeouts(v *value) map[string]time.Duration {
	if v == nil || v.kind == unstable.Table && len(v.keys) == 0 {
		return nil
	}
	if v.kind != unstable.Table {
		return map[string]time.Duration{"": c.positive(v, 0)}
	}
	limits := map[string]time.Duration{}
	for _, action := range sortedKeys(v.keys) {
		if slices.Contains([]string{"", "start", "stop", "monitor"}, action) {
			limits[action] = c.positive(v.keys[action], 0)
		} else {
			c.fail(v.keys[action], "%s has no action %q; the actions are start, stop and monitor", v.label, action)
		}
	}
	return limits
}

func (c *checker) decodeResource(v *value) Resource {
	keys := c.section(v, resourceSection, "[[service.NAME.resource]]")
	kinds := slices.DeleteFunc([]string{"agent", "address", "unit", "command"}, func(key string) bool { return keys[key] == nil })
	if len(kinds) != 1 {
		c.fail(v, "a resource needs exactly one of agent, address, unit and command; give each a [[service.NAME.resource]] of its own")
	}
	for _, pair := range [][2]string{{"params", "agent"}, {"interface", "address"}, {"stop", "command"}} {
		if at := keys[pair[0]]; at != nil && keys[pair[1]] == nil {
			c.fail(at, "%s belongs to a resource with %s; move it there", pair[0], pair[1])
		}
	}
	r := Resource{
		Agent: c.text(keys["agent"]), Params: c.settings(keys["params"], `params = { name = "value" }`),
		Address: c.decodeAddress(keys["address"]), Interface: c.text(keys["interface"]),
		Unit: c.text(keys["unit"]), Command: c.list(keys["command"]), Stop: c.text(keys["stop"]),
	}
	if r.Agent != "" && !agentSyntax.MatchString(r.Agent) {
		c.fail(keys["agent"], "%s must have the form ocf:PROVIDER:TYPE, as ocf:heartbeat:IPaddr2 does", keys["agent"].label)
	}
	if r.Unit != "" && !unitSuffix.MatchString(r.Unit) {
		r.Unit += ".service"
	}
	if r.Unit != "" && (!unitSyntax.MatchString(r.Unit) || len(r.Unit) > 255) {
		c.fail(keys["unit"], `%q is not the name of a unit that can be started; write one such as "redis.service" or "redis@main.service"`, r.Unit)
	}
	if at := keys["command"]; at != nil && (at.kind != unstable.Array || len(r.Command) == 0 || r.Command[0] == "") {
		c.fail(at, `command must be a list of a program and its arguments, as in ["sleep", "60"]; for a shell, write ["sh", "-c", "..."]`)
	}
	return r
}

func (c *checker) decodeAddress(v *value) netip.Prefix {
	if v == nil {
		return netip.Prefix{}
	}
	p, err := netip.ParsePrefix(v.text)
	if err != nil {
		c.fail(v, "%s %q must be an IP address with its prefix length, such as 10.77.0.50/24 or 2001:db8::50/64", v.label, v.text)
		return p
	}
	a := p.Addr()
	// A subnet of one or two addresses has neither a network nor a broadcast address.
	reserved := a.BitLen()-p.Bits() > 1 && (a == p.Masked().Addr() || a.Is4() && !p.Contains(a.Next()))
	if reserved || p.Bits() == 0 || a.Is4In6() || !a.IsGlobalUnicast() && !a.IsLinkLocalUnicast() {
		c.fail(v, "%s is not a host address in a network; give a free one, not a network, broadcast, multicast or loopback address", p)
	}
	return p
}
