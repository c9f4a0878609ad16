package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"strconv"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
)

func confirmCommand() cli.Command {
	var path string
	return cli.Command{
		Name: "confirm-fenced",
		Args: "NODE",
		About: "Confirms a pending fence by hand, so that locks are granted again.\n" +
			"NODE is an id or a name. Switch that node off first: if it still runs, a lock can have two holders.",
		Flags: func(flags *flag.FlagSet) { connectFlag(flags, &path) },
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			env.FailOnSignal()
			if len(args) != 1 {
				return cli.BadUsage("confirm-fenced takes one NODE")
			}
			node, err := findNode(ctx, env.IPC, args[0])
			if err != nil {
				return err
			}
			c, err := dial(ctx, path, env.IPC.GiveUpAfter)
			if err != nil {
				return err
			}
			defer c.Close()
			_, err = c.ask(ctx, request{Op: opConfirmFenced, ID: 1, Node: node}, eventConfirmed, answerSlack)
			return err
		},
	}
}

// findNode takes an id as it is, since the node may have left the configuration.
func findNode(ctx context.Context, config ipc.Config, name string) (ipc.NodeID, error) {
	if id, err := strconv.ParseUint(name, 10, 32); err == nil {
		return ipc.NodeID(id), nil
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(config.GiveUpAfter, answerSlack))
	defer cancel()
	c, err := cmap.Open(ctx, &config)
	if err != nil {
		return 0, err
	}
	defer c.Close()
	nodes, err := c.Nodes(ctx)
	if err != nil {
		return 0, err
	}
	for _, n := range nodes {
		if n.Label() == name {
			return n.ID, nil
		}
	}
	return 0, fmt.Errorf("no configured node is named %q; give its id", name)
}

func (s *session) confirmFenced(r request) error {
	ms := s.member.Current()
	if ms == nil {
		return errNotJoined
	}
	ctx, cancel := context.WithTimeout(s.ctx, answerSlack/2)
	defer cancel()
	if err := ms.ConfirmFenced(ctx, r.Node); err != nil {
		return err
	}
	s.out.send(reply{ID: r.ID, Event: eventConfirmed})
	return nil
}
