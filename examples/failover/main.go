// Failover keeps a command running on exactly one quorate node of a corosync
// cluster. docs/lockd.md is its manual.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
)

// groupPrefix and a service's name make its group's name.
const groupPrefix, maxName = "failover/", 128 - len("failover/")

func main() {
	var s service
	var config lockhost.Config
	cli.Command{
		Name: "failover",
		Args: "CMD...",
		About: "Keeps CMD running on exactly one quorate node. Start it with the same -name on each node that may run CMD.\n" +
			"Without -fence, CMD can run on both sides of a partition for a while.",
		Flags: func(flags *flag.FlagSet) {
			flags.StringVar(&s.name, "name", "", "the service's `NAME` (required)")
			lockhost.FenceFlag(flags, &config.Fence)
			flags.StringVar(&config.Dir, "state-dir", "", "keep the tokens' high-water mark and the record of holders in `DIR`")
			flags.IntVar(&s.maxFailures, "max-failures", 3, "hand over when CMD has ended `N` times in a row")
			flags.DurationVar(&s.stableAfter, "stable-after", time.Minute, "forget earlier failures once CMD has run for this `DURATION`")
			flags.DurationVar(&s.delay, "delay", 500*time.Millisecond, "wait for this `DURATION` before each start")
		},
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			switch {
			case s.name == "" || len(s.name) > maxName:
				return cli.BadUsage(fmt.Sprintf("-name is required, and has at most %d bytes", maxName))
			case len(args) == 0:
				return cli.BadUsage("CMD is missing")
			case s.maxFailures < 1 || s.stableAfter < 0 || s.delay < 0:
				return cli.BadUsage("-max-failures must be at least 1, and durations must not be negative")
			}
			if _, err := exec.LookPath(args[0]); err != nil {
				return err
			}
			s.args, s.report = args, lockhost.NewReporter(env)
			defer s.report.Close()
			config.Group = groupPrefix + s.name
			return s.run(ctx, lockhost.NewMember(env, config, s.report))
		},
	}.Main(os.Args[1:])
}
