package resource

import (
	"errors"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

var (
	agentSyntax = regexp.MustCompile(`^ocf:(\w[\w.-]*):(\w[\w.-]*)$`)
	paramSyntax = regexp.MustCompile(`^\w[\w.-]*=`)
)

// Flags declares the flags that describe the group.
func (g *Group) Flags(flags *flag.FlagSet) {
	flags.Func("resource", "run the OCF agent `ocf:PROVIDER:TYPE`; several start in the order given, before CMD", g.addAgent)
	flags.Func("param", "give the parameter `NAME=VALUE` to the -resource before it", g.addParam)
	flags.Func("stop", "undo what CMD has set up, by running `COMMAND` through sh -c after each end of CMD", setCommand(&g.StopCommand))
	flags.Func("monitor", "check this node's health by running `COMMAND` through sh -c; a failure counts like an end of CMD", setCommand(&g.MonitorCommand))
	flags.DurationVar(&g.MonitorEvery, "monitor-every", 10*time.Second, "check the resources and run -monitor after each `DURATION`")
	flags.DurationVar(&g.Grace, "grace", 10*time.Second, "in a planned stop, CMD has this `DURATION` from SIGTERM to SIGKILL")
	flags.Func("action-timeout", "limit each start, stop and monitor, or one of these, as in 1m or start=5m: `[ACTION=]DURATION` (default: the agent's advice, or 20s)", g.setTimeout)
}

func (g *Group) addAgent(text string) error {
	match := agentSyntax.FindStringSubmatch(text)
	if match == nil {
		return errors.New("it must have the form ocf:PROVIDER:TYPE, as ocf:heartbeat:IPaddr2 does")
	}
	a := &Agent{Provider: match[1], Type: match[2], Instance: match[2], Label: text}
	for n := 2; slices.ContainsFunc(g.Agents, func(other *Agent) bool { return other.Instance == a.Instance }); n++ {
		a.Instance, a.Label = fmt.Sprintf("%s-%d", a.Type, n), fmt.Sprintf("%s#%d", text, n)
	}
	g.Agents = append(g.Agents, a)
	return nil
}

func (g *Group) addParam(text string) error {
	name := paramSyntax.FindString(text)
	switch {
	case len(g.Agents) == 0:
		return errors.New("it must follow a -resource")
	case name == "":
		return errors.New("it must have the form NAME=VALUE")
	}
	a := g.Agents[len(g.Agents)-1]
	if slices.ContainsFunc(a.Params, func(other string) bool { return strings.HasPrefix(other, name) }) {
		return fmt.Errorf("%s has that parameter already", a.Label)
	}
	a.Params = append(a.Params, text)
	return nil
}

// setCommand refuses an empty command, which an unset variable in a start script would give.
func setCommand(command *string) func(string) error {
	return func(text string) error {
		if strings.TrimSpace(text) == "" || *command != "" {
			return errors.New("it takes one command, which is not empty")
		}
		*command = text
		return nil
	}
}

func (g *Group) setTimeout(text string) error {
	name, value, found := strings.Cut(text, "=")
	if !found {
		name, value = "", text
	}
	limit, err := time.ParseDuration(value)
	switch {
	case found && !slices.Contains([]string{"start", "stop", "monitor"}, name):
		return errors.New("the actions are start, stop and monitor")
	case err != nil || limit <= 0:
		return errors.New("the limit must be a positive duration, such as 90s")
	case g.Timeouts == nil:
		g.Timeouts = map[string]time.Duration{}
	}
	g.Timeouts[name] = limit
	return nil
}
