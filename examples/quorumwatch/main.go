// Quorumwatch prints this node's quorum each time it changes. It outlives the
// daemon. With -wait it exits once the node is quorate.
package main

import (
	"context"
	"flag"
	"os"

	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/quorum"
)

type command struct{ wait, allowNoProvider bool }

func main() {
	var c command
	cli.Command{
		Name:        "quorumwatch",
		About:       "Prints this node's quorum each time it changes, through restarts of the daemon.",
		LongRunning: true,
		Flags:       c.declare,
		Run:         c.run,
	}.Main(os.Args[1:])
}

func (c *command) declare(flags *flag.FlagSet) {
	flags.BoolVar(&c.wait, "wait", false, "exit once this node is quorate")
	flags.BoolVar(&c.allowNoProvider, "allow-no-provider", false, "accept a corosync without a quorum provider, which is always quorate")
}

func (c *command) run(ctx context.Context, env *cli.Env, args []string) error {
	if len(args) > 0 {
		return cli.BadUsage("there are no arguments, only flags")
	}
	if c.wait {
		env.FailOnSignal()
	}
	w, err := quorum.Watch(ctx, &quorum.Config{IPC: env.IPC, AllowNoProvider: c.allowNoProvider})
	if err != nil {
		return err
	}
	defer w.Close()

	show := printJSON
	if !env.JSON {
		names := cli.WatchNames(ctx, env)
		defer names.Close()
		show = func(s quorum.State) error { return printText(s, names) }
	}
	for s, err := range w.Events(ctx) {
		if err == nil {
			err = show(s)
		}
		if err != nil || c.wait && s.Status == quorum.Quorate {
			return err
		}
	}
	return nil
}
