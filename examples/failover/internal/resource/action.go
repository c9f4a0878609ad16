package resource

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/examples/internal/child"
	"github.com/go-corosync/corosync/examples/internal/cli"
)

const (
	// defaultLimit bounds an action for which neither the service nor the agent gives a limit.
	defaultLimit = 20 * time.Second
	// minKillLimit is the least time that processes get to end after SIGKILL.
	minKillLimit = 5 * time.Second
	// outputLimit is how long the end of an action's output is waited for. Only a daemon
	// that has inherited the pipe holds that up.
	outputLimit = time.Second
	// reasonPrefix begins the line in which an agent says why it fails.
	reasonPrefix = "ocf-exit-reason:"
)

// An action is a run of an agent or of a shell command, under a time limit.
type action struct {
	// name is start, stop, monitor or meta-data, and label also says whose it is.
	name, label string
	args, env   []string
	limit       time.Duration
	// ocf marks an agent, which may leave daemons behind and has exit statuses with names.
	ocf bool
	// quiet keeps its standard error out of the log. Its standard output is dropped if stdout is nil.
	quiet  bool
	stdout *os.File
}

// A notRun is the error of an action that has not begun.
type notRun struct{ error }

func (e notRun) Unwrap() error { return e.error }

func (g *Group) limit(name string, advice time.Duration) time.Duration {
	return cmp.Or(g.service.Timeouts[name], g.service.Timeouts[""], advice, defaultLimit)
}

// shellAction returns the action for -stop or -monitor.
func (g *Group) shellAction(name, command string) action {
	return action{name: name, label: "the " + name + " command", args: []string{"/bin/sh", "-c", command}, limit: g.limit(name, 0)}
}

// run returns once the action has ended. It kills it when ctx ends or the time is up.
func (g *Group) run(ctx context.Context, a action) error {
	if err := g.execute(ctx, a); err != nil {
		return fmt.Errorf("%s has failed: %w", a.label, err)
	}
	return nil
}

func (g *Group) execute(ctx context.Context, a action) error {
	if ctx.Err() != nil {
		return notRun{context.Cause(ctx)}
	}
	if a.name == "monitor" {
		release, err := g.awaitCheck(ctx)
		if err != nil {
			return notRun{err}
		}
		defer release()
	}
	// With a pipe of its own, a stop gets through also if this program's output is blocked.
	service := g.service
	stderr, reason, err := pipeTo(func(r io.Reader) error { return g.logLines(a, service, r) })
	if err != nil {
		return notRun{err}
	}
	defer stderr.Close()
	c := child.Command{Args: a.args, Env: append(a.env, g.tokenEnv()...), Stdout: a.stdout, Stderr: stderr, Hold: g.host.guard.hold, Daemonizes: a.ocf}
	if a.name == "start" {
		c.Lease = &child.Lease{Shared: g.host.lease}
	}
	p, err := c.Start()
	if err != nil {
		return notRun{err}
	}
	_ = stderr.Close()

	select {
	case <-p.Done():
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-time.After(a.limit):
		err = fmt.Errorf("it did not finish within %v", a.limit)
	}
	if err != nil {
		if !g.kill(p) && (a.name == "start" || a.name == "stop") {
			g.unkillable = p
		}
		return err
	}
	switch status := p.Wait(); {
	case p.Expired():
		return errNoLease
	case status == 0, a.ocf && a.name == "monitor" && ocfStatus(status) == degraded:
		return nil
	case a.ocf:
		err = ocfStatus(status)
	default:
		err = fmt.Errorf("it exited with %d", status)
	}
	if why := reason(); why != nil {
		return fmt.Errorf("%w: %w", err, why)
	}
	return err
}

// kill kills a tree, and reports whether it has ended within the time limit of a stop.
func (g *Group) kill(p *child.Process) bool {
	go p.Kill()
	select {
	case <-p.Done():
	case <-time.After(max(g.limit("stop", 0), minKillLimit)):
	}
	return p.Ended()
}

// pipeTo returns a pipe that is given to read, and then drained until its last writer
// has gone. The function waits a while for the result of read.
func pipeTo(read func(io.Reader) error) (*os.File, func() error, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	done := make(chan error, 1)
	go func() {
		defer r.Close()
		done <- read(r)
		_, _ = io.Copy(io.Discard, r)
	}()
	return w, func() error {
		select {
		case err := <-done:
			return err
		case <-time.After(outputLimit):
			return errors.New("its output has not ended")
		}
	}, nil
}

// logLines logs an action's diagnostics. It returns the reason that it gives for a failure, or else its last line.
func (g *Group) logLines(a action, s *config.Service, r io.Reader) error {
	var reason, last error
	for lines := bufio.NewScanner(r); lines.Scan(); {
		text, isReason := strings.CutPrefix(lines.Text(), reasonPrefix)
		switch text = cli.Escape(blank(text, s)); {
		case text == "":
		case isReason:
			reason = errors.New(text)
		default:
			if last = errors.New(text); !a.quiet {
				g.log.Info(a.label + ": " + text)
			}
		}
	}
	return cmp.Or(reason, last)
}

var secretName = regexp.MustCompile(`(?i)pass|pwd|pw$|secret|token|key|credential`)

// blank hides the values of the params whose names look like those of passwords. It looks for each
// of their words, the longest first, since a shell that echoes a value changes the space between them.
func blank(line string, s *config.Service) string {
	var words []string
	for _, r := range s.Resources {
		for name, value := range r.Params {
			if secretName.MatchString(name) {
				words = append(words, strings.Fields(value)...)
			}
		}
	}
	slices.SortFunc(words, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, word := range words {
		pairs = append(pairs, word, "***")
	}
	return strings.NewReplacer(pairs...).Replace(line)
}
