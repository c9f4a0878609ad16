package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/internal/child"
	"github.com/go-corosync/corosync/examples/internal/cli"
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
			if len(args) > 1 && args[1] == "--" {
				args = slices.Delete(args, 1, 2)
			}
			if len(args) < 2 {
				return cli.BadUsage("NAME and CMD are required")
			}
			if strings.HasPrefix(args[1], "-") {
				return cli.BadUsage(fmt.Sprintf("%s stands where CMD should; flags come before NAME", args[1]))
			}
			want.Name = args[0]
			if err := checkName(want.Name); err != nil {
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

func checkName(name string) error {
	if name == "" || len(name) > lock.MaxNameBytes {
		return fmt.Errorf("the lock's name has %d bytes, and must have 1 to %d", len(name), lock.MaxNameBytes)
	}
	return nil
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
	// Any further reply from the daemon means that the lock is lost, unless it
	// confirms the unlock.
	outcome := make(chan error, 1)
	go func() {
		r, err := c.receive()
		if err == nil && r.Event != eventReleased {
			err = lostError(r.Error)
		}
		outcome <- err
	}()

	p, err := start(c, grant.Token, args)
	if err != nil {
		return err
	}
	for signalled := ctx.Done(); ; {
		select {
		case err := <-outcome:
			p.Kill()
			return fmt.Errorf("lost the lock %q, and killed the command: %w", want.Name, err)
		case <-signalled:
			p.Stop()
			signalled = nil
		case <-p.Done():
			if err := release(c, want.ID, outcome); err != nil {
				return fmt.Errorf("lost the lock %q, perhaps before the command ended with status %d: %w", want.Name, p.Wait(), err)
			}
			return cli.Exit(p.Wait())
		}
	}
}

// A lostError is the daemon's reason for taking a lock away.
type lostError string

func (e lostError) Error() string { return string(e) }

// release unlocks, and returns an error if the lock had been lost by then. Closing
// would free it too, but then the caller's next try could find it taken.
func release(c *client, id uint64, outcome <-chan error) error {
	unsent := c.send(request{Op: opUnlock, ID: id})
	select {
	case err := <-outcome:
		if unsent != nil || errors.As(err, new(lostError)) {
			return err
		}
	case <-time.After(releaseWait):
	}
	return unsent
}

func start(c *client, token uint64, args []string) (*child.Process, error) {
	// If this program is killed, the lock lasts until the command is dead.
	hold, err := c.file()
	if err != nil {
		return nil, err
	}
	defer hold.Close()
	cmd := child.Command{Args: args, Stdin: os.Stdin, Stdout: os.Stdout, Hold: hold, Grace: termGrace, Foreground: true}
	if token != 0 {
		cmd.Env = []string{fmt.Sprintf("LOCKD_TOKEN=%d", token)}
	} else if err := os.Unsetenv("LOCKD_TOKEN"); err != nil { // that of an outer lock
		return nil, err
	}
	return cmd.Start()
}
