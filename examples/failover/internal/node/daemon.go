// Package node is the daemon on one node. It gives package policy the cluster's events and
// the time, and carries out what that asks for.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/examples/failover/internal/resource"
	"github.com/go-corosync/corosync/examples/internal/child"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
	"github.com/go-corosync/corosync/examples/internal/metrics"
	"github.com/go-corosync/corosync/ipc"
)

// renewEvery is how often the lease is passed on to commands and addresses.
const renewEvery = 250 * time.Millisecond

// Options say what a daemon is to run.
type Options struct {
	// Path is the file of serve. Without one, Config is from the flags.
	Path   string
	Config *config.Config
	// StateDir is empty for the default.
	StateDir string
	// Metrics is where those are served.
	Metrics metrics.Addr
	// Watchdog opens that device.
	Watchdog func(device string) (lock.Guard, error)
}

// A process is the daemon. Only its loop touches its fields, and other goroutines post functions to that.
type process struct {
	Options
	env    *cli.Env
	out    *lockhost.Reporter
	ipc    ipc.Config
	began  time.Time
	ctx    context.Context // It ends when the loop has.
	inputs chan func()

	policy *policy.Node
	host   *resource.Host
	state  *state
	// reminder belongs to the one goroutine that stores the settings.
	reminder control.Reminder
	workers  map[string]*worker
	space    space
	peers    peers
	nodes    cmap.NodeList
	// readings counts those of the file, and reloaded is the last that was taken over.
	readings, reloaded int
	checked            *config.Config // from the check that comes before a reload of all nodes
	// published is the one field that scrapes read.
	published published

	// exit is why the process ends once its services have stopped, or nil.
	exit error
	// shutdown is corosync's question, from when it is asked until corosync has gone or was vetoed.
	shutdown *shutdown
}

// Run manages the services until ctx ends, and then until they have stopped.
func Run(ctx context.Context, env *cli.Env, o Options) (err error) {
	env.ExtendExit(math.MaxInt64) // Each step of a stop has a limit of its own.
	child.IgnoreSuspend()
	p := &process{Options: o, env: env, out: lockhost.NewReporter(env), began: time.Now(), inputs: make(chan func(), 1024), workers: map[string]*worker{}}
	defer p.out.Close()
	p.ipc = env.IPC
	p.ipc.Logger = p.out.LibraryLog()
	var end context.CancelFunc
	p.ctx, end = context.WithCancel(context.Background())
	defer end()
	defer p.handleHangUp()()

	stopMetrics, err := o.Metrics.Serve(p.out.Log, p.published.collect)
	if err != nil {
		return err
	}
	defer stopMetrics()
	// With a file, a resource that is missing only has this node passed over. A fence must work in any case.
	if err = p.Config.CheckFence(); p.Path == "" {
		err = errors.Join(err, CheckResources(ctx, p.Config, nil, p.out.Log))
	}
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return err
	}
	if err := p.protect(p.Config); err != nil {
		return err
	}
	if p.state, err = openState(ctx, o, p.out.Log); err != nil {
		return err
	}
	defer p.state.close()
	if p.host, err = resource.NewHost(env.IPC.SocketDir, p.out.Log); err != nil {
		return err
	}
	defer p.host.Close()
	p.reminder.SocketDir = env.IPC.SocketDir
	if err := p.reminder.Set(p.state.settings, slices.Collect(maps.Keys(p.state.stored.Left))); err != nil {
		return err
	}
	p.policy = policy.NewNode(p.state.stored)
	p.policy.Merge(p.state.settings)
	before := *p.Config // What maintenance has left running is probed and stopped by the definition that it had.
	before.Services = slices.Collect(maps.Values(p.state.stored.Left))
	p.policy.Define(&before)
	p.policy.Define(p.Config)
	p.peers.init()
	context.AfterFunc(ctx, func() { p.post(func() { p.quit(context.Cause(ctx)) }) })
	joined := make(chan struct{})
	go p.talk(joined)
	go p.followCorosync()
	// Another daemon may know that maintenance is on, and a subcommand that follows the start is to
	// find this one. But leftovers are stopped without corosync too.
	select {
	case <-joined:
	case <-time.After(time.Second):
	}
	_, _ = daemon.SdNotify(true, daemon.SdNotifyReady) // The resources must not inherit systemd's socket.
	p.loop()
	p.peers.leave()
	return p.exit
}

// post has the loop call f.
func (p *process) post(f func()) {
	select {
	case p.inputs <- f:
	case <-p.ctx.Done():
	}
}

func (p *process) now() time.Duration { return time.Since(p.began) }

func (p *process) loop() {
	renewals := time.NewTicker(renewEvery)
	defer renewals.Stop()
	for {
		began := p.now()
		p.policy.SetLock(p.space.describe())
		p.policy.Leave(p.whyLeave())
		out := p.policy.Step(began)
		p.carryOut(out)
		p.publish()
		if out.Idle && p.space.isOut() {
			if p.exit != nil {
				return
			}
			p.allowShutdown()
		}
		// With many services, this makes the inputs come in batches and leaves the processor to their starts.
		// The pause is short even after a slow step, since the lease is not passed on meanwhile.
		time.Sleep(min(p.now()-began, renewEvery))
		for wake := time.After(out.Wake - p.now()); wake != nil; {
			select {
			case f := <-p.inputs:
				f()
				wake = nil
			case <-wake:
				wake = nil
			case <-renewals.C:
				p.renew()
				p.publish()
			}
		}
		for len(p.inputs) > 0 {
			(<-p.inputs)()
		}
	}
}

func (p *process) carryOut(out policy.Output) {
	for _, e := range out.Events {
		p.log(e)
	}
	p.space.suspended = p.space.suspended && out.Report.Released
	p.renew()
	for _, a := range out.Actions {
		p.act(a, out.Report)
	}
	p.shareClaims(out.Report)
	if m := out.Store; m != nil {
		go func() {
			err := errors.Join(p.reminder.Set(m.Settings, slices.Collect(maps.Keys(m.Left))), p.state.storeSettings(*m))
			p.post(func() { p.policy.Stored(err) })
		}()
	}
	p.steerSpace(out)
	p.peers.send(out.Report, p.policy.View())
}

// quit ends the process once its services have stopped.
func (p *process) quit(why error) {
	if why = lockhost.Explain(why); p.exit == nil && !errors.Is(why, context.Canceled) {
		p.out.Log.Error("stopping all services, in order to exit", "cause", why)
	}
	p.exit = cmp.Or(p.exit, why)
}

func (p *process) whyLeave() string {
	switch {
	case p.exit != nil:
		return lockhost.ErrStopping.Error()
	case p.shutdown != nil && !p.space.suspended:
		return lockhost.ErrShutdown.Error()
	}
	return ""
}

// eventTexts has the words for people of each kind of event. The subject is the service or its process.
var eventTexts = map[string]string{
	"started": "started %s", "adopted": "took over %s, which was running,", "failed": "%s failed", "stopped": "%s stopped", "stop-failed": "%s may still be running",
	"handover": "%s is given up here, so it is the next node's turn", "found": "%s is running here without its lock, so it is stopped",
	"unable": "this node cannot take %s", "able": "this node can take %s again",
}

// log prints an event of a service, and adds it to the history.
func (p *process) log(e policy.Event) {
	w := p.workers[e.Service]
	if e.Kind == "started" && w.adopting {
		e.Kind = "adopted"
	}
	r, subject := lockhost.Report{Kind: e.Kind, Token: e.Token, Error: e.Why}, "the service"
	if w != nil && w.pid != 0 && (e.Token != 0 || e.Kind == "failed" || e.Kind == "stopped") {
		r.PID, r.Status, subject = w.pid, w.status, fmt.Sprint("process ", w.pid)
	}
	if r.Text = fmt.Sprintf(eventTexts[e.Kind], subject); p.Path != "" {
		r.Service, r.Text = e.Service, cli.Escape(e.Service)+": "+r.Text
	}
	if r.Token != 0 {
		r.Text += fmt.Sprint(" with token ", r.Token)
	} else if r.Status != nil {
		r.Text += fmt.Sprint(" with status ", *r.Status)
	}
	p.out.Report(r, nil)
	p.published.count(e)
	p.record(control.Event{Kind: e.Kind, Service: e.Service, Why: e.Why})
}
