package lockhost

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/ipc"
)

// Fence is what a command's flags say about fencing.
type Fence struct {
	// Command is run by the shell. If it is empty, nobody is fenced.
	Command string
	// Timeout bounds each try. If it is zero, the limit grows with each try that exceeds it.
	Timeout time.Duration
	// Delay is the unit of the waits under two_node.
	Delay time.Duration
	// StartupGrace is how long absent nodes may take to boot.
	StartupGrace time.Duration
}

// FenceFlag declares -fence, and the flags that go with it.
func FenceFlag(flags *flag.FlagSet, f *Fence) {
	flags.Func("fence", "fence a node by running `CMD` through sh -c, with LOCKD_NODE and LOCKD_NODE_NAME set, until that exits with 0", func(text string) error {
		// An unset variable in a start script must not switch fencing off.
		if f.Command = text; strings.TrimSpace(text) == "" {
			return errors.New("the command is empty; to run without fencing, leave the flag out")
		}
		return nil
	})
	flags.Func("fence-timeout", "kill the fence command after this `DURATION`, and try again (default: 1m, doubled each time)", func(text string) (err error) {
		if f.Timeout, err = time.ParseDuration(text); err == nil && f.Timeout <= 0 {
			return errors.New("it must be positive")
		}
		return err
	})
	wait := func(d *time.Duration) func(string) error {
		return func(text string) (err error) {
			if *d, err = time.ParseDuration(text); err == nil && *d < 0 {
				return errors.New("it must not be negative")
			}
			return err
		}
	}
	f.Delay, f.StartupGrace = 10*time.Second, time.Minute
	flags.Func("fence-delay", "under two_node, the side of a split that holds no lock waits at least this `DURATION` before it fences (default 10s)", wait(&f.Delay))
	flags.Func("startup-grace", "at a first start, give absent nodes this `DURATION` to boot before they are fenced (default 1m)", wait(&f.StartupGrace))
}

// Configure sets the fields that concern fencing, given what carries a fence out.
func (f Fence) Configure(c *lock.Config, command func(context.Context, ipc.NodeID) error) {
	c.Fence, c.FenceDelay, c.StartupGrace = command, cmp.Or(f.Delay, -1), cmp.Or(f.StartupGrace, -1)
	if f.Timeout > 0 {
		c.Fence = func(ctx context.Context, node ipc.NodeID) error {
			ctx, cancel := context.WithTimeoutCause(ctx, f.Timeout, fmt.Errorf("the command did not finish within %v", f.Timeout))
			defer cancel()
			return command(ctx, node)
		}
	}
}

// firstWord matches a command that begins with a plain word, after any plain assignments.
// A word before a parenthesis is the name of a new function.
var firstWord = regexp.MustCompile(`^\s*(?:[A-Za-z_]\w*=[\w./:,@+-]*[ \t]+)*([\w./][\w./+-]*)(?:[ \t]*(?:$|[;&|\n])|[ \t]+[^ \t(\\])`)

// CheckFenceCommand looks for mistakes in a fence command, and does not run it.
func CheckFenceCommand(command string) error {
	// The shell's own message is left out, since it quotes the command.
	if err := exec.Command("/bin/sh", "-n", "-c", command).Run(); err != nil {
		return fmt.Errorf("sh -n does not accept the fence command (%w); check its quotes and brackets", err)
	}
	// A command can work without its first word if it has a PATH of its own, or an alternative.
	match := firstWord.FindStringSubmatch(command)
	if match == nil || strings.Contains(match[0], "PATH=") || strings.Contains(command, "||") {
		return nil
	}
	// For a path, command -v does not ask whether it can be run.
	const found = `case $1 in */*) test -f "$1" && test -x "$1";; *) command -v "$1";; esac`
	if exec.Command("/bin/sh", "-c", found, "sh", match[1]).Run() != nil {
		return fmt.Errorf("the fence command begins with %q, which is not found or not executable; correct it, or give its whole path", match[1])
	}
	return nil
}
