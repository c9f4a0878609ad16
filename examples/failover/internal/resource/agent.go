package resource

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// An Agent is one use of an OCF resource agent.
type Agent struct {
	Provider, Type string
	// Instance is the name under which the agent keeps its state.
	Instance string
	// Label names it in messages.
	Label string
	// Params are its parameters, as NAME=VALUE.
	Params []string
	// Advice is the time limit that its meta-data advises for each action.
	Advice map[string]time.Duration
}

// An ocfStatus is an agent's exit status.
type ocfStatus int

const (
	badArguments  ocfStatus = 2
	notConfigured ocfStatus = 6
	notRunning    ocfStatus = 7
	degraded      ocfStatus = 190
)

var statusNames = map[ocfStatus]string{
	1: "error", badArguments: "invalid parameter", 3: "unimplemented", 4: "insufficient privileges",
	5: "not installed", notConfigured: "not configured", notRunning: "not running", 8: "promoted", 9: "failed while promoted",
}

func (s ocfStatus) Error() string {
	return fmt.Sprintf("it exited with %d (%s)", int(s), cmp.Or(statusNames[s], "unknown"))
}

// isSetupError reports whether an agent says that it cannot work on this node as it is set up.
func isSetupError(err error) bool {
	var status ocfStatus
	return errors.As(err, &status) && status >= badArguments && status <= notConfigured
}

func ocfRoot() string { return cmp.Or(os.Getenv("OCF_ROOT"), "/usr/lib/ocf") }

func (a *Agent) path() string { return filepath.Join(ocfRoot(), "resource.d", a.Provider, a.Type) }

// agentAction returns an action of the agent. The interval is zero except for a recurring monitor.
func (g *Group) agentAction(a *Agent, name string, interval time.Duration) action {
	limit := g.limit(name, a.Advice[name])
	env := []string{
		"OCF_ROOT=" + ocfRoot(), "OCF_RA_VERSION_MAJOR=1", "OCF_RA_VERSION_MINOR=1", "OCF_EXIT_REASON_PREFIX=" + reasonPrefix,
		"OCF_RESOURCE_INSTANCE=" + a.Instance, "OCF_RESOURCE_PROVIDER=" + a.Provider, "OCF_RESOURCE_TYPE=" + a.Type,
		fmt.Sprint("OCF_RESKEY_CRM_meta_timeout=", limit.Milliseconds()), fmt.Sprint("OCF_RESKEY_CRM_meta_interval=", interval.Milliseconds()),
	}
	for _, param := range a.Params {
		env = append(env, "OCF_RESKEY_"+param)
	}
	return action{name: name, label: a.Label + " " + name, args: []string{a.path(), name}, env: env, limit: limit, ocf: true}
}

// metaData is the part of an agent's description that is of use here.
type metaData struct {
	Params []struct {
		Name string `xml:"name,attr"`
	} `xml:"parameters>parameter"`
	Actions []struct {
		Name    string `xml:"name,attr"`
		Timeout string `xml:"timeout,attr"`
	} `xml:"actions>action"`
}

// readMetaData takes an agent's advice, and warns of the parameters that it does not declare.
func (g *Group) readMetaData(ctx context.Context, a *Agent) error {
	var meta metaData
	describe := g.agentAction(a, "meta-data", 0)
	describe.read = func(r io.Reader) error {
		d := xml.NewDecoder(r)
		d.Strict, d.CharsetReader = false, func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
		return d.Decode(&meta)
	}
	if err := g.run(ctx, describe); err != nil {
		return err
	}
	a.Advice = map[string]time.Duration{}
	for _, action := range meta.Actions { // There can be a monitor for each role and depth.
		a.Advice[action.Name] = cmp.Or(a.Advice[action.Name], parseTimeout(action.Timeout))
	}
	declared := map[string]bool{}
	for _, param := range meta.Params {
		declared[param.Name] = true
	}
	for _, param := range a.Params {
		if name, _, _ := strings.Cut(param, "="); !declared[name] {
			g.log.Warn(fmt.Sprintf("%s does not declare the parameter %q, and may ignore it", a.Label, name))
		}
	}
	return nil
}

var (
	timeoutSyntax = regexp.MustCompile(`^\s*(\d+)\s*([a-z]*)\s*$`)
	timeoutUnits  = map[string]time.Duration{
		"ms": time.Millisecond, "msec": time.Millisecond, "": time.Second, "s": time.Second, "sec": time.Second,
		"m": time.Minute, "min": time.Minute, "h": time.Hour, "hr": time.Hour,
	}
)

// parseTimeout returns zero for what it cannot read.
func parseTimeout(text string) time.Duration {
	match := timeoutSyntax.FindStringSubmatch(strings.ToLower(text))
	if match == nil {
		return 0
	}
	n, _ := strconv.ParseUint(match[1], 10, 20) // It gives the largest value for one that is out of range.
	return time.Duration(n) * timeoutUnits[match[2]]
}
