package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/internal/child"
	"github.com/go-corosync/corosync/examples/internal/cli"
)

const (
	// answerSlack is how late the daemon may be with an answer that is due.
	answerSlack = 10 * time.Second
	maxTimeout  = math.MaxUint32 * time.Millisecond
	// cannotRun is flock's exit status for a command that it cannot start.
	cannotRun = 69
)

func runCommand() cli.Command {
	var path string
	var conflict uint
	j := job{want: request{Op: opLock, ID: 1, PID: uint32(os.Getpid()), Recall: true}}
	return cli.Command{
		Name: "run",
		Args: "NAME CMD...",
		About: "Runs CMD under the lock NAME, and exits with its status.\n" +
			"An exclusive lock's fencing token is in LOCKD_TOKEN. If the lock is lost, CMD and all its descendants are killed and the status is 1.",
		Flags: func(flags *flag.FlagSet) {
			connectFlag(flags, &path)
			flags.StringVar(&j.want.Mode, "mode", "", "the lock's `MODE`: "+modeNames+" (default: exclusive)")
			flags.BoolVar(&j.want.Shared, "shared", false, "the same as -mode shared")
			flags.BoolVar(&j.want.Try, "try", false, "fail if the lock is not free")
			flags.Func("timeout", "fail after waiting for the lock for this `DURATION`; 0 is -try (default: never)", j.want.setTimeout)
			flags.UintVar(&conflict, "conflict-exit-code", 1, "exit with `N` if -try or -timeout has not got the lock")
			flags.DurationVar(&j.grace, "grace", defaultGrace, "in a planned stop, give CMD this `DURATION` from SIGTERM to SIGKILL")
		},
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			env.FailOnSignal()
			env.ExtendExit(math.MaxInt64) // The status is CMD's, however long its tree takes to end.
			if conflict > math.MaxUint8 {
				return cli.BadUsage("-conflict-exit-code must be from 0 to 255")
			}
			if err := j.parse(args); err != nil {
				return cli.BadUsage(err.Error())
			}
			j.log = env.Log
			err := j.run(ctx, path, env.IPC.GiveUpAfter)
			switch {
			case errors.As(err, new(deniedError)):
				env.Log.Error(err.Error())
				return cli.Exit(conflict)
			case errors.As(err, new(startError)):
				env.Log.Error(err.Error())
				return cli.Exit(cannotRun)
			}
			return err
		},
	}
}

// parse takes the arguments, and checks them and the flags.
func (j *job) parse(args []string) error {
	if len(args) > 1 && args[1] == "--" {
		args = slices.Delete(args, 1, 2)
	}
	switch {
	case len(args) < 2:
		return errors.New("NAME and CMD are required")
	case strings.HasPrefix(args[1], "-"):
		return fmt.Errorf("%s stands where CMD should; flags come before NAME", args[1])
	case !utf8.ValidString(args[0]):
		return errors.New("the lock's name must be UTF-8")
	case j.grace < 0:
		return errNegativeGrace
	}
	j.want.Name, j.args = args[0], args[1:]
	mode, err := j.want.mode()
	if err != nil {
		return err
	}
	if j.want.Shared && mode != lock.Shared {
		return fmt.Errorf("-shared contradicts -mode %v", mode)
	}
	return checkName(j.want.Name)
}

func (r *request) setTimeout(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || d > maxTimeout {
		return errors.New("it must be a duration such as 10s, from 0 to 49 days")
	}
	r.TimeoutMS, r.Try = uint32((d+time.Millisecond-1)/time.Millisecond), r.Try || d == 0
	return nil
}

// awaitSilence returns when ctx ends, or when the daemon leaves a question unanswered for limit.
// It begins to ask after due. A daemon that does answer may be waiting for a holder or a lease.
func awaitSilence(ctx context.Context, path string, due, limit time.Duration) error {
	for pause := due + time.Second; ; pause = max(min(limit, answerSlack)/2, time.Second) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
		c, err := dial(ctx, path, limit)
		if err == nil { // Any answer will do, and this one costs the daemon least.
			_, err = c.ask(ctx, request{Op: opRenewals, ID: 1}, eventRenewed, limit)
			_ = c.Close()
		}
		if errors.Is(err, errSilent) { // If it has ended, the request's connection tells.
			return err
		}
	}
}

// run waits for the lock, and then runs the command.
func (j *job) run(ctx context.Context, path string, giveUpAfter time.Duration) error {
	if _, err := child.LookPath(j.args[0]); err != nil {
		return startError{err}
	}
	dieOnCtrlC()
	c, err := dial(ctx, path, giveUpAfter)
	if err != nil {
		return err
	}
	defer c.Close()
	waiting, stop := context.WithCancelCause(ctx)
	if j.want.Try || j.want.TimeoutMS > 0 {
		go func() {
			stop(awaitSilence(waiting, path, time.Duration(j.want.TimeoutMS)*time.Millisecond, answerSlack))
		}()
	}
	if giveUpAfter > 0 {
		go func() { stop(awaitSilence(waiting, path, 0, giveUpAfter)) }()
	}
	grant, err := c.ask(waiting, j.want, eventGranted, 0)
	if waiting.Err() != nil && ctx.Err() == nil {
		err = context.Cause(waiting)
	}
	stop(nil)
	if err != nil {
		return fmt.Errorf("did not get the lock %q: %w", j.want.Name, err)
	}
	return j.runLocked(ctx, c, path, grant.Token)
}
