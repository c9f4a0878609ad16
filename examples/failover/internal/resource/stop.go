package resource

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-corosync/corosync/examples/internal/child"
)

// minKillLimit is the least time that processes get to end after SIGKILL.
const minKillLimit = 5 * time.Second

// Stop stops the parts that may be running. The end of urgent cuts short only the command's
// grace. A stop that fails does not hold up the others, and is tried again at the next call.
func (g *Group) Stop(urgent context.Context) (err error) {
	err = g.endCommand(urgent)
	g.unkillable = slices.DeleteFunc(g.unkillable, unkillable.Ended)
	for _, u := range g.unkillable {
		err = joinInLine(err, fmt.Errorf("%s has processes that cannot be killed", u.label))
	}
	repeatAll := len(g.unkillable) > 0 // Their last system calls may yet undo a stop.
	var failed []action
	for _, stop := range slices.Backward(g.stops) {
		var failure error
		if !slices.ContainsFunc(g.unkillable, func(u unkillable) bool { return u.label == stop.label }) {
			failure = g.run(context.Background(), stop)
		}
		if err = joinInLine(err, failure); failure != nil || repeatAll {
			failed = slices.Insert(failed, 0, stop)
		}
	}
	if g.stops = failed; err == nil {
		g.dismissGuard()
	}
	return err
}

func (g *Group) endCommand(urgent context.Context) error {
	p := g.process
	if p == nil {
		return nil
	}
	if urgent.Err() == nil {
		p.Stop()
	}
	select {
	case <-p.Done():
	case <-urgent.Done():
	case <-time.After(g.Grace):
	}
	if !g.kill(p) {
		g.unkillable = append(g.unkillable, unkillable{"the command", p})
	} else if err := p.Err(); err != nil {
		return err
	}
	g.process = nil
	return nil
}

// joinInLine is [errors.Join] without a line break.
func joinInLine(a, b error) error {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return fmt.Errorf("%w; %w", a, b)
}

// An unkillable is a start, a stop or the command, whose processes have outlasted SIGKILL,
// as those do that wait for a dead disk.
type unkillable struct {
	label string
	*child.Process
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
