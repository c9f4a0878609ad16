package ipctest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/ipc"
)

const (
	startTimeout = 2 * time.Minute
	// shownLines is how much of a daemon's log goes into a report.
	shownLines = 40
)

// A Cluster is a set of nodes and the network between them. Its methods are
// safe for concurrent use.
type Cluster struct {
	plan    *plan
	nodes   []*Node
	backend backend

	mu       sync.Mutex
	settings settings
	cut      map[link]bool
	undrop   []func() error // what ends each loss of packets
	closed   bool
}

// Start is [New] for a test. It fails the test if the cluster cannot be
// started, and closes the cluster when the test ends. If the test has failed by
// then, the end of each daemon's log is added to its output.
func Start(tb testing.TB, cfg *Config) *Cluster {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), startTimeout)
	defer cancel()
	c, err := New(ctx, cfg)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Log(c.logs())
		}
		if err := c.Close(); err != nil {
			tb.Error(err)
		}
	})
	return c
}

// New starts a cluster, and returns once all its nodes but those in
// [Config.Down] have formed one membership and are serving clients. The context
// bounds only that wait. The caller must close the cluster.
func New(ctx context.Context, cfg *Config) (*Cluster, error) {
	p, err := newPlan(cfg)
	if err != nil {
		return nil, wrap("bad configuration", err)
	}
	newBackend := newNamespaces
	if p.simulated {
		newBackend = newSimulation
	}
	b, err := newBackend(ctx, p)
	if err != nil {
		return nil, wrap("start a cluster", err)
	}

	c := &Cluster{plan: p, backend: b, settings: p.settings, cut: map[link]bool{}}
	for i, n := range p.nodes {
		c.nodes = append(c.nodes, newNode(n, b.node(i)))
	}
	if err := c.boot(ctx); err != nil {
		err = fmt.Errorf("%w\n%s", err, c.logs())
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) boot(ctx context.Context) error {
	var up []ipc.NodeID
	for _, n := range c.nodes {
		if n.plan.down {
			continue
		}
		if err := n.Restart(); err != nil {
			return err
		}
		up = append(up, n.ID())
	}
	if len(up) == 0 {
		return nil
	}
	return c.WaitMembers(ctx, up...)
}

// Simulated reports whether the cluster was started with [Config.Simulated].
func (c *Cluster) Simulated() bool { return c.plan.simulated }

// Nodes returns all nodes, running or not, in the order of the node list.
func (c *Cluster) Nodes() []*Node { return slices.Clone(c.nodes) }

// Node returns the node that has the given id. It panics if there is none.
func (c *Cluster) Node(id ipc.NodeID) *Node {
	i, err := c.plan.index(id)
	if err != nil {
		panic("ipctest: " + err.Error())
	}
	return c.nodes[i]
}

// Reconfigure edits the corosync.conf of all nodes, in the way of
// [Config.Settings]. A daemon reads the file when it is restarted or told to
// reload, as by corosync-cfgtool -R. What a [Node] reports as its id, name and
// addresses does not change.
func (c *Cluster) Reconfigure(settings map[string]string) error {
	return c.change("reconfigure", func() error {
		s, err := c.settings.with(settings)
		if err != nil {
			return err
		}
		if err := c.backend.configure(s); err != nil {
			return err
		}
		c.settings = s
		return nil
	})
}

// Close kills all processes on the nodes, those from [Node.Command] and their
// children too, and removes the cluster's files. Further calls do nothing. It
// fails if a daemon that simulates [Corosync24] was sent an unknown request.
func (c *Cluster) Close() error {
	if c == nil || c.backend == nil {
		return wrap("close", errs.Invalid("the cluster is nil or a zero value; get one from Start or New"))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil
	}
	c.closed = true
	err := c.backend.close()
	for _, n := range c.nodes {
		n.endContext()
	}
	return wrap("close", err)
}

// change runs f under the lock, unless the cluster is closed.
func (c *Cluster) change(op string, f func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return wrap(op, errClosed)
	}
	return wrap(op, f())
}

func (c *Cluster) logs() string {
	var b strings.Builder
	for _, n := range c.nodes {
		lines := slices.Collect(strings.Lines(n.Log()))
		skipped := max(0, len(lines)-shownLines)
		fmt.Fprintf(&b, "corosync's log on node %d:\n", n.ID())
		if skipped > 0 {
			fmt.Fprintf(&b, "(%d earlier lines)\n", skipped)
		}
		b.WriteString(strings.Join(lines[skipped:], ""))
	}
	return b.String()
}

func wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("ipctest: %s: %w", op, err)
}
