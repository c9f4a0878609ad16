package resource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/examples/internal/child"
)

// agentStateDir is where agents expect to keep their state. It exists only after the
// first boot that follows their installation.
const agentStateDir = "/run/resource-agents"

// ErrNotConfigured is wrapped by the error of an agent which says that its parameters are wrong on any node.
var ErrNotConfigured error = notConfigured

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
	degraded: "degraded, which only a monitor may say",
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

// An agent is one use of an OCF resource agent.
type agent struct {
	g              *Group
	provider, kind string
	// instance is the name under which it keeps its state, and label that in messages.
	instance, label string
	params          map[string]string
	// advice is the time limit that its meta-data advises for each action. It is nil until that has been read.
	advice map[string]time.Duration
}

// unsafeInName matches what agents, which put an instance's name into paths, cannot take.
var unsafeInName = regexp.MustCompile(`[^\w.-]`)

func newAgent(g *Group, r config.Resource) *agent {
	a := &agent{g: g, label: r.Agent, params: r.Params}
	a.provider, a.kind, _ = strings.Cut(strings.TrimPrefix(r.Agent, "ocf:"), ":")
	first := unsafeInName.ReplaceAllStringFunc(g.service.Name, func(s string) string { return fmt.Sprintf("_%x", s) }) + "-" + a.kind
	taken := func(other *agent) bool { return other.instance == a.instance }
	a.instance = first
	for n := 2; slices.ContainsFunc(only[*agent](g), taken); n++ {
		a.instance, a.label = fmt.Sprintf("%s-%d", first, n), fmt.Sprintf("%s#%d", r.Agent, n)
	}
	return a
}

func (a *agent) path() string { return filepath.Join(ocfRoot(), "resource.d", a.provider, a.kind) }

// action returns an action of the agent. The interval is zero except for a recurring monitor.
func (a *agent) action(name string, interval time.Duration) action {
	limit := a.g.limit(name, a.advice[name])
	env := []string{
		"OCF_ROOT=" + ocfRoot(), "OCF_RA_VERSION_MAJOR=1", "OCF_RA_VERSION_MINOR=1", "OCF_EXIT_REASON_PREFIX=" + reasonPrefix,
		"OCF_RESOURCE_INSTANCE=" + a.instance, "OCF_RESOURCE_PROVIDER=" + a.provider, "OCF_RESOURCE_TYPE=" + a.kind,
		fmt.Sprint("OCF_RESKEY_CRM_meta_timeout=", limit.Milliseconds()), fmt.Sprint("OCF_RESKEY_CRM_meta_interval=", interval.Milliseconds()),
	}
	for name, value := range a.params {
		env = append(env, "OCF_RESKEY_"+name+"="+value)
	}
	return action{name: name, label: a.label + " " + name, args: []string{a.path(), name}, env: env, limit: limit, ocf: true}
}

func (a *agent) installed() error {
	if _, err := child.LookPath(a.path()); err != nil {
		return fmt.Errorf("the agent %s is not installed: %w", a.label, errors.Unwrap(err))
	}
	return nil
}

func (a *agent) ready(ctx context.Context) error {
	if err := a.installed(); err != nil || a.advice != nil {
		return err
	}
	_ = os.Mkdir(agentStateDir, 0o755) // An agent that needs it says so.
	meta, err := a.metaData(ctx)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		a.g.log.Warn("going on without the agent's advice on time limits", "cause", err)
	}
	a.advice = meta.advice()
	return nil
}

func (a *agent) probe(ctx context.Context, known state) (state, error) {
	probe := a.action("monitor", 0)
	probe.quiet = true
	switch err := a.g.run(ctx, probe); {
	case err == nil:
		return running, nil
	case errors.Is(err, notRunning):
		return stopped, nil
	case isSetupError(err) && known == refused:
		return stopped, err
	case isSetupError(err), errors.As(err, new(notRun)), ctx.Err() != nil:
		return known, err
	default:
		a.g.log.Warn("a resource may be running", "cause", err)
		return active, nil
	}
}

func (a *agent) start(urgent context.Context) (state, error) {
	switch err := a.g.run(urgent, a.action("start", 0)); {
	case errors.As(err, new(notRun)):
		return stopped, err
	case isSetupError(err):
		return refused, err
	default:
		return active, err
	}
}

func (a *agent) monitor(ctx context.Context) error {
	return a.g.run(ctx, a.action("monitor", a.g.service.MonitorEvery))
}

func (a *agent) stop(context.Context) error {
	return a.g.run(context.Background(), a.action("stop", 0))
}
