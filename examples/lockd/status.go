package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/locks"
)

func statusCommand() cli.Command {
	var path string
	return cli.Command{
		Name:  "status",
		About: "Lists the holders and waiters of all locks in the cluster.",
		Flags: func(flags *flag.FlagSet) { connectFlag(flags, &path) },
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			if len(args) > 0 {
				return cli.BadUsage("status takes no arguments")
			}
			c, err := dial(ctx, path, env.IPC.GiveUpAfter)
			if err != nil {
				return err
			}
			defer c.Close()
			r, err := c.ask(ctx, request{Op: opStatus}, eventStatus, cmp.Or(env.IPC.GiveUpAfter, answerSlack))
			switch {
			case err != nil:
				return err
			case env.JSON:
				return cli.PrintJSON(r.Status)
			}
			names := cli.WatchNames(ctx, env)
			defer names.Close()
			return cli.Printf("%s", describe(cmp.Or(r.Status, new(locks.Status)), names))
		},
	}
}

func describe(s *locks.Status, names *cli.Names) string {
	var text strings.Builder
	fmt.Fprintf(&text, "state:   %s\nview:    %d\nmembers:", s.State, s.View)
	for _, m := range s.Members {
		fmt.Fprintf(&text, " %s/%d", names.Node(m.Node), m.PID)
	}
	for _, m := range s.Awaited {
		fmt.Fprintf(&text, "\nawaited: %s/%d", names.Node(m.Node), m.PID)
	}
	for _, node := range s.Fencing {
		fmt.Fprintf(&text, "\nfencing: %s", names.Node(node))
	}
	if len(s.Locks) == 0 {
		return text.String() + "\nno locks\n"
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\n\nLOCK\tSTATE\tMODE\tNODE\tPID\tTOKEN\n")
	list := func(name, state string, clients []locks.Client) {
		for _, c := range clients {
			token := "-"
			if c.Token != 0 {
				token = fmt.Sprint(c.Token)
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\n", cli.Escape(name), state, c.Mode, names.Node(c.Node), c.PID, token)
		}
	}
	for _, l := range s.Locks {
		list(l.Name, "held", l.Holders)
		list(l.Name, "waiting", l.Waiters)
	}
	_ = table.Flush() // into memory
	return text.String()
}
