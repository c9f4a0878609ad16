// Failover keeps each of a set of services running on exactly one quorate node of a corosync
// cluster. docs/failover.md is its manual.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/examples/failover/internal/node"
	"github.com/go-corosync/corosync/examples/failover/internal/resource"
	"github.com/go-corosync/corosync/examples/internal/cli"
)

const (
	defaultFile  = "/etc/failover/failover.toml"
	corosyncConf = "/etc/corosync/corosync.conf"
	about        = "Keeps each service running on exactly one quorate node."
)

// options has a field that tests replace.
var options = node.Options{Watchdog: openWatchdog}

func main() {
	if strings.HasPrefix(os.Args[0], "(") { // Otherwise systemd and top call the two processes below "exe".
		_ = os.WriteFile("/proc/self/comm", []byte(os.Args[0]), 0)
	}
	resource.RunGuard("failover")
	control.RunReminder()
	commands := append([]cli.Command{serveCommand(), checkCommand()}, control.Commands()...)
	for i, c := range commands {
		commands[i].Run = func(ctx context.Context, env *cli.Env, args []string) error {
			return byLine(env, c.Run(ctx, env, args))
		}
	}
	if len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-") { // CMD must follow -name, so it may have any name.
		cli.Subcommands("failover", about+"\nFor one service without a file, see failover -h.", os.Args[1:], commands...)
	}
	oneServiceCommand(commands).Main(os.Args[1:])
}

// byLine logs an error of several lines, so that each begins as a single one would.
func byLine(env *cli.Env, err error) error {
	if err == nil || !strings.Contains(err.Error(), "\n") {
		return err
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		env.Log.Error(line)
	}
	return cli.Exit(1)
}

func fileFlag(flags *flag.FlagSet) {
	flags.StringVar(&options.Path, "config", defaultFile, "read the services from `FILE`")
}

func daemonFlags(flags *flag.FlagSet) {
	options.Metrics.Flag(flags)
	flags.StringVar(&options.StateDir, "state-dir", "", "keep the settings, the history and the locks' state in `DIR` (default: /var/lib/failover for root, and else ~/.local/state/failover)")
}

func load(args []string) (*config.Config, error) {
	if len(args) > 0 || options.Path == "" {
		return nil, cli.BadUsage("the file is given as -config FILE")
	}
	return config.Load(options.Path)
}

func serveCommand() cli.Command {
	return cli.Command{
		Name: "serve", About: "Runs this node's part of the services in a file.\nSIGHUP has it read the file again.", LongRunning: true,
		Flags: func(flags *flag.FlagSet) { fileFlag(flags); daemonFlags(flags) },
		Run: func(ctx context.Context, env *cli.Env, args []string) (err error) {
			if options.Config, err = load(args); err == nil {
				err = node.Run(ctx, env, options)
			}
			if err != nil { // After a failed start, systemctl status shows this.
				_, _ = daemon.SdNotify(false, "STATUS="+strings.ReplaceAll(err.Error(), "\n", "; "))
			}
			return err
		},
	}
}

func checkCommand() cli.Command {
	return cli.Command{
		Name: "check", About: "Checks a file, and what it needs on this node. It needs no cluster, and starts nothing.", Flags: fileFlag,
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			env.FailOnSignal()
			c, err := load(args)
			if err != nil {
				return err
			}
			nodes, err := config.ReadNodes(corosyncConf)
			if err == nil {
				err = c.CheckNodes(nodes)
			} else if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
				env.Log.Warn("the names of nodes are not checked", "cause", err)
				err = nil
			}
			if c.Watchdog != "" { // Opening it would arm it.
				if missing := provideWatchdog(c.Watchdog, "--dry-run"); missing != nil {
					err = errors.Join(err, fmt.Errorf("%s: %w", options.Path, missing))
				}
			}
			if err := errors.Join(err, c.CheckFence(), node.CheckResources(ctx, c, nodes, env.Log)); err != nil {
				return err
			}
			if env.JSON {
				return cli.PrintJSON(struct {
					Services   int    `json:"services"`
					Protection string `json:"protection"`
				}{len(c.Services), c.Protection()})
			}
			return cli.Printf("%s is good (services: %d, protection: %s)\n", options.Path, len(c.Services), c.Protection())
		},
	}
}

// oneServiceCommand is the short way to write a file with one service.
func oneServiceCommand(others []cli.Command) cli.Command {
	var read func([]string) (*config.Config, error)
	return cli.Command{
		Name: "failover", Args: "[CMD...]", LongRunning: true,
		About: about + "\nWith -name it runs one service, made of addresses, OCF resources and CMD; start it on each node.\n\n" +
			"These commands have a -h of their own:\n" + cli.Summaries(others),
		Flags: func(flags *flag.FlagSet) { read = config.Flags(flags); daemonFlags(flags) },
		Run: func(ctx context.Context, env *cli.Env, args []string) (err error) {
			if options.Config, err = read(args); err != nil {
				return err
			}
			return byLine(env, node.Run(ctx, env, options))
		},
	}
}
