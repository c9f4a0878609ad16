package lockhost

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/examples/internal/child"
	"github.com/go-corosync/corosync/ipc"
)

const defaultFenceTimeout, defaultFenceDelay = time.Minute, 10 * time.Second

// Fence is what a command's flags say about fencing.
type Fence struct {
	// Command is run by the shell. If it is empty, nobody is fenced.
	Command string
	// Timeout bounds each try. If it is zero, the limit grows with each try that exceeds it.
	Timeout time.Duration
	// Delay is the unit of the waits under two_node.
	Delay time.Duration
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
	f.Delay = defaultFenceDelay
	flags.Func("fence-delay", "under two_node, the side of a split that holds no lock waits at least this `DURATION` before it fences (default 10s)", func(text string) (err error) {
		if f.Delay, err = time.ParseDuration(text); err == nil && f.Delay < 0 {
			return errors.New("it must not be negative")
		}
		return err
	})
}

// A fencer runs the fence command.
type fencer struct {
	Fence
	ipc   ipc.Config
	log   *slog.Logger
	holds func() bool // whether this member holds a lock

	mu      sync.Mutex
	names   map[ipc.NodeID]string // It keeps those of nodes that have left the configuration.
	pending map[context.Context]*tries
}

// tries is what the tries of one fence share. Package lock gives them one context.
type tries struct {
	waited bool
	limit  time.Duration
}

// fence is the Fence of package lock's Config.
func (f *fencer) fence(ctx context.Context, node ipc.NodeID) error {
	t := f.triesOf(ctx)
	if twoNode := f.readConfig(ctx); twoNode && !t.waited {
		if err := f.waitUnderTwoNode(ctx, node); err != nil {
			return err
		}
		t.waited = true
	}
	p, err := child.Command{
		Args:   []string{"/bin/sh", "-c", f.Command},
		Env:    []string{fmt.Sprintf("LOCKD_NODE=%d", node), "LOCKD_NODE_NAME=" + f.name(node)},
		Stdout: os.Stderr,
	}.Start()
	if err != nil {
		return err
	}
	select {
	case <-p.Done():
	case <-ctx.Done():
	case <-time.After(t.limit):
		p.Kill()
		err := fmt.Errorf("the command did not finish within %v", t.limit)
		t.limit = cmp.Or(f.Timeout, 2*t.limit)
		return err
	}
	if status := p.Kill(); status != 0 {
		return fmt.Errorf("the command exited with %d", status)
	}
	return nil
}

func (f *fencer) triesOf(ctx context.Context) *tries {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pending[ctx] == nil {
		f.pending[ctx] = &tries{limit: cmp.Or(f.Timeout, defaultFenceTimeout)}
		context.AfterFunc(ctx, func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			delete(f.pending, ctx)
		})
	}
	return f.pending[ctx]
}

// name returns a node's name, which is empty if this process has never seen it configured.
func (f *fencer) name(node ipc.NodeID) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.names[node]
}

// readConfig notes the nodes' names, and reports whether two_node is set. What it
// cannot read must not hold up a fence.
func (f *fencer) readConfig(ctx context.Context) (twoNode bool) {
	c, err := cmap.Open(ctx, &f.ipc)
	if err != nil {
		return false
	}
	defer c.Close()
	nodes, _ := c.Nodes(ctx)
	value, _ := c.Get(ctx, twoNodeKey)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, n := range nodes {
		f.names[n.ID] = n.Label()
	}
	return isSet(value)
}
