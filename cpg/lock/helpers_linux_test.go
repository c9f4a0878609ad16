package lock_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "16") // The tests mostly wait. The command line overrides this.
	goleak.VerifyTestMain(m)
}

// join joins the test's own space. It keeps the timeouts in cfg.IPC, and has a short StopTime by default.
func join(tb testing.TB, n *ipctest.Node, cfg lock.Config) *lock.Space {
	tb.Helper()
	cfg.IPC.SocketDir, cfg.IPC.TrustedUIDs = n.IPC().SocketDir, n.IPC().TrustedUIDs
	cfg.StopTime = cmp.Or(cfg.StopTime, 50*time.Millisecond)
	return testutil.Closing(lock.Join(await.Context(tb), tb.Name(), &cfg))(tb)
}

// joinAll joins on each node, and waits until all grant together. With a Fence or a Guard, new
// directories spare them the wait for a lease.
func joinAll(tb testing.TB, c *ipctest.Cluster, cfg lock.Config) (spaces []*lock.Space) {
	tb.Helper()
	for _, n := range c.Nodes() {
		if cfg.Fence != nil || cfg.Guard != nil {
			cfg.Dir = tb.TempDir()
		}
		spaces = append(spaces, join(tb, n, cfg))
	}
	for _, s := range spaces {
		awaitState(tb, s, lock.StateGranting, len(spaces))
	}
	return spaces
}

func awaitState(tb testing.TB, s *lock.Space, state lock.State, members int) {
	tb.Helper()
	await.Until(tb, fmt.Sprintf("the space is %v with %d members", state, members), func() bool {
		status := s.Status()
		return status.State == state && len(status.Members) == members
	})
}

func hold(tb testing.TB, s *lock.Space, name string, mode lock.Mode) *lock.Held {
	tb.Helper()
	h, err := s.Lock(await.Context(tb), name, mode)
	require.NoError(tb, err)
	return h
}

func try(tb testing.TB, s *lock.Space, name string, mode lock.Mode) error {
	h, err := s.TryLock(await.Context(tb), name, mode)
	h.Unlock()
	return err
}

// queue asks for a lock, and waits until the request has its place in the table.
func queue(tb testing.TB, s *lock.Space, name string, mode lock.Mode) *lock.Pending {
	tb.Helper()
	p, err := s.Enqueue(lock.Request{Name: name, Mode: mode})
	require.NoError(tb, err)
	flush(tb, s)
	return p
}

func flush(tb testing.TB, s *lock.Space) { require.NoError(tb, s.Flush(await.Context(tb))) }

func granted(tb testing.TB, p *lock.Pending) *lock.Held {
	tb.Helper()
	h, err := p.Wait(await.Context(tb))
	require.NoError(tb, err)
	return h
}

// awaitEvent reads on to the next event of a kind.
func awaitEvent(tb testing.TB, events <-chan lock.Event, kind lock.EventKind) lock.Event {
	tb.Helper()
	for {
		if e := await.Recv(tb, events); e.Kind == kind {
			return e
		}
	}
}

// A device is a Fence that always succeeds, and notes the nodes.
type device struct {
	mu    sync.Mutex
	nodes []ipc.NodeID
}

func (d *device) fence(_ context.Context, node ipc.NodeID) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.nodes = append(d.nodes, node)
	return nil
}

// fenced returns the nodes that were fenced, once or more.
func (d *device) fenced() []ipc.NodeID {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(d.nodes)))
}
