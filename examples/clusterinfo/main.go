// Clusterinfo prints the state of a corosync cluster as one node sees it: the
// configured nodes with their votes and links, quorum, the groups, and whether
// the daemon was lately not scheduled. It prints what it can get even when some
// of corosync's services do not answer. With -metrics it keeps running, as an
// exporter for Prometheus.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"math"
	"os"
	"time"

	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/metrics"
)

// defaultTimeout is the default of -give-up. Whoever runs this command is usually
// looking at something that hangs already.
const defaultTimeout = 3 * time.Second

func main() {
	var prefix *string
	var addr metrics.Addr
	var flagSet *flag.FlagSet
	cli.Command{
		Name: "clusterinfo", GiveUp: defaultTimeout,
		About: "Prints every configured node with its votes and links, quorum, and the groups.\n" +
			"If one of corosync's services does not answer, it prints the rest and exits with 1.\n" +
			"With -metrics it prints nothing, keeps running, and gives up on corosync only if -give-up is given.",
		Flags: func(flags *flag.FlagSet) {
			flagSet = flags
			addr.Flag(flags)
			flags.Lookup("give-up").Usage = "wait this `DURATION` for each of corosync's services; 0 is for ever"
			flags.Func("keys", "print only the cmap keys that begin with `PREFIX`; \"stats.\" leads to the statistics, without those of connections", func(s string) error {
				prefix = &s
				return nil
			})
		},
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			if len(args) > 0 {
				return cli.BadUsage("there are no arguments, only flags")
			}
			if addr != "" {
				if prefix != nil || env.JSON {
					return cli.BadUsage("-metrics goes with neither -keys nor -json")
				}
				given := false
				if flagSet.Visit(func(f *flag.Flag) { given = given || f.Name == "give-up" }); !given {
					env.IPC.GiveUpAfter = 0
				}
				return serveMetrics(ctx, env, addr)
			}
			timeout := cmp.Or(env.IPC.GiveUpAfter, math.MaxInt64)
			// Each wait ends in an error that explains it, so it need not be logged.
			env.IPC = cli.QuietIPC(env.IPC)
			if prefix != nil {
				return printKeys(ctx, env, timeout, *prefix)
			}
			return printCluster(ctx, env, timeout)
		},
	}.Main(os.Args[1:])
}

func printCluster(ctx context.Context, env *cli.Env, timeout time.Duration) error {
	f := queryCluster(ctx, env.IPC, timeout)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var err error
	switch r := newReport(f); {
	case r.empty():
		return errors.New(f.failures[0]) // the others only repeat it
	case env.JSON:
		err = cli.PrintJSON(r)
	default:
		err = cli.Printf("%s", r.text(time.Now()))
	}
	for _, failure := range f.failures {
		env.Log.Warn(failure)
	}
	if err == nil && len(f.failures) > 0 {
		err = errors.New("the report is incomplete")
	}
	return err
}
