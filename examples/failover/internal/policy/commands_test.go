package policy

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/ipc"
)

// This file has the commands of scenarios.

var (
	serviceHeading = regexp.MustCompile(`(?m)^\[service\.(\w+)\]`)
	anyProtection  = regexp.MustCompile(`(fence|watchdog|command) =`)
)

// addFile gives an agent to each service without resources, and a watchdog to a file without protection or commands.
func (c *cluster) addFile(dir, name, text string) error {
	for _, m := range serviceHeading.FindAllStringSubmatch(text, -1) {
		if _, rest, _ := strings.Cut(text, m[0]); !strings.Contains(strings.Split(rest, "\n[service.")[0], "resource = ") {
			text = strings.Replace(text, m[0], m[0]+"\nresource = [{ agent = 'ocf:heartbeat:Dummy' }]", 1)
		}
	}
	if !anyProtection.MatchString(text) {
		text = "watchdog = '/dev/watchdog'\n" + text
	}
	path := filepath.Join(dir, "failover.toml")
	require.NoError(c.t, os.WriteFile(path, []byte(text), 0o600))
	file, err := config.Load(path)
	c.files[name] = file
	return err
}

// do runs commands that are separated by semicolons, and then 20 seconds unless the last is a wait.
func (c *cluster) do(line string) {
	c.log, c.began = append(c.log, "> "+line), c.now
	var words []string
	for command := range strings.SplitSeq(line, ";") {
		words = strings.Fields(command)
		c.command(words[0], words[1:])
	}
	if words[0] != "wait" && words[0] != "status" {
		c.run(20 * time.Second)
	}
}

// command takes the names of nodes from anywhere among its arguments. Without any, it is for all
// nodes. A name such as n1b is a second daemon on n1.
func (c *cluster) command(verb string, args []string) {
	var names, rest []string
	for _, arg := range args {
		if len(arg) > 1 && arg[0] == 'n' && arg[1] >= '1' && arg[1] <= '9' {
			names = append(names, arg)
		} else {
			rest = append(rest, arg)
		}
	}
	what := strings.Join(rest, " ")
	hostOf := func(name string) *host { return c.hosts[name[1]-'1'] }
	switch verb {
	case "nodes":
		n, err := strconv.Atoi(what)
		require.NoError(c.t, err)
		c.setNodes(n)
	case "wait":
		d, err := time.ParseDuration(what)
		require.NoError(c.t, err)
		c.run(d)
	case "status":
		c.status()
	case "older":
		c.older = map[string]string{}
		for _, name := range rest {
			c.older[name] = OlderRelease
		}
		for _, d := range c.daemons {
			c.input(d, func() { d.SetOlder(c.older) })
		}
	case "disable", "enable":
		c.order(Settings{Disable(what): {On: verb == "disable"}})
	case "drain", "undrain":
		c.order(Settings{Drain(hostOf(names[0]).id): {On: verb == "drain"}})
	case "move":
		c.order(Settings{Move(what): {On: true, Node: hostOf(names[0]).id}})
	case "restart":
		c.order(Settings{Restart(what): {On: true}})
	case "clear":
		c.order(Settings{Clear(what): {}})
	case "maintenance":
		settings := Settings{Maintenance: {}}
		if d := c.console(); d != nil && what == "on" {
			settings = d.View().BeginMaintenance()
			for _, d := range c.daemons { // The subcommand would refuse while some are out of reach.
				for name := range d.services {
					settings[Unguarded(name)] = Setting{On: true, Digest: settings[Unguarded(name)].Digest}
				}
			}
		}
		c.order(settings)
	case "confirm-fenced":
		if d := c.console(); d != nil {
			c.input(d, func() { d.Fenced(hostOf(names[0]).id) })
			for _, d := range c.reached(d) {
				c.input(d, func() { d.Confirmed(hostOf(names[0]).id, c.now) })
			}
		}
	default:
		for _, h := range c.hosts {
			if names == nil {
				c.commandOn(h.name, h, verb, what)
			}
		}
		for _, name := range names {
			c.commandOn(name, hostOf(name), verb, what)
		}
	}
}

func (c *cluster) commandOn(name string, h *host, verb, what string) {
	i := slices.IndexFunc(c.daemons, func(d *daemon) bool { return d.name == name })
	switch verb {
	case "boot":
		if i < 0 {
			c.boot(name, h, c.files[what])
		}
	case "crash":
		c.powerOff(h)
	case "power-on": // It runs corosync, and no daemon.
		h.on = true
		c.regroup()
	case "reinstall":
		c.powerOff(h)
		clear(h.stored)
	case "cut", "heal":
		h.cut = verb == "cut"
		c.regroup()
	case "break":
		h.faults[what] = true
	case "mend":
		maps.DeleteFunc(h.faults, func(fault string, _ bool) bool { return strings.HasPrefix(fault, what) })
		c.updateSpace()
	case "fail":
		if h.running[what] != nil {
			h.running[what].failed = true
		}
	case "hand-start":
		if h.running[what] == nil && h.on {
			h.running[what] = &instance{stray: true}
		}
	case "hand-stop":
		delete(h.running, what)
	default:
		if i >= 0 {
			c.signal(c.daemons[i], verb, what)
		}
	}
}

func (c *cluster) signal(d *daemon, verb, what string) {
	switch verb {
	case "lag": // Its messages come late, but not the news of the lock space.
		d.reportsAt = c.now + time.Second
	case "reload":
		c.input(d, func() {
			d.file, d.host.file = c.files[what], c.files[what]
			d.Define(d.file)
		})
	case "quit":
		c.input(d, func() { d.exiting = true })
	case "kill":
		maps.DeleteFunc(d.host.running, func(_ string, i *instance) bool { return i.by == d && i.def.Resources[0].Command != nil })
		c.end(d)
	case "freeze":
		d.frozen, d.idleSince = true, 0
		c.after(lease, func() {
			d.silent = d.frozen
			c.updateSpace()
		})
	case "thaw":
		backlog := d.backlog
		d.frozen, d.silent, d.backlog = false, false, nil
		for _, f := range append(backlog, c.updateSpace) {
			c.input(d, f)
		}
	default:
		c.t.Fatalf("there is no command %q", verb)
	}
}

// console returns the daemon beside which the operator types, or nil if none has quorum.
func (c *cluster) console() *daemon {
	if i := slices.IndexFunc(c.daemons, func(d *daemon) bool { return !d.frozen && c.isQuorate(d.host) }); i >= 0 {
		return c.daemons[i]
	}
	return nil
}

func (c *cluster) order(settings Settings) {
	d := c.console()
	if d == nil {
		c.note("refused without quorum")
		return
	}
	c.serial++
	for key, s := range settings {
		s.Token = d.View().Settings.NextToken(ipc.RingID{Seq: c.serial})
		settings[key] = s
	}
	for _, to := range c.reached(d) {
		c.send(to, &to.reportsAt, func() { to.Merge(settings) })
	}
}

// status logs where each service really runs, and what the policy says of it.
func (c *cluster) status() {
	v := cmp.Or(c.console(), c.daemons[0]).View()
	plan, names := Decide(v), map[string]bool{}
	for _, r := range v.Reports {
		for name := range r.Services {
			names[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		p, parts := cmp.Or(plan[name], new(Placement)), []string{}
		for _, h := range c.where(name) {
			parts = append(parts, "on "+h.name)
		}
		if len(parts) == 0 {
			parts = append(parts, "down")
		}
		parts = append(parts, p.Why, p.Wait)
		for _, d := range c.daemons {
			if r := v.Reports[d.member]; r != nil && r.Services[name].Failures > 0 {
				parts = append(parts, strconv.Itoa(r.Services[name].Failures)+" failed on "+d.name)
			}
			if r := v.Reports[d.member]; r != nil && r.Services[name].State == Unmanaged {
				parts = append(parts, "unmanaged on "+d.name)
			}
			if why := p.Passed[d.member]; why != "" && why != NotListed {
				parts = append(parts, "not "+d.name+": "+why)
			}
		}
		c.log = append(c.log, "         "+name+" is "+strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), "; "))
	}
}
