package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

// This file changes the settings, and waits until the services have followed.

var errMaintenance = errors.New("maintenance is on, so nothing is started or stopped; end it with: failover maintenance off")

// order returns settings with the token for a change. It fails without quorum.
func (c *client) order(ctx context.Context, settings policy.Settings) (policy.Settings, error) {
	q, err := quorum.Open(ctx, &c.ipc)
	if err != nil {
		return nil, err
	}
	defer q.Close()
	state, err := q.State(ctx)
	if err != nil {
		return nil, err
	}
	if state.Status != quorum.Quorate {
		return nil, errors.New("this node has no quorum, so nothing can be changed here")
	}
	return c.withNextToken(settings, state.Ring), nil
}

// withNextToken returns a copy of settings that replaces all that are known.
func (c *client) withNextToken(settings policy.Settings, ring ipc.RingID) policy.Settings {
	token, ordered := c.Settings.NextToken(ring), policy.Settings{}
	for key, s := range settings {
		s.Token = token
		ordered[key] = s
	}
	return ordered
}

// set changes settings, and returns once each daemon that answers has stored them, or has said that it cannot.
func (c *client) set(ctx context.Context, settings policy.Settings) error {
	settings, err := c.order(ctx, settings)
	if err == nil {
		ordered := Event{Time: time.Now(), Node: c.group.Self().Node, Kind: "ordered", Why: c.command}
		err = c.group.Send(ctx, Message{Op: OpSet, Settings: settings, Events: []Event{ordered}}.Encode())
	}
	if err != nil {
		return err
	}
	stored := func(r *policy.Report) bool { return r.Settings.Covers(settings) && r.Stored }
	err = c.awaitAnswers(ctx, answerLimit, func() bool {
		return !slices.ContainsFunc(c.fresh(), func(r *policy.Report) bool { return !stored(r) && (r.Unable == "" || !r.Settings.Covers(settings)) })
	})
	if err == nil && !slices.ContainsFunc(c.fresh(), stored) {
		return errors.New("no node has stored the change yet, so it may not outlast a restart; see failover status")
	}
	return err
}

// planWith returns the plan that a change of settings would lead to.
func (c *client) planWith(settings policy.Settings) map[string]*policy.Placement {
	v := c.View
	v.Settings = v.Settings.Merge(c.withNextToken(settings, ipc.RingID{}))
	return policy.Decide(&v)
}

// change sets settings, and waits for the services whose place that changes, and for those named.
func (c *client) change(ctx context.Context, settings policy.Settings, names ...string) error {
	before := policy.Decide(&c.View)
	for name, p := range c.planWith(settings) {
		if p.Target != before[name].Target && c.whyInDoubt(name) == "" {
			names = append(names, name)
		}
	}
	failures := c.failures(names)
	if err := c.set(ctx, settings); err != nil || c.Settings[policy.Maintenance].On {
		return err
	}
	return c.settle(ctx, names, failures)
}

type failureKey struct {
	member  cpg.Member
	service string
}

func (c *client) failures(names []string) map[failureKey]int {
	counts := map[failureKey]int{}
	for m, r := range c.Reports {
		for _, name := range names {
			counts[failureKey{m, name}] = r.Services[name].Failures
		}
	}
	return counts
}

// settle waits until services are where the plan has them. It ends at the first failure beyond those counted.
func (c *client) settle(ctx context.Context, names []string, counted map[failureKey]int) error {
	var failure error
	var waiting string
	err := c.await(ctx, func() bool {
		plan := policy.Decide(&c.View)
		waiting = ""
		for _, name := range names {
			for _, r := range c.reports() {
				key, theirs := failureKey{r.Member, name}, r.Services[name]
				if theirs.Failures > counted[key] && !c.isDisabled(name) || theirs.State == policy.Blocked {
					failure = fmt.Errorf("%s has failed on %s: %s", cli.Escape(name), c.label(r.Member.Node), cli.Escape(theirs.Failure))
					return true
				}
				counted[key] = theirs.Failures
			}
			waiting = cmp.Or(waiting, c.whyUnsettled(name, plan[name]))
		}
		if c.Online == nil && !slices.ContainsFunc(c.fresh(), func(r *policy.Report) bool { return r.State == lock.StateChanging.String() }) {
			failure = fmt.Errorf("nothing can be started in the state %q", c.lock().State)
		}
		return waiting == "" || failure != nil
	})
	if err != nil && waiting != "" {
		return fmt.Errorf("%w: %s", err, cli.Escape(waiting))
	}
	return cmp.Or(err, failure)
}

func (c *client) whyUnsettled(name string, p *policy.Placement) string {
	p = cmp.Or(p, new(policy.Placement))
	for _, r := range c.reports() {
		state := r.Services[name].State
		if r.Member == p.Target && state != policy.Running || r.Member != p.Target && state != policy.Standby && state != "" && !slices.Contains(c.silent, r.Member) {
			return fmt.Sprintf("%s is %s on %s%s", name, state, c.Nodes.Label(r.Member.Node), since(cmp.Or(p.Wait, c.lock().Problem)))
		}
	}
	if why := c.whyInDoubt(name); why != "" {
		return name + " may still be running" + since(why)
	}
	isOrdered := c.Settings[policy.Restart(name)].On || c.Settings[policy.Move(p.Root)].On
	if isOrdered && p.Target.Node != 0 || c.Settings[policy.Unguarded(name)].On && p.Root != "" {
		return name + " waits" + since(p.Wait)
	}
	return ""
}

// whyInDoubt returns why a daemon that is gone or silent may still have a service, or "".
func (c *client) whyInDoubt(name string) string {
	if slices.Contains(c.Online, c.holders[name]) || c.absentFor(name) == nil {
		return ""
	}
	for _, m := range c.silent {
		if slices.Contains(c.Online, m) && (c.Reports[m] == nil || c.Reports[m].Services[name].Token != 0) {
			return c.errSilent(m).Error()
		}
	}
	if space := c.lock(); space.IsHeldUp() || space.State == lock.StateChanging.String() || len(space.Online) > len(c.Online) {
		return cmp.Or(space.Problem, "a daemon has gone")
	}
	return ""
}

func since(why string) string {
	if why == "" {
		return ""
	}
	return ", since " + why
}

// requireRunning fails if a service runs nowhere, unless the operator has asked for that.
func (c *client) requireRunning(names ...string) (err error) {
	plan := policy.Decide(&c.View)
	for _, name := range names {
		if p := plan[name]; p != nil && p.Target.Node == 0 && !c.isDisabled(name) && !c.Settings[policy.Maintenance].On {
			err = errors.Join(err, fmt.Errorf("%s does not run: %s; see failover status", cli.Escape(name), cli.Escape(p.Why)))
		}
	}
	return err
}

func (c *client) move(ctx context.Context, name string, to ipc.NodeID) error {
	if err := c.awaitCalm(ctx, name); err != nil {
		return err
	}
	root, err := c.checkMove(name, to)
	if err != nil {
		return err
	}
	if err := c.change(ctx, policy.Settings{policy.Move(root): {On: true, Node: to}}, name); err != nil {
		return err
	}
	if p := policy.Decide(&c.View)[name]; p == nil || p.Target.Node != to {
		return errors.New("that node could no longer take it; see failover status")
	}
	return nil
}

// awaitCalm waits a while for the join and the probe of a daemon that has just started. They are mostly short, and no reason to refuse.
func (c *client) awaitCalm(ctx context.Context, name string) error {
	return c.awaitAnswers(ctx, answerLimit, func() bool {
		isJoining := func(r *policy.Report) bool { return r.State == lock.StateChanging.String() }
		return c.Settings[policy.Maintenance].On || c.whyHeld(name) == "" && !slices.ContainsFunc(c.fresh(), isJoining)
	})
}

// whyHeld returns why a service, or another of its family, must not be started yet.
func (c *client) whyHeld(name string) (why string) {
	plan := policy.Decide(&c.View)
	for _, p := range plan {
		if plan[name] != nil && p.Root == plan[name].Root {
			why = max(why, p.Wait)
		}
	}
	return why
}

// checkMove refuses a move that would stop a service, and not leave it running on the target. It
// returns the service by which this one is placed.
func (c *client) checkMove(name string, to ipc.NodeID) (root string, _ error) {
	before := policy.Decide(&c.View)
	switch space := c.lock(); {
	case c.Settings[policy.Maintenance].On:
		return "", errMaintenance
	case before[name] == nil, space.State == lock.StateFencing.String():
		return "", fmt.Errorf("nothing can move in the state %q%s", space.State, cli.Escape(since(space.Problem)))
	}
	if why := c.whyHeld(name); why != "" {
		return "", fmt.Errorf("it cannot move now, since %s", cli.Escape(why))
	}
	root = before[name].Root
	after := c.planWith(policy.Settings{policy.Move(root): {On: true, Node: to}})
	for _, m := range c.silent {
		if m.Node == to || m == before[name].Target {
			return "", c.errSilent(m)
		}
	}
	for _, other := range slices.Concat([]string{root, name}, c.names()) {
		was, p := before[other], after[other]
		if p == nil || p.Root != root || p.Target.Node == to || was.Target.Node == 0 && other != name && other != root {
			continue
		}
		why := cmp.Or(p.Why, "no failover stands by there")
		for m, reason := range p.Passed {
			if m.Node == to {
				why = "it cannot take " + other + ": " + reason
			}
		}
		return "", errors.New(cli.Escape(why))
	}
	if back := c.planAfterMove(root, after); back != to {
		return "", fmt.Errorf("the service would return to %s at once, for its failback or for what is with it; drain that node, or run clear after failures", c.label(back))
	}
	return root, nil
}

// planAfterMove returns the node that a family would be placed on, once it runs where a plan has it.
func (c *client) planAfterMove(root string, plan map[string]*policy.Placement) ipc.NodeID {
	v := c.View
	v.Reports = map[cpg.Member]*policy.Report{}
	for m, r := range c.Reports {
		moved := *r
		moved.Services, v.Reports[m] = map[string]policy.Service{}, &moved
		for name, s := range r.Services {
			if p := plan[name]; p != nil && p.Root == root {
				if s.State, s.Token = policy.Standby, 0; p.Target == m {
					s.State, s.Token = policy.Running, 1
				}
			}
			moved.Services[name] = s
		}
	}
	return policy.Decide(&v)[root].Target.Node
}

// beginMaintenance returns once all daemons have let go of their services.
func (c *client) beginMaintenance(ctx context.Context) error {
	if len(c.silent) > 0 {
		return c.errSilent(c.silent[0])
	}
	for _, name := range c.names() {
		if node := cmp.Or(c.absentFor(name)...); node != 0 {
			return fmt.Errorf("%s may run on %s, where no failover has it now, so that node could start it a second time; start failover there, or take it out of the service's nodes, in its own file too",
				cli.Escape(name), c.label(node))
		}
	}
	if node := cmp.Or(c.Abandoned(c.answering())...); node != 0 {
		return fmt.Errorf("%s has not been probed since maintenance last began; start failover there, or switch it off and run confirm-fenced", c.label(node))
	}
	if err := c.set(ctx, c.BeginMaintenance()); err != nil {
		return err
	}
	var busy *policy.Report
	err := c.await(ctx, func() bool {
		busy = nil
		for _, r := range c.reports() {
			if !r.Released || r.State != lock.StateDisconnected.String() {
				busy = r
			}
		}
		return busy == nil
	})
	if err != nil && busy != nil {
		return fmt.Errorf("%w: %s still has its locks, so restart nothing yet; see failover status", err, c.label(busy.Member.Node))
	}
	return err
}

// absentFor returns the nodes on which a service may run and no daemon has it.
func (c *client) absentFor(name string) (nodes []ipc.NodeID) {
	rules := c.rules(name)
	for _, n := range c.Nodes {
		offers := func(r *policy.Report) bool { return r.Member.Node == n.ID && r.Services[name].State != "" }
		if c.MayHave(name, &rules, n.ID) && !slices.ContainsFunc(c.fresh(), offers) {
			nodes = append(nodes, n.ID)
		}
	}
	return nodes
}

// unaccountedFor returns such a node if maintenance may have left the service running there, or else 0.
func (c *client) unaccountedFor(name string) ipc.NodeID {
	// One that has been taken out of the files is offered only by the node that has yet to stop it.
	isDefined := func(r *policy.Report) bool {
		return r.Services[name].State != "" && r.Services[name].Leaving != policy.Removed
	}
	if c.Settings[policy.Maintenance].Token == 0 || !slices.ContainsFunc(c.reports(), isDefined) {
		return 0
	}
	if c.Settings[policy.Unguarded(name)].On {
		for _, node := range c.absentFor(name) {
			if c.Settings[policy.Fenced(node)].Token < c.Settings[policy.Maintenance].Token {
				return node
			}
		}
	}
	rules := c.rules(name)
	return cmp.Or(c.Unaccounted(name, &rules, c.answering())...)
}

func (c *client) answering() (daemons []cpg.Member) {
	for _, r := range c.fresh() {
		daemons = append(daemons, r.Member)
	}
	return daemons
}

func (c *client) endMaintenance(ctx context.Context) error {
	failures := c.failures(c.names())
	if c.Settings[policy.Maintenance].On {
		if err := c.set(ctx, policy.Settings{policy.Maintenance: {}}); err != nil {
			return err
		}
	}
	for _, name := range c.names() {
		if node := c.unaccountedFor(name); node != 0 {
			return fmt.Errorf("maintenance is off, but %s is not started until %s has been probed; start failover there, or switch it off and run confirm-fenced",
				cli.Escape(name), c.label(node))
		}
	}
	if err := c.await(ctx, func() bool { return len(c.Online) >= len(c.fresh()) }); err != nil {
		return err
	}
	return c.settle(ctx, c.names(), failures)
}
