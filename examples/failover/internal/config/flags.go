package config

import (
	"flag"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/go-corosync/corosync/examples/internal/child"
	"github.com/go-corosync/corosync/examples/internal/cli"
)

var subcommands = strings.Fields("status serve check history move enable disable restart clear drain undrain maintenance reload fence-test confirm-fenced")

// A commandLine gives the flags the shape of a file with one service, so that both are validated alike.
type commandLine struct {
	checker
	service, resources *value
}

// Flags declares the flags that describe one service. After they are parsed, the function that it
// returns takes CMD, and validates all. Its errors are from [cli.BadUsage], unless CMD is not found.
func Flags(flags *flag.FlagSet) func(args []string) (*Config, error) {
	top, fence, service, timeouts := newTable("", 0), newTable("", 0), newTable("", 0), newTable("-action-timeout", 0)
	l := &commandLine{checker{Config: &Config{source: top}}, service, &value{kind: unstable.Array}}
	top.keys["fence"], service.keys["resource"], service.keys["action-timeout"] = fence, l.resources, timeouts

	// No flag fails while it is parsed, since package flag would quote its value.
	declare := func(name, usage string, set func(*value)) {
		flags.Func(name, usage, func(text string) error {
			set(&value{kind: unstable.String, label: "-" + name, text: text})
			return nil
		})
	}
	key := func(table *value, name, usage string) {
		declare(name, usage, func(v *value) {
			if table.keys[name] != nil && (name == "monitor" || name == "stop") {
				l.fail(v, "%s takes one command; join several with &&", v.label)
			}
			table.keys[strings.TrimPrefix(name, "fence-")] = v
		})
	}
	name := flags.String("name", "", "the service's `NAME` (required)")
	declare("resource", "run the OCF agent `ocf:PROVIDER:TYPE`; agents and addresses start in the order given, before CMD", func(v *value) { l.add("agent", v) })
	declare("param", "give the parameter `NAME=VALUE` to the -resource before it", l.addParam)
	declare("address", "add the floating `ADDRESS/LENGTH`, such as 10.77.0.50/24; may be repeated", func(v *value) { l.add("address", v) })
	declare("interface", "put the -address before it on the interface `NAME` (default: the one in its subnet)", l.setInterface)
	key(service, "stop", "undo what CMD has set up, by running `COMMAND` through sh -c after each end of CMD")
	key(service, "monitor", "check this node's health by running `COMMAND` through sh -c; a failure counts like an end of CMD")
	key(service, "monitor-every", "check the resources and run -monitor after each `DURATION` (default 10s)")
	key(service, "grace", "in a planned stop, CMD has this `DURATION` from SIGTERM to SIGKILL (default 10s)")
	key(service, "max-failures", "hand over when the service has failed `N` times in a row (default 3)")
	key(service, "stable-after", "forget earlier failures once the service has been healthy for this `DURATION` (default 1m)")
	key(service, "delay", "wait for this `DURATION` before each start, except after a move (default 0)")
	declare("action-timeout", "limit each start, stop and monitor, or one of these, as in 1m or start=5m: `[ACTION=]DURATION` (default: the agent's advice, or 20s)", func(v *value) {
		action := ""
		if before, after, found := strings.Cut(v.text, "="); found {
			action, v.text = before, after
		}
		timeouts.keys[action] = v
	})
	key(top, "watchdog", "have the watchdog `DEVICE` reset this node if the service does not stop in time")
	key(top, "stop-time", "after the loss of the lock, the stop has this `DURATION` (default 2s)")
	key(top, "startup-grace", "at a first start, give absent nodes this `DURATION` to boot before they are fenced (default 1m)")
	declare("fence", "fence a node by running `CMD` through sh -c, with LOCKD_NODE and LOCKD_NODE_NAME set, until that exits with 0", func(v *value) { fence.keys["command"] = v })
	key(fence, "fence-timeout", "kill the fence command after this `DURATION`, and try again (default: 1m, doubled each time)")
	key(fence, "fence-delay", "under two_node, the side of a split that holds no lock waits at least this `DURATION` before it fences (default 10s)")
	noFence := flags.Bool("no-fence", false, "run a -resource or a -stop with neither a watchdog nor a fence, since a double run does no harm")

	return func(args []string) (*Config, error) {
		fence.keys["none"] = &value{kind: unstable.Bool, text: fmt.Sprint(*noFence)}
		return l.config(*name, args)
	}
}

func (l *commandLine) add(kind string, v *value) {
	l.resources.items = append(l.resources.items, &value{kind: unstable.Table, keys: map[string]*value{kind: v}})
}

// last returns the keys of the last resource of a kind, or nil.
func (l *commandLine) last(kind string) (keys map[string]*value) {
	for _, r := range l.resources.items {
		if r.keys[kind] != nil {
			keys = r.keys
		}
	}
	return keys
}

func (l *commandLine) addParam(v *value) {
	agent := l.last("agent")
	if agent != nil && agent["params"] == nil {
		agent["params"] = newTable("", 0)
	}
	switch name, text, found := strings.Cut(v.text, "="); {
	case agent == nil:
		l.fail(v, "-param must follow a -resource")
	case !found || !paramName.MatchString(name):
		l.fail(v, "-param must have the form NAME=VALUE")
	case agent["params"].keys[name] != nil:
		l.fail(v, "-param %s: %q has that parameter already", name, agent["agent"].text)
	default:
		v.text, agent["params"].keys[name] = text, v
	}
}

func (l *commandLine) setInterface(v *value) {
	if address := l.last("address"); address == nil || address["interface"] != nil {
		l.fail(v, "each -interface must follow an -address of its own")
	} else {
		address["interface"] = v
	}
}

func (l *commandLine) config(name string, args []string) (*Config, error) {
	program, notFound := "", error(nil)
	if len(args) > 0 {
		program = args[0]
		_, notFound = child.LookPath(program)
		command := &value{kind: unstable.Array, label: "CMD"}
		for _, arg := range args {
			command.items = append(command.items, &value{kind: unstable.String, label: "CMD", text: arg})
		}
		l.add("command", command)
	}
	switch word, _, assigns := strings.Cut(program, "="); {
	case notFound != nil && assigns && paramName.MatchString(word):
		return nil, cli.BadUsage(fmt.Sprintf("%s=... would be CMD; each parameter needs a -param of its own, as in -param %[1]s=VALUE, and a variable for CMD needs env before it", word))
	case name == "" && len(args) > 0:
		return nil, cli.BadUsage(fmt.Sprintf("-name is required before CMD, which here is %q; the subcommands are %s, and come first", program, strings.Join(subcommands, ", ")))
	case name == "" || len(name) > MaxName:
		return nil, cli.BadUsage(fmt.Sprintf("-name is required, and has at most %d bytes", MaxName))
	case program == "" && (len(args) > 0 || len(l.resources.items) == 0 || l.service.keys["stop"] != nil):
		return nil, cli.BadUsage("CMD is missing")
	}
	l.source.keys["service"] = &value{kind: unstable.Table, keys: map[string]*value{name: l.service}}
	c, err := l.decode()
	switch {
	case err != nil:
		return nil, cli.BadUsage(err.Error())
	case notFound != nil && slices.Contains(subcommands, program):
		return nil, fmt.Errorf("%w; a subcommand comes before the flags, as in: failover %s -name NAME", notFound, program)
	case notFound != nil:
		return nil, notFound
	}
	return c, nil
}
