package resource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/examples/internal/child"
)

// A resource is an agent, a unit, an address or a command.
type resource interface {
	// ready says why it cannot run on this node now.
	ready(ctx context.Context) error
	// probe returns its state. Where it cannot tell, that is the one that was known.
	probe(ctx context.Context, known state) (state, error)
	// start returns the state that it leaves, also with an error.
	start(urgent context.Context) (state, error)
	monitor(ctx context.Context) error
	stop(urgent context.Context) error
}

// A leased resource is a command or an address. It ends with the lease, and its failure needs no check.
type leased interface {
	// failure ends when it fails. It is nil before the start.
	failure() context.Context
	// abandon makes it end soon, without waiting for its turn to be stopped.
	abandon()
}

// A state is what is known of a resource. A stop is due in all but the first.
type state int

const (
	stopped state = iota
	refused       // The agent has answered its start by saying that it cannot work here.
	active        // It may be running.
	running       // The last probe has found it running, and nothing has been done since.
)

// Found is how much of a service a probe has found on this node.
type Found int

// Partly is also the result for a resource that has failed, or does not answer.
const (
	Stopped Found = iota
	Partly
	Running
)

// A Group is a service's resources, which start in order and stop in reverse. Its methods
// are for one goroutine at a time.
type Group struct {
	host      *Host
	service   *config.Service
	log       *slog.Logger
	resources []resource
	states    []state
	token     uint64
	claim     *os.File      // see claimName
	marker    *net.UnixConn // see markAddr
	probed    bool
	stopping  bool          // Actions do not wait for a slot.
	waited    time.Duration // for slots, in all
	// unkillable is a start or a stop that has outlasted SIGKILL, as on a dead disk.
	unkillable *child.Process

	ended atomic.Pointer[child.Process] // the first command that has ended since the start
}

// NewGroup returns a group that is taken to be stopped. It does no I/O.
func (h *Host) NewGroup(s *config.Service) *Group {
	g := &Group{host: h, service: s, log: h.log.With("service", s.Name), states: make([]state, len(s.Resources))}
	for i, r := range s.Resources {
		switch {
		case r.Agent != "":
			g.resources = append(g.resources, newAgent(g, r))
		case r.Unit != "":
			g.resources = append(g.resources, &unit{g: g, name: r.Unit})
		case r.Address.IsValid():
			g.resources = append(g.resources, newAddress(g, r))
		default:
			provided := slices.ContainsFunc(s.Resources[:i], func(r config.Resource) bool { return r.Agent != "" || r.Unit != "" })
			g.resources = append(g.resources, &command{g: g, args: r.Command, undo: r.Stop, followsAgent: provided})
		}
	}
	return g
}

// only returns a group's resources of one kind.
func only[T any](g *Group) (found []T) {
	for _, r := range g.resources {
		if r, ok := r.(T); ok {
			found = append(found, r)
		}
	}
	return found
}

// AssumeActive is for a service that an earlier process has left running. Its resources count
// as stopped only once a probe or a stop says so.
func (g *Group) AssumeActive() {
	for i, r := range g.service.Resources {
		if r.Command == nil || r.Stop != "" { // Any other command has ended with that process.
			g.states[i] = active
		}
	}
}

// Redefine takes a definition with the same resources.
func (g *Group) Redefine(s *config.Service) {
	g.service = s
	if g.host.guard.knows(g) {
		g.tellGuardOrWarn()
	}
}

func (g *Group) active() bool {
	return slices.ContainsFunc(g.states, func(s state) bool { return s != stopped })
}

func (g *Group) stuck() bool { return g.unkillable != nil && !g.unkillable.Ended() }

// Probe looks for the service's resources, and Stop is due for what it finds. The error says
// why this node cannot take the service now, and the result is valid beside it.
func (g *Group) Probe(ctx context.Context) (Found, error) {
	if err := g.claimName(); err != nil {
		return Stopped, err
	}
	var obstacle error
	for i, r := range g.resources {
		notReady := r.ready(ctx)
		found, err := r.probe(ctx, min(g.states[i], active))
		if obstacle = cmp.Or(obstacle, notReady, err); !g.stuck() {
			g.states[i] = found
		}
	}
	g.probed = g.probed || ctx.Err() == nil
	// Without a lease, what was found may be running under maintenance, and must outlive this process.
	if g.host.leased() || g.host.guard.knows(g) {
		obstacle = cmp.Or(obstacle, g.tellGuard())
	}
	switch obstacle = cmp.Or(context.Cause(ctx), obstacle); {
	case !g.active():
		return Stopped, obstacle
	case slices.Min(g.states) == running:
		return Running, obstacle
	}
	return Partly, obstacle
}

// Start starts the resources, except those that a probe has just found running. After the
// end of ctx no further one is started, and that of urgent or of the lease kills a start that
// is under way. Stop is due also after an error.
func (g *Group) Start(ctx, urgent context.Context, token uint64) error {
	if !g.host.leased() {
		return errNoLease
	}
	if err := g.claimName(); err != nil {
		return err
	}
	g.token, g.probed = token, true
	g.ended.Store(nil)
	ctx, cancel := either(ctx, urgent)
	defer cancel()
	for i := range g.resources {
		if err := g.start(ctx, urgent, i); err != nil {
			return cmp.Or(context.Cause(urgent), err)
		}
	}
	return context.Cause(ctx)
}

func (g *Group) start(ctx, urgent context.Context, i int) error {
	r, before := g.resources[i], g.states[i]
	if _, isAddress := r.(*address); before == running && !isAddress { // An address needs its lifetime.
		g.states[i] = active
		if u, isUnit := r.(*unit); isUnit { // It may have been started by hand in maintenance.
			return cmp.Or(g.tellGuard(), u.order(ctx))
		}
		return g.tellGuard()
	}
	if err := r.ready(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	release, err := g.host.starts.take(ctx)
	if err != nil {
		return err
	}
	defer release()
	after := stopped
	g.states[i] = active
	if err = cmp.Or(g.tellGuard(), context.Cause(ctx)); err == nil && g.host.expired() {
		err = errNoLease
	} else if err == nil {
		after, err = r.start(urgent)
	}
	if g.states[i] = max(after, min(before, active)); g.states[i] != active {
		g.tellGuardOrWarn()
	}
	return err
}

// PID returns the process id of the last command from its start to its stop, or else 0. Any goroutine may call it.
func (g *Group) PID() int {
	for _, c := range slices.Backward(only[*command](g)) {
		if p := c.process.Load(); p != nil {
			return p.PID()
		}
	}
	return 0
}

// Status returns the exit status of the first command that has ended since the last Start.
func (g *Group) Status() (status int, ended bool) {
	if p := g.ended.Load(); p != nil {
		return p.Wait(), true
	}
	return 0, false
}

// untilFailure returns a context that also ends when a command or an address fails.
func (g *Group) untilFailure(ctx context.Context) (context.Context, func()) {
	var failures []context.Context
	for _, r := range only[leased](g) {
		failures = append(failures, r.failure())
	}
	return either(ctx, failures...)
}

// AwaitHealth repeats the health check until it passes, for as long as the limit of a start.
// By default that is 20 s, or the pause between two checks if that is longer.
func (g *Group) AwaitHealth(ctx context.Context) error {
	ctx, cancel := g.untilFailure(ctx)
	defer cancel()
	began, waited := time.Now(), g.waited
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		left := g.limit("start", max(defaultLimit, g.service.MonitorEvery)) + g.waited - waited - time.Since(began)
		if err := g.checkHealth(ctx, left > 0); err == nil || left <= 0 || !sleep(ctx, min(pause, left)) {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
}

func (g *Group) checkHealth(ctx context.Context, quiet bool) error {
	if g.service.Monitor == "" {
		return nil
	}
	check := g.shellAction("monitor", g.service.Monitor)
	check.quiet = quiet
	return g.run(ctx, check)
}

// Watch returns why the service has failed, or the cause of the end of ctx.
func (g *Group) Watch(ctx context.Context) (err error) {
	ctx, cancel := g.untilFailure(ctx)
	defer cancel()
	for err == nil && sleep(ctx, g.service.MonitorEvery) {
		err = g.monitor(ctx)
	}
	return cmp.Or(context.Cause(ctx), err)
}

func (g *Group) monitor(ctx context.Context) error {
	for _, r := range g.resources {
		if err := r.monitor(ctx); err != nil {
			return err
		}
	}
	return g.checkHealth(ctx, false)
}

// Stop stops the resources that may be running, and halts at the first that fails, where the
// next call goes on. The end of urgent kills all commands, and lets the addresses expire.
func (g *Group) Stop(urgent context.Context) error {
	g.stopping = true
	defer func() { g.stopping = false }()
	abandoned := make(chan struct{})
	cancel := context.AfterFunc(urgent, func() {
		for _, r := range only[leased](g) {
			r.abandon()
		}
		close(abandoned)
	})
	defer func() {
		if !cancel() {
			<-abandoned // It must not reach what the next Start starts.
		}
	}()
	for i, r := range slices.Backward(g.resources) {
		if g.states[i] == stopped {
			continue
		}
		if g.stuck() {
			return errors.New("a start or a stop has left processes that cannot be killed")
		}
		g.states[i] = min(g.states[i], active)
		if !g.host.guard.knows(g) {
			g.tellGuardOrWarn()
		}
		if err := r.stop(urgent); err != nil {
			if found, _ := r.probe(context.Background(), g.states[i]); found != stopped || g.stuck() {
				return err
			}
			g.log.Warn("a stop has failed, but the resource is not running", "cause", err)
		}
		g.states[i] = stopped
		g.tellGuardOrWarn()
	}
	return nil
}

// Close frees the name on this node. It stops nothing, nor will the guard, and its addresses are no longer renewed.
func (g *Group) Close() {
	for _, a := range only[*address](g) {
		a.abandon()
	}
	clear(g.states)
	g.tellGuardOrWarn()
	g.freeName()
}

// awaitCheck waits for a slot for a probe or a monitor, unless that is part of a stop.
func (g *Group) awaitCheck(ctx context.Context) (release func(), err error) {
	if g.stopping {
		return func() {}, nil
	}
	defer func(began time.Time) { g.waited += time.Since(began) }(time.Now())
	return g.host.checks.take(ctx)
}

func (g *Group) tokenEnv() []string {
	if g.token == 0 {
		return nil
	}
	return []string{fmt.Sprint("LOCKD_TOKEN=", g.token)}
}
