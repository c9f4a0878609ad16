package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
)

// A status is the service as one daemon sees it.
type status struct {
	State   string       `json:"state"`
	View    view.ID      `json:"view"`
	Members []cli.Member `json:"members"`
	// Error explains the states incompatible, waiting and failing.
	Error string `json:"error,omitzero"`
	// Awaited are the processes that hold up the next view, once that is overdue.
	Awaited []cli.Member `json:"awaited,omitzero"`
	// Excluded are the former members that were left out, because they do not answer.
	Excluded []cli.Member `json:"excluded,omitzero"`
	// Silent are the members that have stopped renewing their lease.
	Silent []cli.Member `json:"silent,omitzero"`
	// Fencing are the nodes that have yet to be fenced.
	Fencing []ipc.NodeID `json:"fencing"`
	// Locks are sorted by name.
	Locks []lockStatus `json:"locks"`
}

// A lockStatus is a name's holders, and its waiters in their order.
type lockStatus struct {
	Name string `json:"name"`
	// NameBytes is set if the name is not UTF-8, which a Go program can choose.
	NameBytes []byte        `json:"name_base64,omitzero"`
	Holders   []claimStatus `json:"holders"`
	Waiters   []claimStatus `json:"waiters"`
}

// A claimStatus is a holder or a waiter.
type claimStatus struct {
	cli.Member
	Mode string `json:"mode"`
	// Token is a string in JSON, where a large number would lose digits.
	Token uint64 `json:"token,omitzero,string"`
}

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
			return cli.Printf("%s", describe(cmp.Or(r.Status, new(status)), names))
		},
	}
}

func describe(s *status, names *cli.Names) string {
	var text strings.Builder
	fmt.Fprintf(&text, "state:   %s\nview:    %d\nmembers:", s.State, s.View)
	for _, m := range s.Members {
		fmt.Fprintf(&text, " %s", names.Member(m))
	}
	if s.Error != "" {
		fmt.Fprintf(&text, "\nerror:   %s", cli.Escape(s.Error))
	}
	for _, m := range s.Awaited {
		fmt.Fprintf(&text, "\nawaited: %s", names.Member(m))
	}
	for _, m := range s.Excluded {
		fmt.Fprintf(&text, "\nwithout: %s", names.Member(m))
	}
	for _, m := range s.Silent {
		fmt.Fprintf(&text, "\nsilent:  %s", names.Member(m))
	}
	for _, node := range s.Fencing {
		fmt.Fprintf(&text, "\nfencing: %s", names.Node(node))
	}
	switch {
	case s.State != lock.StateGranting.String():
		text.WriteString("\nthere may be locks that this node does not know of")
	case len(s.Locks) == 0:
		text.WriteString("\nno locks")
	}
	if len(s.Locks) == 0 {
		return text.String() + "\n"
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\n\nLOCK\tSTATE\tMODE\tNODE\tPID\tTOKEN\n")
	list := func(name, state string, clients []claimStatus) {
		for _, c := range clients {
			token := "-"
			if c.Token != 0 {
				token = fmt.Sprint(c.Token)
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\n", cli.Escape(name), state, c.Mode, names.Node(c.Node), c.PID, token)
		}
	}
	for _, l := range s.Locks {
		name := cmp.Or(string(l.NameBytes), l.Name)
		list(name, "held", l.Holders)
		list(name, "waiting", l.Waiters)
	}
	_ = table.Flush() // into memory
	return text.String()
}
