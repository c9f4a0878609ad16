// Package cli holds what all commands share: their common flags, their output,
// and their handling of signals and exit codes.
package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/go-corosync/corosync/ipc"
)

// A Command is a program, or a subcommand of one.
type Command struct {
	// Name and Args make up the usage line, and About follows it.
	Name, Args, About string
	// LongRunning puts the time on each of its diagnostics.
	LongRunning bool
	// GiveUp is the default of -give-up.
	GiveUp time.Duration
	// Flags, if not nil, declares the command's own flags.
	Flags func(*flag.FlagSet)
	// Run does the work. Its context ends on SIGINT or SIGTERM.
	Run func(ctx context.Context, env *Env, args []string) error
}

// Env is what the common flags have set up.
type Env struct {
	// IPC has Log as its logger, so that waits are explained on stderr.
	IPC  ipc.Config
	JSON bool
	Log  *slog.Logger

	failOnSignal atomic.Bool
	extension    atomic.Int64 // a time.Duration
}

// QuietIPC is the configuration for connections that log nothing, detect no stalls and
// never give up. The command sees to that elsewhere, usually on its main connection.
func QuietIPC(c ipc.Config) ipc.Config {
	c.Logger, c.GiveUpAfter, c.StallTimeout = slog.New(slog.DiscardHandler), 0, -1
	return c
}

// An Exit is an error that ends a command with this status, and no message.
type Exit int

func (e Exit) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

type usageError struct{ error }

// BadUsage returns an error that ends the command with its usage and status 2.
func BadUsage(problem string) error { return usageError{errors.New(problem)} }

// A refusal ends a command with status 2, but without the usage, which would bury it.
type refusal struct{ error }

// Main runs the command on args and exits: with 0 on success or a signal, 1 on
// failure, and 2 on bad usage or a refusal.
func (c Command) Main(args []string) { os.Exit(c.run(args)) }

func (c Command) run(args []string) int {
	toJournal, _ := journal.StderrIsJournalStream() // After an error it is not.
	env := &Env{Log: slog.New(&logHandler{name: c.Name, timed: c.LongRunning, journal: toJournal})}
	env.IPC.Logger = env.Log
	flags := flag.NewFlagSet(c.Name, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&env.IPC.SocketDir, "socket-dir", "", "look for corosync's sockets in `DIR` only")
	flags.DurationVar(&env.IPC.GiveUpAfter, "give-up", c.GiveUp, "fail after waiting for corosync for this `DURATION`, such as 10s; 0 is never")
	flags.BoolVar(&env.JSON, "json", false, "print one JSON object a line")
	version := flags.Bool("version", false, "print the version and exit")
	if c.Flags != nil {
		c.Flags(flags)
	}

	err := flags.Parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		c.usage(os.Stdout, flags)
		return 0
	case err != nil:
		err = usageError{err}
	case env.IPC.GiveUpAfter < 0:
		err = BadUsage("-give-up must not be negative")
	case *version:
		err = Printf("%s %s\n", c.Name, buildVersion())
	default:
		err = c.runUntilSignal(env, flags.Args())
	}
	if status := Exit(0); err == nil || errors.As(err, &status) {
		return int(status)
	}
	if errors.As(err, new(usageError)) {
		fmt.Fprintf(os.Stderr, "%s: %v\n", c.Name, err)
		c.usage(os.Stderr, flags)
		return 2
	}
	env.Log.Error(err.Error())
	if errors.As(err, new(refusal)) {
		return 2
	}
	return 1
}

func (c Command) usage(w io.Writer, flags *flag.FlagSet) {
	fmt.Fprintf(w, "usage: %s [flags] %s\n\n%s\n\nFlags come before arguments:\n", c.Name, c.Args, c.About)
	flags.SetOutput(w)
	flags.PrintDefaults()
}
