package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/examples/failover/internal/resource"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
)

// CheckResources returns what is wrong with the services on this node, and logs what may be harmless.
// If the nodes tell which is the local one, it leaves out the services that may not run there.
func CheckResources(ctx context.Context, c *config.Config, nodes cmap.NodeList, log *slog.Logger) error {
	if len(nodes) == 1 && len(nodes[0].Links) > 0 && nodes[0].Links[0].Addr.IsLoopback() {
		log.Warn("corosync is a cluster of one on the loopback interface, as it is when just installed; list all nodes in corosync.conf, or each machine runs the services by itself")
	}
	return checkServices(ctx, c, c.Services, nodes, log)
}

func checkServices(ctx context.Context, c *config.Config, services []*config.Service, nodes cmap.NodeList, log *slog.Logger) (err error) {
	for _, s := range services {
		rules := policy.Service{Nodes: c.NodesOf(s)}
		if slices.ContainsFunc(nodes, func(n cmap.Node) bool { return n.Local && !rules.MayRunOn(nodes, n.ID) }) {
			continue
		}
		for _, problem := range resource.Check(ctx, s) {
			if placed := c.At(s, problem.Resource, problem.Err); problem.Warning {
				log.Warn(placed.Error())
			} else {
				err = errors.Join(err, placed)
			}
		}
	}
	return err
}

// handleHangUp makes SIGHUP reload a file. Without one it stops the daemon.
func (p *process) handleHangUp() (undo func()) {
	if p.Path == "" {
		return lockhost.StopOnHangUp()
	}
	hungUp := make(chan os.Signal, 1)
	signal.Notify(hungUp, syscall.SIGHUP)
	go func() {
		for range hungUp {
			p.post(func() { p.reload(control.Message{Op: control.OpReload}) })
		}
	}()
	return func() { signal.Stop(hungUp) }
}

// reload reads the file in the background. Unless the request is only a check, it then takes it over.
func (p *process) reload(request control.Message) {
	if p.Path == "" {
		p.answer(request, nil)
		return
	}
	if request.Op == control.OpReload && request.ID != "" && p.checked != nil {
		// All nodes get this at one point among the reports, so none acts on the old file after another has the new.
		p.takeOver(request, p.checked, p.readings, nil)
		return
	}
	p.readings, p.checked = p.readings+1, nil
	nodes, old, number := p.nodes, p.Config, p.readings
	go func() {
		c, err := p.read(old, nodes)
		p.post(func() { p.takeOver(request, c, number, err) })
	}()
}

// takeOver takes the outcome of a reading of the file, and answers the request.
func (p *process) takeOver(request control.Message, c *config.Config, number int, err error) {
	p.checked = nil
	switch {
	case err != nil:
	case !p.space.isOut() && !sameTerms(c, p.Config):
		err = errors.New("the watchdog, the kind of protection and the times of fencing can change only in maintenance, or by a restart")
	case len(c.Services) == 0 && len(p.Config.Services) > 0:
		err = fmt.Errorf("%s has no service, as after a copy that has failed; to stop all services, disable them or stop failover", p.Path)
	case request.Op == control.OpCheck:
		p.checked = c
	case number > p.reloaded:
		if err = p.protect(c); err == nil {
			p.Config, p.reloaded = c, number
			p.policy.Define(c)
			p.out.Report(lockhost.Report{Kind: "reloaded", Text: "read the file again"}, nil)
			p.record(control.Event{Kind: "reloaded"})
		}
	}
	if err != nil {
		p.logEach("the file is refused, and nothing changes", err)
	}
	p.answer(request, err)
}

// logEach gives each line of an error its own line in the log.
func (p *process) logEach(message string, err error) {
	for line := range strings.SplitSeq(err.Error(), "\n") {
		p.out.Log.Error(message, "cause", line)
	}
}

// read checks only the resources that have changed. What was missing before is no reason to refuse a file.
func (p *process) read(old *config.Config, nodes cmap.NodeList) (*config.Config, error) {
	c, err := config.Load(p.Path)
	if err != nil {
		return nil, err
	}
	if nodes != nil {
		err = c.CheckNodes(nodes)
	}
	known := map[string]*config.Service{}
	for _, s := range old.Services {
		known[s.Name] = s
	}
	changed := slices.DeleteFunc(slices.Clone(c.Services), func(s *config.Service) bool {
		was := known[s.Name]
		return was != nil && was.SameResources(s) && was.Monitor == s.Monitor
	})
	return c, errors.Join(err, c.CheckFence(), checkServices(p.ctx, c, changed, nodes, p.out.Log))
}

// warnOfResources logs what is wrong with a file at the start.
func (p *process) warnOfResources(c *config.Config, nodes cmap.NodeList) {
	if err := CheckResources(p.ctx, c, nodes, p.out.Log); err != nil && p.ctx.Err() == nil {
		p.logEach("a service may not work on this node", err)
	}
}
