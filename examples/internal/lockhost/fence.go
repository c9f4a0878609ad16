package lockhost

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/go-corosync/corosync/examples/internal/child"
	"github.com/go-corosync/corosync/ipc"
)

// FenceFlag declares the -fence flag.
func FenceFlag(flags *flag.FlagSet, command *string) {
	flags.Func("fence", "fence a node by running `CMD` through sh -c, with its id in LOCKD_NODE, until that exits with 0", func(text string) error {
		// An unset variable in a start script must not switch fencing off.
		if *command = text; strings.TrimSpace(text) == "" {
			return errors.New("the command is empty; to run without fencing, leave the flag out")
		}
		return nil
	})
}

// fenceWith returns a function that runs the command, or nil if there is none.
func fenceWith(command string) func(context.Context, ipc.NodeID) error {
	if command == "" {
		return nil
	}
	return func(ctx context.Context, node ipc.NodeID) error {
		p, err := child.Command{
			Args:   []string{"/bin/sh", "-c", command},
			Env:    []string{fmt.Sprintf("LOCKD_NODE=%d", node)},
			Stdout: os.Stderr,
		}.Start()
		if err != nil {
			return err
		}
		select {
		case <-p.Done():
		case <-ctx.Done():
		}
		if status := p.Kill(); status != 0 {
			return fmt.Errorf("the command exited with %d", status)
		}
		return nil
	}
}
