package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
)

// answerLimit bounds the wait for a daemon that may be frozen.
const answerLimit = 5 * time.Second

// A client is a subcommand's part in the group. It follows the daemons' reports.
type client struct {
	policy.View
	env       *cli.Env
	command   string // as the history shows it
	ipc       ipc.Config
	group     *cpg.Group
	members   []cpg.Member          // of the group
	daemons   []cpg.Member          // that any report has named
	reminders []cpg.Member          // of daemons that have ended in maintenance
	silent    []cpg.Member          // Their reports are old, since they do not answer.
	holders   map[string]cpg.Member // the last that has reported each service's lock
	// rings counts those that corosync has formed, and pings the messages of that kind that have come back.
	rings, pings int
	stalled      bool
	request      string
	answers      map[cpg.Member]Message
}

// withClient runs f once the daemons have reported, for at most the limit.
func withClient(ctx context.Context, env *cli.Env, command string, limit time.Duration, f func(context.Context, *client) error) (err error) {
	env.FailOnSignal()
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("gave up after %v", limit))
	defer cancel()
	c := &client{env: env, command: command, ipc: env.IPC, holders: map[string]cpg.Member{}, View: policy.View{Reports: map[cpg.Member]*policy.Report{}}}
	for c.group == nil { // After the loss of a node, a corosync that can be reached holds up a join until the next ring.
		if c.Nodes, err = cli.ReadNodes(ctx, c.ipc); err != nil {
			return err
		}
		if c.group, err = cpg.Join(ctx, Group, &cpg.Config{IPC: c.ipc}); err != nil && !errors.Is(err, ipc.ErrGaveUp) {
			return err
		}
	}
	defer c.group.Close()
	if err := c.gather(ctx); err != nil {
		return err
	}
	return f(ctx, c)
}

// gather waits for the reports that the daemons send when a process joins.
func (c *client) gather(ctx context.Context) error {
	unheard := func() []cpg.Member {
		return slices.DeleteFunc(slices.Clone(c.members), func(m cpg.Member) bool { return c.Reports[m] != nil || !slices.Contains(c.daemons, m) })
	}
	isAlone := func() bool {
		return c.members != nil && !slices.ContainsFunc(c.members, func(m cpg.Member) bool { return m != c.group.Self() && !slices.Contains(c.reminders, m) })
	}
	switch err := c.awaitAnswers(ctx, answerLimit, func() bool { return isAlone() || len(c.Reports) > 0 && len(unheard()) == 0 }); {
	case err != nil:
		return err
	case len(c.Reports) == 0 && !isAlone():
		return fmt.Errorf("no failover has answered within %v", answerLimit)
	case len(c.Reports) == 0 && c.reminders != nil:
		return errors.New("failover was stopped in maintenance on the nodes that this one can reach, and services may still run; start it again on each")
	case len(c.Reports) == 0:
		return errors.New("no failover runs on the nodes that this one can reach, unless it is an older release; start it on each")
	}
	if c.silent = unheard(); len(c.silent) == 0 {
		return nil
	}
	answers, err := c.ask(ctx, Message{Op: OpRelay, Members: c.silent}, answerLimit)
	for _, answer := range answers {
		for _, r := range answer.Reports {
			c.Reports[r.Member] = cmp.Or(c.Reports[r.Member], r)
		}
	}
	return err
}

// awaitAnswers is await, for which the end of a limit is no error. A change of the ring holds up
// all answers, so the limit then begins again.
func (c *client) awaitAnswers(ctx context.Context, limit time.Duration, done func() bool) error {
	rings, pings := c.rings, c.pings
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := c.await(limited, done); err == nil || ctx.Err() != nil || limited.Err() == nil {
		return err
	}
	err := c.group.Send(ctx, Message{Op: OpPing}.Encode())
	if err == nil {
		err = c.await(ctx, func() bool { return c.pings > pings || c.stalled })
	}
	if err != nil || c.rings == rings {
		return err
	}
	return c.awaitAnswers(ctx, limit, done)
}

// await takes events until done is true.
func (c *client) await(ctx context.Context, done func() bool) error {
	for !done() {
		e, err := c.group.Next(ctx)
		for more := true; more && err == nil; more, err = c.group.TryNext(&e) {
			if e.Kind == cpg.Disconnected || e.Kind == cpg.Lost {
				return e.Err
			}
			c.take(e)
		}
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	return nil
}

func (c *client) take(e cpg.Event) {
	switch m, ok := Decode(e); {
	case e.Kind == cpg.Stalled, e.Kind == cpg.Resumed:
		c.stalled = e.Kind == cpg.Stalled
	case e.Kind == cpg.RingChanged:
		c.rings++
	case ok && m.Op == OpPing && e.From == c.group.Self():
		c.pings++
	case e.Kind == cpg.MembersChanged:
		c.members = e.Members
		maps.DeleteFunc(c.Reports, func(m cpg.Member, _ *policy.Report) bool { return !slices.Contains(e.Members, m) })
	case ok && m.Op == OpReport:
		c.Reports[e.From], c.Settings = m.Reports[0], c.Settings.Merge(m.Reports[0].Settings)
		c.silent = slices.DeleteFunc(c.silent, func(m cpg.Member) bool { return m == e.From })
		for name, s := range m.Reports[0].Services {
			if s.Token != 0 {
				c.holders[name] = e.From
			}
		}
		for _, daemon := range slices.Concat(m.Members, m.Reports[0].Online) {
			if !slices.Contains(c.daemons, daemon) {
				c.daemons = append(c.daemons, daemon)
			}
		}
	case ok && m.Op == OpRemind:
		c.reminders = append(c.reminders, e.From)
	case ok && m.Op == OpAnswer && m.ID == c.request && c.answers != nil:
		c.answers[e.From] = m
	}
	// One that has left this group is about to leave the lock space too. A plan that waited for its report would not last.
	c.Online = slices.DeleteFunc(slices.Clone(c.lock().Online), func(m cpg.Member) bool { return !slices.Contains(c.members, m) })
}

// reports returns all reports, in the order of their members.
func (c *client) reports() []*policy.Report {
	return slices.SortedFunc(maps.Values(c.Reports), func(a, b *policy.Report) int { return CompareMembers(a.Member, b.Member) })
}

// CompareMembers orders members by node and process.
func CompareMembers(a, b cpg.Member) int {
	return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.PID, b.PID))
}

// fresh returns the reports of the daemons that answer.
func (c *client) fresh() []*policy.Report {
	return slices.DeleteFunc(c.reports(), func(r *policy.Report) bool {
		return slices.Contains(c.silent, r.Member)
	})
}

// lock returns the lock space as the daemon in the latest view sees it.
func (c *client) lock() (latest policy.Lock) {
	for _, r := range c.fresh() {
		if latest.State == "" || r.Online != nil && (latest.Online == nil || r.View > latest.View || r.View == latest.View && len(r.Online) < len(latest.Online)) {
			latest = r.Lock
		}
	}
	return latest
}

// ask sends a request, and returns the answers that come within the limit.
func (c *client) ask(ctx context.Context, request Message, limit time.Duration) (map[cpg.Member]Message, error) {
	request.ID = rand.Text()
	c.request, c.answers = request.ID, map[cpg.Member]Message{}
	if err := c.group.Send(ctx, request.Encode()); err != nil {
		return nil, err
	}
	return c.answers, c.awaitAnswers(ctx, limit, func() bool {
		return !slices.ContainsFunc(c.fresh(), func(r *policy.Report) bool { return c.answers[r.Member].Op == "" })
	})
}

// askAll is ask for a request that each daemon must carry out. The error names each that has not.
func (c *client) askAll(ctx context.Context, request Message, limit time.Duration) (map[cpg.Member]Message, error) {
	answers, err := c.ask(ctx, request, limit)
	for _, r := range c.reports() {
		if answer := answers[r.Member]; answer.Op == "" {
			err = errors.Join(err, c.errSilent(r.Member))
		} else if answer.Error != "" {
			for line := range strings.SplitSeq(answer.Error, "\n") {
				err = errors.Join(err, fmt.Errorf("%s: %s", c.label(r.Member.Node), cli.Escape(line)))
			}
		}
	}
	return answers, err
}

func (c *client) errSilent(m cpg.Member) error {
	return fmt.Errorf("the failover on %s does not answer", c.label(m.Node))
}

func (c *client) label(node ipc.NodeID) string { return cli.Escape(c.Nodes.Label(node)) }

// names returns the names of all services, sorted.
func (c *client) names() (names []string) {
	for _, r := range c.Reports {
		names = slices.AppendSeq(names, maps.Keys(r.Services))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (c *client) checkName(name string) error {
	if !slices.Contains(c.names(), name) {
		return fmt.Errorf("no failover on the nodes that this one can reach has a service named %q; failover status lists them", name)
	}
	return nil
}
