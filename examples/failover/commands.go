package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
)

const askLimit = 30 * time.Second

// A status is what the subcommands print.
type status struct {
	Name  string     `json:"name"`
	State string     `json:"state"`
	Node  ipc.NodeID `json:"node,omitzero"`
	// Token is a string in JSON, where a large number would lose digits.
	Token uint64 `json:"token,omitzero,string"`
	// Standby is in the order in which the nodes would take over.
	Standby []ipc.NodeID `json:"standby"`
	Fencing []ipc.NodeID `json:"fencing"`
	// Blocked are the nodes on which a stop has failed.
	Blocked []ipc.NodeID `json:"blocked,omitzero"`
	// Error names the members that are incompatible.
	Error string `json:"error,omitzero"`
}

func (a *asker) print(env *cli.Env, all answers) error {
	s := status{Name: a.name, State: all.state(), Error: all.Error, Standby: []ipc.NodeID{}, Fencing: append([]ipc.NodeID{}, all.Fencing...)}
	for i, m := range all.Queue {
		holds := i == 0 && all.Token != 0
		if holds {
			s.Node, s.Token = m.Node, all.Token
		}
		if all.from[m].Phase == blocked {
			s.Blocked = append(s.Blocked, m.Node)
		} else if !holds {
			s.Standby = append(s.Standby, m.Node)
		}
	}
	if env.JSON {
		return cli.PrintJSON(s)
	}
	var text strings.Builder
	fmt.Fprintf(&text, "name:    %s\nstate:   %s\n", cli.Escape(s.Name), s.State)
	if s.Error != "" {
		fmt.Fprintf(&text, "error:   %s\n", cli.Escape(s.Error))
	}
	if s.Token != 0 {
		fmt.Fprintf(&text, "node:    %s\ntoken:   %d\n", a.label(s.Node), s.Token)
	}
	list := func(title string, nodes []ipc.NodeID) {
		for _, node := range nodes {
			title += " " + a.label(node)
		}
		if len(nodes) > 0 {
			fmt.Fprintln(&text, title)
		}
	}
	list("standby:", s.Standby)
	list("fencing:", s.Fencing)
	list("blocked:", s.Blocked)
	return cli.Printf("%s", text.String())
}

func statusCommand() cli.Command {
	var name string
	return cli.Command{
		Name:  "failover status",
		About: "Says where a service runs, and which nodes stand by.",
		Flags: func(flags *flag.FlagSet) { nameFlag(flags, &name) },
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			if len(args) > 0 {
				return cli.BadUsage("status takes no arguments")
			}
			return withAsker(ctx, env, name, askLimit, func(ctx context.Context, a *asker) error {
				all, err := a.ask(ctx, message{Op: opStatus})
				if err != nil {
					return err
				}
				return a.print(env, all)
			})
		},
	}
}

func moveCommand() cli.Command {
	var name, to string
	var limit time.Duration
	return cli.Command{
		Name:  "failover move",
		About: "Moves a service to a node that stands by, and returns once it runs there.",
		Flags: func(flags *flag.FlagSet) {
			nameFlag(flags, &name)
			flags.StringVar(&to, "to", "", "the `NODE`, by id or name (required)")
			flags.DurationVar(&limit, "timeout", 5*time.Minute, "stop waiting after this `DURATION`; a move that has begun goes on")
		},
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			if len(args) > 0 || to == "" || limit <= 0 {
				return cli.BadUsage("move takes -to, a positive -timeout, and no arguments")
			}
			return withAsker(ctx, env, name, limit, func(ctx context.Context, a *asker) error {
				node, err := cli.FindNode(ctx, a.ipc, to)
				if err != nil {
					return err
				}
				all, err := a.move(ctx, node)
				if err != nil {
					return fmt.Errorf("moving to %s: %w", a.label(node), err)
				}
				return a.print(env, all)
			})
		},
	}
}

// move repeats its request, on which each member does the next step that falls to it.
func (a *asker) move(ctx context.Context, to ipc.NodeID) (answers, error) {
	request := message{Op: opMove, Node: to}
	for pause := 5 * time.Millisecond; ; pause = min(pause+5*time.Millisecond, 250*time.Millisecond) {
		all, err := a.ask(ctx, request)
		arrived := all.Token != 0 && all.Queue[0].Node == to
		switch {
		case err != nil, arrived && all.state() == string(running):
			return all, err
		case all.state() == string(blocked):
			return all, fmt.Errorf("a stop has failed on %s, whose log says why", a.label(all.Queue[0].Node))
		case request.Token == 0:
			if err := a.checkMove(all, to); err != nil {
				return all, err
			}
			request.Token = all.Token
		case all.Token > request.Token && !arrived:
			return all, fmt.Errorf("the service has gone on to %s; the log of %s says why", a.label(all.Queue[0].Node), a.label(to))
		case placeOf(all.Queue, to) < 0:
			return all, errors.New("that node no longer stands by; its log says why")
		}
		time.Sleep(pause)
	}
}

// checkMove refuses a move that would stop the service and not start it on the target.
func (a *asker) checkMove(all answers, to ipc.NodeID) error {
	target := placeOf(all.Queue, to)
	switch {
	case all.Error != "":
		return errors.New(all.Error)
	case all.State != lock.StateGranting.String():
		return fmt.Errorf("nothing can move in the state %q", all.State)
	case target < 0:
		return errors.New("no failover stands by there")
	}
	for _, m := range all.Queue[:target+1] {
		switch answer, answered := all.from[m]; {
		case !answered:
			return fmt.Errorf("the failover on %s does not answer", a.label(m.Node))
		case answer.Phase == blocked:
			return fmt.Errorf("a stop has failed on %s, whose log says why", a.label(m.Node))
		}
	}
	return nil
}

func confirmCommand() cli.Command {
	var name string
	return cli.Command{
		Name: "failover confirm-fenced",
		Args: "NODE",
		About: "Confirms a pending fence by hand, so that the service can start elsewhere.\n" +
			"NODE is an id or a name. Switch that node off first: if it still runs, the service can run twice.",
		Flags: func(flags *flag.FlagSet) { nameFlag(flags, &name) },
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			if len(args) != 1 {
				return cli.BadUsage("confirm-fenced takes one NODE")
			}
			return withAsker(ctx, env, name, askLimit, func(ctx context.Context, a *asker) error {
				node, err := cli.FindNode(ctx, a.ipc, args[0])
				if err != nil {
					return err
				}
				return a.confirm(ctx, node)
			})
		},
	}
}

func (a *asker) confirm(ctx context.Context, node ipc.NodeID) error {
	all, err := a.ask(ctx, message{Op: opStatus})
	if err != nil {
		return err
	}
	for m, answer := range all.from {
		if !slices.Contains(answer.Fencing, node) {
			continue
		}
		all, err := a.ask(ctx, message{Op: opConfirm, Node: node, Member: m, View: answer.View})
		switch answer := all.from[m]; {
		case err != nil:
			return err
		case answer.View == 0:
			return fmt.Errorf("the failover on %s has gone; look at the status, and try again", a.label(m.Node))
		case answer.Error != "":
			return errors.New(answer.Error)
		}
		return nil
	}
	return fmt.Errorf("%s is not waiting to be fenced; the state is %q", a.label(node), all.state())
}
