package resource

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/examples/internal/child"
)

// A command is a program that stays in the foreground.
type command struct {
	g            *Group
	args         []string
	undo         string // for the shell, after each end
	followsAgent bool   // An agent or a unit starts before it.

	process atomic.Pointer[child.Process] // from the start until the stop has ended it
	ended   context.Context
}

// mayAppear reports whether the program may be on a file system that is mounted only before its start.
func (c *command) mayAppear() bool {
	return c.followsAgent || c.g.service.With != "" && strings.Contains(c.args[0], "/")
}

func (c *command) ready(context.Context) error {
	if _, err := child.LookPath(c.args[0]); err != nil && !c.mayAppear() {
		return err
	}
	return nil
}

// probe takes a health check that passes as a sign that an earlier process has left something to undo.
func (c *command) probe(ctx context.Context, known state) (state, error) {
	if p := c.process.Load(); p != nil && !p.Ended() {
		return running, nil
	}
	if g := c.g; !g.probed && c.undo != "" && g.service.Monitor != "" && g.checkHealth(ctx, true) == nil {
		return active, nil
	}
	return known, nil
}

func (c *command) start(urgent context.Context) (state, error) {
	g := c.g
	if c.process.Load() != nil { // It may have ended while nobody watched, as under maintenance.
		if err := c.stop(urgent); err != nil {
			return active, err
		}
	}
	p, err := child.Command{
		Args: c.args, Env: g.tokenEnv(), Stdout: os.Stderr, Grace: g.service.Grace,
		Hold: g.host.guard.hold, Lease: &child.Lease{Shared: g.host.lease},
	}.Start()
	if err != nil {
		return stopped, err
	}
	ended, fail := context.WithCancelCause(context.Background())
	c.ended = ended
	c.process.Store(p)
	go func() {
		<-p.Done()
		g.ended.CompareAndSwap(nil, p)
		fail(c.explainEnd(p))
	}()
	return active, nil
}

func (c *command) explainEnd(p *child.Process) error {
	subject := "the command"
	if len(only[*command](c.g)) > 1 {
		subject = fmt.Sprintf("the command %q", c.args[0])
	}
	switch {
	case p.Expired():
		return fmt.Errorf("%s was killed: %w", subject, errNoLease)
	case p.LeftBehind() && p.Wait() == 0:
		return errors.New(subject + " has exited and left processes behind, which were ended; it must stay in the foreground, and not daemonize")
	}
	return fmt.Errorf("%s has ended with status %d", subject, p.Wait())
}

func (c *command) monitor(context.Context) error { return nil }
func (c *command) failure() context.Context      { return c.ended }

func (c *command) abandon() {
	if p := c.process.Load(); p != nil {
		go p.Kill()
	}
}

func (c *command) stop(urgent context.Context) error {
	if p := c.process.Load(); p != nil {
		if urgent.Err() == nil {
			p.Stop()
		}
		select {
		case <-p.Done():
		case <-urgent.Done():
		case <-time.After(c.g.service.Grace):
		}
		if !c.g.kill(p) {
			return errors.New("the command has processes that cannot be killed")
		}
		if <-c.ended.Done(); p.Err() != nil {
			return p.Err()
		}
		c.process.Store(nil)
	}
	if c.undo == "" {
		return nil
	}
	return c.g.run(context.Background(), c.g.shellAction("stop", c.undo))
}
