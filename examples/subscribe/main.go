// Subscribe joins a corosync group and prints its events. It outlives the
// daemon, and leaves the group on SIGINT or SIGTERM. With -passive it shows the
// members without joining.
package main

import (
	"context"
	"flag"
	"os"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/internal/cli"
)

// A printer writes one event. Self is zero if this process is no member.
type printer func(e cpg.Event, self cpg.Member) error

func main() {
	var group cli.GroupFlag
	var passive bool
	cli.Command{
		Name:        "subscribe",
		Args:        "GROUP",
		About:       "Joins a corosync group and prints its events, through restarts of the daemon.",
		LongRunning: true,
		Flags: func(flags *flag.FlagSet) {
			group.Declare(flags)
			flags.BoolVar(&passive, "passive", false, "show only the members, without joining, so that they notice nothing")
		},
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			if len(args) > 1 {
				return cli.BadUsage("only one GROUP can be given, after the flags")
			}
			name, err := group.Name(args)
			if err != nil {
				return err
			}
			cli.WarnIfUnquoted(env, name)
			if passive {
				cli.WarnIfNULIsMissing(env, name)
			} else if err := group.CheckJoin(env, name); err != nil {
				return err
			}
			show := printJSON
			if !env.JSON {
				names := cli.WatchNames(ctx, env)
				defer names.Close()
				show = textPrinter{names}.print
			}
			if passive {
				return watchMembers(ctx, env, name, show)
			}
			return subscribe(ctx, env, name, show)
		},
	}.Main(os.Args[1:])
}

func subscribe(ctx context.Context, env *cli.Env, name string, show printer) error {
	g, err := cpg.Join(ctx, name, &cpg.Config{IPC: env.IPC})
	if err != nil {
		return err
	}
	defer g.Close()

	// The leave must not depend on the loop below, which a full pipe can block.
	leaving, cancel := cli.GraceContext(ctx)
	defer cancel()
	left := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(left)
		if err := g.Leave(leaving); err != nil {
			env.Log.Warn("could not leave cleanly", "cause", err)
		}
	})
	defer func() {
		if !stop() {
			<-left
		}
	}()

	for e, err := range g.Events(context.WithoutCancel(ctx)) {
		if err == nil {
			err = show(e, g.Self())
		}
		if err != nil {
			return err
		}
	}
	return nil
}
