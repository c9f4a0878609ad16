// Failover keeps a service running on exactly one quorate node of a corosync
// cluster. docs/failover.md is its manual.
package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/failover/internal/resource"
	"github.com/go-corosync/corosync/examples/internal/child"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
)

// A prefix and a service's name make the names of its two groups: that of its lock,
// and that in which the subcommands ask.
const lockPrefix, controlPrefix = "failover/", "failover:"

const maxName = cpg.MaxNameBytes - len(lockPrefix)

var errName = cli.BadUsage(fmt.Sprintf("-name is required, and has at most %d bytes", maxName))

var subcommands = map[string]func() cli.Command{"status": statusCommand, "move": moveCommand, "confirm-fenced": confirmCommand}

func main() {
	resource.RunGuard("failover")
	// CMD cannot come first, since it must follow -name. So it may have any name.
	if len(os.Args) > 1 && subcommands[os.Args[1]] != nil {
		subcommands[os.Args[1]]().Main(os.Args[2:])
	}
	serviceCommand().Main(os.Args[1:])
}

func serviceCommand() cli.Command {
	s := new(service)
	memberships := make(chan *lockhost.Membership)
	config := lockhost.Config{Holder: memberships, Grace: time.Second}
	return cli.Command{
		Name: "failover",
		Args: "[CMD...]",
		About: "Keeps a service, made of OCF resources and CMD, running on exactly one quorate node.\n" +
			"Start it with the same -name on each node that may run the service.\n" +
			"Without -fence, a service that takes over 2 s to stop can run twice for a while.\n\n" +
			"These work on any node, and have a -h of their own:\n" +
			"  failover status -name NAME\n  failover move -name NAME -to NODE\n  failover confirm-fenced -name NAME NODE",
		LongRunning: true,
		Flags: func(flags *flag.FlagSet) {
			nameFlag(flags, &s.name)
			s.group.Flags(flags)
			lockhost.FenceFlag(flags, &config.Fence)
			flags.StringVar(&config.Dir, "state-dir", "", "keep the tokens' high-water mark and the record of holders in `DIR`")
			flags.IntVar(&s.maxFailures, "max-failures", 3, "hand over when the service has failed `N` times in a row")
			flags.DurationVar(&s.stableAfter, "stable-after", time.Minute, "forget earlier failures once the service has run for this `DURATION`")
			flags.DurationVar(&s.delay, "delay", 500*time.Millisecond, "wait for this `DURATION` before each start, except after a move")
		},
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			s.group.Command, s.canFence, config.Group = args, config.Fence.Command != "", lockPrefix+s.name
			if err := s.checkUsage(); err != nil {
				return err
			}
			env.ExtendExit(math.MaxInt64) // Each step of a stop has a limit of its own.
			s.report = lockhost.NewReporter(env)
			defer s.report.Close()
			if err := s.group.Open(ctx, env.IPC.SocketDir, s.name, s.report.Log); err != nil {
				return err
			}
			s.member = lockhost.NewMember(env, config, s.report)
			return s.run(ctx, memberships, cli.QuietIPC(env.IPC))
		},
	}
}

func nameFlag(flags *flag.FlagSet, name *string) {
	flags.StringVar(name, "name", "", "the service's `NAME` (required)")
}

func (s *service) checkUsage() error {
	switch g := &s.group; {
	case s.name == "" && len(g.Command) > 0:
		return cli.BadUsage(fmt.Sprintf("-name is required before CMD, which here is %q; the subcommands are status, move and confirm-fenced, and come first", g.Command[0]))
	case s.name == "" || len(s.name) > maxName:
		return errName
	case s.maxFailures < 1 || s.stableAfter < 0 || s.delay < 0 || g.Grace < 0:
		return cli.BadUsage("-max-failures must be at least 1, and durations must not be negative")
	case g.MonitorEvery <= 0:
		return cli.BadUsage("-monitor-every must be positive")
	case len(g.Command) == 0 && (len(g.Agents) == 0 || g.StopCommand != ""):
		return cli.BadUsage("CMD is missing")
	case len(g.Command) == 0:
		return nil
	}
	program := s.group.Command[0]
	_, err := child.LookPath(program)
	if err != nil && subcommands[program] != nil {
		return fmt.Errorf("%w; a subcommand comes before the flags, as in: failover %s -name NAME", err, program)
	}
	return err
}
