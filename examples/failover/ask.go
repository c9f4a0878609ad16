package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
)

// An asker puts a subcommand's requests to the members of a service.
type asker struct {
	name    string
	ipc     ipc.Config
	nodes   cmap.NodeList
	client  *cpg.Client
	control *cpg.Group
}

// answers are what the members have said to one request.
type answers struct {
	from map[cli.Member]message
	// message is the holder's answer, or else one from the latest view.
	message
}

// withAsker runs f, for at most the limit.
func withAsker(ctx context.Context, env *cli.Env, name string, limit time.Duration, f func(context.Context, *asker) error) error {
	if name == "" || len(name) > maxName {
		return errName
	}
	env.FailOnSignal()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	config := env.IPC
	config.GiveUpAfter = cmp.Or(config.GiveUpAfter, answerLimit)
	keys, err := cmap.Open(ctx, &config)
	if err != nil {
		return err
	}
	defer keys.Close()
	a := &asker{name: name, ipc: config}
	if a.nodes, err = keys.Nodes(ctx); err != nil {
		return err
	}
	if a.client, err = cpg.Open(ctx, &config); err != nil {
		return err
	}
	defer a.client.Close()
	if a.control, err = cpg.Join(ctx, controlPrefix+name, &cpg.Config{IPC: config}); err != nil {
		return err
	}
	defer a.control.Close()
	if err = f(ctx, a); errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("gave up after %v: %w", limit, err)
	}
	return err
}

// ask sends a request, and collects the answers of the members that listen.
func (a *asker) ask(ctx context.Context, request message) (all answers, err error) {
	members, err1 := a.client.Members(ctx, lockPrefix+a.name)
	listeners, err2 := a.client.Members(ctx, controlPrefix+a.name)
	if err := cmp.Or(err1, err2); err != nil {
		return all, err
	}
	var awaited []cpg.Member
	for _, m := range members {
		if slices.Contains(listeners, m) {
			awaited = append(awaited, m)
		}
	}
	switch {
	case len(members) == 0:
		return all, fmt.Errorf("no failover named %q runs on the nodes that this one can reach", a.name)
	case len(awaited) == 0:
		return all, fmt.Errorf("no failover named %q takes requests: the one on %s is only starting, or its release is too old", a.name, a.label(members[0].Node))
	}
	request.ID = rand.Text()
	if err := send(ctx, a.control, request); err != nil {
		return all, err
	}
	if all.from, err = a.collect(ctx, request, awaited); err != nil {
		return all, err
	}
	for m, answer := range all.from {
		holds := answer.Token != 0 && answer.Queue[0] == m
		if all.Op == "" || answer.View > all.View || answer.View == all.View && (answer.Token > all.Token || answer.Token == all.Token && holds) {
			all.message = answer
		}
	}
	return all, nil
}

// collect returns at least one answer, or an error. After the first, the others have a time limit.
func (a *asker) collect(ctx context.Context, request message, awaited []cpg.Member) (map[cli.Member]message, error) {
	from := map[cli.Member]message{}
	for waiting := ctx; len(awaited) > 0; {
		e, err := a.control.Next(waiting)
		switch {
		case err != nil && ctx.Err() == nil && waiting.Err() != nil:
			return from, nil
		case err != nil:
			return nil, fmt.Errorf("no answer from the processes %v: %w", awaited, err)
		case e.Kind == cpg.Disconnected, e.Kind == cpg.Lost:
			return nil, e.Err
		}
		for _, left := range e.Left {
			awaited = slices.DeleteFunc(awaited, func(m cpg.Member) bool { return m == left.Member })
		}
		answer, ok := decode(e)
		if !ok || answer.Op != opAnswer || answer.ID != request.ID || answer.Token != 0 && len(answer.Queue) == 0 {
			continue
		}
		from[cli.Member(e.From)] = answer
		awaited = slices.DeleteFunc(awaited, func(m cpg.Member) bool { return m == e.From })
		if waiting == ctx && (request.Op != opConfirm || request.Member == cli.Member(e.From)) {
			var cancel context.CancelFunc
			waiting, cancel = context.WithTimeout(ctx, answerLimit)
			defer cancel()
		}
	}
	if len(from) == 0 {
		return nil, errors.New("the members have gone before they could answer")
	}
	return from, nil
}

// state returns the service's state, as the manual lists them.
func (all answers) state() string {
	switch {
	case all.State != lock.StateGranting.String() && (all.Token == 0 || all.State != lock.StateFencing.String()):
		return all.State
	case all.Token == 0:
		return "stopped"
	}
	return string(cmp.Or(all.from[all.Queue[0]].Phase, "unknown"))
}

func (a *asker) label(node ipc.NodeID) string { return cli.Escape(a.nodes.Label(node)) }
