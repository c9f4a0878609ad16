// Package resource starts, monitors and stops what makes up a service on one node: OCF
// resource agents, and a command on top of them. It knows nothing of the cluster.
package resource

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/go-corosync/corosync/examples/internal/child"
)

// A Group is a service's parts, which start in order and stop in reverse. Its methods
// are for one goroutine, and Open comes first.
type Group struct {
	Agents []*Agent
	// Command is started last. It is optional, and so are the two shell commands.
	Command                     []string
	StopCommand, MonitorCommand string
	MonitorEvery, Grace         time.Duration
	// Timeouts override the agents' advice, by action. The empty name stands for all.
	Timeouts map[string]time.Duration
	// Token is passed to all parts in LOCKD_TOKEN, unless it is zero.
	Token uint64

	log     *slog.Logger
	claim   *os.File // see claimNode
	guard   *os.File // see startGuard
	orders  *gob.Encoder
	process *child.Process
	stops   []action // for the parts that may be running, in the order of their starts

	unkillable []unkillable
}

// agentStateDir is where agents expect to keep their state. It exists only after the
// first boot that follows their installation.
const agentStateDir = "/run/resource-agents"

// unsafeInName matches what agents, which put an instance's name into paths, cannot take.
var unsafeInName = regexp.MustCompile(`[^\w.-]`)

// Open checks that the parts can be run, and looks for those that are running already.
// Services of the same name and cluster take turns on a node.
func (g *Group) Open(ctx context.Context, cluster, name string, log *slog.Logger) (err error) {
	g.log = log
	for _, a := range g.Agents {
		if _, err := child.LookPath(a.path()); err != nil {
			return fmt.Errorf("the agent %s is not installed: %w", a.Label, errors.Unwrap(err))
		}
		a.Instance = unsafeInName.ReplaceAllStringFunc(name, func(s string) string { return fmt.Sprintf("_%x", s) }) + "-" + a.Instance
		if err := g.readMetaData(ctx, a); err != nil && ctx.Err() == nil {
			log.Warn("going on without the agent's advice on time limits", "cause", err)
		}
		_ = os.Mkdir(agentStateDir, 0o755) // An agent that needs it says so.
	}
	if len(g.allStops()) == 0 {
		return nil
	}
	if g.claim, err = claimNode(ctx, cluster+"\x00"+name, log); err != nil {
		return err
	}
	if err := cmp.Or(g.probe(ctx), ctx.Err()); err != nil {
		return err
	}
	if g.Active() {
		return g.startGuard()
	}
	return nil
}

// probe marks all parts as active if any may be running. The error is that of an agent
// which cannot work here.
func (g *Group) probe(ctx context.Context) error {
	var setupErr error
	for _, a := range g.Agents {
		switch err := g.run(ctx, g.agentAction(a, "monitor", 0)); {
		case errors.Is(err, notRunning), ctx.Err() != nil:
		case isSetupError(err):
			setupErr = cmp.Or(setupErr, err)
		case err != nil:
			g.log.Warn("a resource may be running, so the service is stopped first", "cause", err)
			g.stops = g.allStops()
		default:
			g.log.Warn(a.Label + " is running, so the service is stopped first")
			g.stops = g.allStops()
		}
	}
	if g.StopCommand != "" && g.MonitorCommand != "" && !g.Active() && g.run(ctx, g.quietCheck()) == nil {
		g.log.Warn("the -monitor command succeeds, so the service is stopped first")
		g.stops = g.allStops()
	}
	if setupErr != nil {
		if err := g.Stop(ctx); err != nil {
			g.log.Warn("the service may still be running", "cause", err)
		}
	}
	return setupErr
}

// allStops returns the stop of each agent, and then the command's.
func (g *Group) allStops() (stops []action) {
	for _, a := range g.Agents {
		stops = append(stops, g.agentAction(a, "stop", 0))
	}
	if g.StopCommand != "" {
		stops = append(stops, g.shellAction("stop", g.StopCommand))
	}
	return stops
}

func (g *Group) quietCheck() action {
	check := g.shellAction("monitor", g.MonitorCommand)
	check.quiet = true
	return check
}

func (g *Group) tokenEnv() []string {
	if g.Token == 0 {
		return nil
	}
	return []string{fmt.Sprint("LOCKD_TOKEN=", g.Token)}
}

// Active reports whether some part may be running, so that Stop is due.
func (g *Group) Active() bool {
	return len(g.stops) > 0 || g.process != nil || len(g.unkillable) > 0
}

// Process returns the command's process, from its start until a Stop has ended it, or nil.
func (g *Group) Process() *child.Process { return g.process }

// Start starts the parts of a group that is not active. After the end of ctx no further
// part is started, and that of urgent kills a start that is under way. Stop is due also
// after an error.
func (g *Group) Start(ctx, urgent context.Context) (err error) {
	stops := g.allStops()
	if len(stops) > 0 {
		if err := g.startGuard(); err != nil {
			return err
		}
	}
	for i, a := range g.Agents {
		if ctx.Err() != nil {
			break
		}
		g.stops = stops[:i+1]
		if err := g.run(urgent, g.agentAction(a, "start", 0)); err != nil {
			return err
		}
	}
	if len(g.Command) > 0 && ctx.Err() == nil {
		g.stops = stops
		g.process, err = child.Command{Args: g.Command, Env: g.tokenEnv(), Stdout: os.Stderr, Hold: g.guard, Grace: g.Grace}.Start()
	}
	return cmp.Or(err, context.Cause(ctx))
}

// Watch returns why the group has failed, or the cause of the end of ctx. It calls
// healthy once the first health check has passed.
func (g *Group) Watch(ctx context.Context, healthy func()) error {
	if p := g.process; p != nil {
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		go func() {
			<-p.Done()
			cancel(explainEnd(p))
		}()
	}
	err := g.awaitHealth(ctx)
	if err == nil {
		healthy()
	}
	for err == nil && sleep(ctx, g.MonitorEvery) {
		err = g.monitor(ctx)
	}
	return cmp.Or(context.Cause(ctx), err)
}

func explainEnd(p *child.Process) error {
	if p.LeftBehind() && p.Wait() == 0 {
		return errors.New("the command has exited and left processes behind, which were ended; it must stay in the foreground, and not daemonize")
	}
	return errors.New("the command has ended")
}

// awaitHealth repeats the health check, so that a server has the time to come up.
func (g *Group) awaitHealth(ctx context.Context) error {
	if g.MonitorCommand == "" {
		return nil
	}
	deadline := time.Now().Add(g.limit("start", g.MonitorEvery))
	pauses := backoff.NewExponentialBackOff(backoff.WithInitialInterval(10*time.Millisecond), backoff.WithMaxInterval(time.Second),
		backoff.WithMultiplier(2), backoff.WithRandomizationFactor(0), backoff.WithMaxElapsedTime(0))
	for time.Now().Before(deadline) {
		if !sleep(ctx, min(pauses.NextBackOff(), time.Until(deadline))) || g.run(ctx, g.quietCheck()) == nil {
			return ctx.Err()
		}
	}
	return g.run(ctx, g.shellAction("monitor", g.MonitorCommand))
}

func (g *Group) monitor(ctx context.Context) error {
	for _, a := range g.Agents {
		if err := g.run(ctx, g.agentAction(a, "monitor", g.MonitorEvery)); err != nil {
			return err
		}
	}
	if g.MonitorCommand == "" {
		return nil
	}
	return g.run(ctx, g.shellAction("monitor", g.MonitorCommand))
}

// sleep reports whether ctx has lasted for d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
