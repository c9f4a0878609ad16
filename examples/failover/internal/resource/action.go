package resource

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/go-corosync/corosync/examples/internal/child"
)

const (
	// defaultLimit bounds an action for which neither a flag nor the agent gives a limit.
	defaultLimit = 20 * time.Second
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
	// quiet keeps its standard error out of the log. Its standard output goes to read, if that is not nil.
	quiet bool
	read  func(io.Reader) error
}

func (g *Group) limit(name string, advice time.Duration) time.Duration {
	return cmp.Or(g.Timeouts[name], g.Timeouts[""], advice, defaultLimit)
}

// shellAction returns the action for -stop or -monitor.
func (g *Group) shellAction(name, command string) action {
	return action{name: name, label: "the -" + name + " command", args: []string{"/bin/sh", "-c", command}, limit: g.limit(name, 0)}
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
		return context.Cause(ctx)
	}
	// With pipes of its own, a stop gets through also if this program's output is blocked.
	stdout, outcome, err := pipeTo(func(r io.Reader) error {
		if a.read == nil {
			return nil
		}
		return a.read(r)
	})
	if err != nil {
		return err
	}
	defer stdout.Close()
	stderr, reason, err := pipeTo(func(r io.Reader) error { return g.logLines(a, r) })
	if err != nil {
		return err
	}
	defer stderr.Close()
	p, err := child.Command{
		Args: a.args, Env: append(a.env, g.tokenEnv()...), Stdout: stdout, Stderr: stderr, Hold: g.guard, Daemonizes: a.ocf,
	}.Start()
	if err != nil {
		return err
	}
	_, _ = stdout.Close(), stderr.Close()

	select {
	case <-p.Done():
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-time.After(a.limit):
		err = fmt.Errorf("it did not finish within %v", a.limit)
	}
	if err != nil {
		if !g.kill(p) && (a.name == "start" || a.name == "stop") {
			g.unkillable = append(g.unkillable, unkillable{a.label, p})
		}
		return err
	}
	switch status := p.Wait(); {
	case status == 0 && a.read != nil:
		return outcome()
	case status == 0, a.ocf && ocfStatus(status) == degraded:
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

// logLines logs an action's diagnostics, and returns the reason that it gives for a failure.
func (g *Group) logLines(a action, r io.Reader) (reason error) {
	for lines := bufio.NewScanner(r); lines.Scan(); {
		if text, ok := strings.CutPrefix(lines.Text(), reasonPrefix); ok {
			reason = errors.New(text)
		} else if !a.quiet && text != "" {
			g.log.Info(a.label + ": " + text)
		}
	}
	return reason
}
