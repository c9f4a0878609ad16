package resource

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strconv"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/examples/internal/child"
)

// A Problem is what is wrong with a service on this node.
type Problem struct {
	// Resource is an index, or -1 for the service.
	Resource int
	Err      error
	// Warning says that the service may work all the same.
	Warning bool
}

// Check looks for the service's agents, units, programs and interfaces, and checks its parameters and
// the syntax of its shell commands. It starts nothing.
func Check(ctx context.Context, s *config.Service) (problems []Problem) {
	h := newHost(slog.New(slog.DiscardHandler), nil) // Only a start or a probe needs a lease.
	defer h.network.workers.Wait()
	defer h.end()
	g, index := h.NewGroup(s), -1
	report := func(err error, warning bool) {
		if err != nil {
			problems = append(problems, Problem{index, err, warning})
		}
	}
	if seen, _ := os.Readlink("/proc/self"); seen != strconv.Itoa(os.Getpid()) {
		return []Problem{{Resource: -1, Err: errors.New("/proc is not mounted, or belongs to another PID namespace, so no process can be supervised")}}
	}
	report(g.checkSyntax(ctx, "monitor", s.Monitor), false)
	for index = range g.resources {
		switch r := g.resources[index].(type) {
		case *agent:
			r.check(ctx, report)
		case *unit:
			report(r.ready(ctx), false)
		case *address: // Who has it now, the carrier and the caller's privileges say nothing about the file.
			report(r.locked(func(_ *network, all []ifAddr) error { _, err := r.locate(all); return err }), false)
		case *command:
			if _, err := child.LookPath(r.args[0]); err != nil && r.mayAppear() {
				report(fmt.Errorf("the start fails unless an earlier resource brings the program: %w", err), true)
			} else {
				report(err, false)
			}
			report(g.checkSyntax(ctx, "stop", r.undo), false)
		}
	}
	return problems
}

func (g *Group) checkSyntax(ctx context.Context, name, command string) error {
	if command == "" {
		return nil
	}
	return g.run(ctx, action{label: "the syntax check of the -" + name + " command", args: []string{"/bin/sh", "-n", "-c", command}, limit: defaultLimit})
}

func (a *agent) check(ctx context.Context, report func(err error, warning bool)) {
	if err := a.installed(); err != nil {
		report(err, false)
		return
	}
	meta, err := a.metaData(ctx)
	if err != nil {
		report(fmt.Errorf("the parameters cannot be checked: %w", err), !errors.As(err, new(notRun)))
		return
	}
	undeclared := maps.Clone(a.params)
	for _, p := range meta.Params {
		delete(undeclared, p.Name)
		if _, given := a.params[p.Name]; !given && p.Required == "1" && p.Content.Default == "" {
			report(fmt.Errorf("%s requires the parameter %q", a.label, p.Name), false)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(undeclared)) {
		report(fmt.Errorf("%s does not declare the parameter %q, and may ignore it", a.label, name), true)
	}
}
