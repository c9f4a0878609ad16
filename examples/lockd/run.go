package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/go-corosync/corosync/examples/internal/child"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/locks"
)

const (
	// termGrace is how long a command has between SIGTERM and SIGKILL.
	termGrace = 1200 * time.Millisecond
	// answerSlack is how late the daemon may be with an answer that is due.
	answerSlack = 10 * time.Second
	// releaseWait bounds the wait for the release to go round the cluster.
	releaseWait = 500 * time.Millisecond

	maxTimeout = math.MaxUint32 * time.Millisecond
)

func runCommand() cli.Command {
	var path string
	want := request{Op: opLock, ID: 1, PID: uint32(os.Getpid())}
	return cli.Command{
		Name: "run",
		Args: "NAME CMD...",
		About: "Runs CMD under the lock NAME, and exits with its status.\n" +
			"An exclusive lock's fencing token is in LOCKD_TOKEN. If the lock is lost, CMD's process group is killed and the status is 1.",
		Flags: func(flags *flag.FlagSet) {
			connectFlag(flags, &path)
			flags.BoolVar(&want.Shared, "shared", false, "admit other shared holders")
			flags.BoolVar(&want.Try, "try", false, "fail if the lock is not free")
			flags.Func("timeout", "fail after waiting for the lock for this `DURATION`; 0 is -try (default: never)", want.setTimeout)
		},
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			if len(args) < 2 {
				return cli.BadUsage("NAME and CMD are required")
			}
			want.Name = args[0]
			if err := locks.CheckName(want.Name); err != nil {
				return cli.BadUsage(err.Error())
			}
			if !utf8.ValidString(want.Name) {
				return cli.BadUsage("the lock's name must be UTF-8")
			}
			if _, err := exec.LookPath(args[1]); err != nil {
				return err
			}
			c, err := dial(ctx, path, env.IPC.GiveUpAfter)
			if err != nil {
				return err
			}
			defer c.Close()
			return runLocked(ctx, c, want, args[1:])
		},
	}
}

func (r *request) setTimeout(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || d > maxTimeout {
		return errors.New("it must be a duration such as 10s, from 0 to 49 days")
	}
	r.TimeoutMS, r.Try = uint32((d+time.Millisecond-1)/time.Millisecond), r.Try || d == 0
	return nil
}

func runLocked(ctx context.Context, c *client, want request, args []string) error {
	var limit time.Duration
	if want.Try || want.TimeoutMS > 0 {
		limit = time.Duration(want.TimeoutMS)*time.Millisecond + answerSlack
	}
	grant, err := c.ask(ctx, want, eventGranted, limit)
	if err != nil {
		return fmt.Errorf("did not get the lock %q: %w", want.Name, err)
	}
	// While the command runs, any word from the daemon is bad news.
	news := make(chan error, 1)
	go func() {
		r, err := c.receive()
		if err == nil {
			err = errors.New(r.Error)
		}
		news <- err
	}()

	p, err := start(c, grant.Token, args)
	if err != nil {
		return err
	}
	var overdue <-chan time.Time
	for signalled := ctx.Done(); ; {
		select {
		case err := <-news:
			p.Kill()
			return fmt.Errorf("lost the lock %q, and killed the command: %w", want.Name, err)
		case <-signalled:
			p.Signal(syscall.SIGTERM)
			signalled, overdue = nil, time.After(termGrace)
		case <-overdue:
			p.Signal(syscall.SIGKILL)
		case <-p.Done():
			// Closing would do, but then the caller's next try could find the lock taken.
			if c.send(request{Op: opUnlock, ID: want.ID}) == nil {
				select {
				case <-news:
				case <-time.After(releaseWait):
				}
			}
			return cli.Exit(p.Wait())
		}
	}
}

func start(c *client, token uint64, args []string) (*child.Process, error) {
	// If this program is killed, the lock lasts until the command is dead.
	hold, err := c.file()
	if err != nil {
		return nil, err
	}
	defer hold.Close()
	cmd := child.Command{Args: args, Stdin: os.Stdin, Stdout: os.Stdout, Hold: hold}
	if token != 0 {
		cmd.Env = []string{fmt.Sprintf("LOCKD_TOKEN=%d", token)}
	} else if err := os.Unsetenv("LOCKD_TOKEN"); err != nil { // that of an outer lock
		return nil, err
	}
	return cmd.Start()
}
