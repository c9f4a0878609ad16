package view_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

var (
	sharedStarted atomic.Bool
	startShared   = sync.OnceValues(func() (*ipctest.Cluster, error) {
		ctx, cancel := context.WithTimeout(context.Background(), await.Timeout)
		defer cancel()
		c, err := testcluster.New(ctx, testcluster.Stable(3))
		sharedStarted.Store(err == nil)
		return c, err
	})
)

// shared returns three nodes for tests that inject no fault. Their long token
// timeout keeps a busy machine from changing the ring.
func shared(tb testing.TB) *ipctest.Cluster {
	testcluster.NeedsCorosync(tb)
	c, err := startShared()
	require.NoError(tb, err)
	return c
}

func TestMain(m *testing.M) {
	code := m.Run()
	var err error
	if sharedStarted.Load() {
		c, _ := startShared()
		err = c.Close()
	}
	if err = cmp.Or(err, goleak.Find()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// A member is a group that a test steps through.
type member struct {
	*view.Group
	tb    testing.TB
	ctx   context.Context
	state []byte
}

func join(tb testing.TB, n *ipctest.Node, cfg *view.Config) *member {
	tb.Helper()
	c := *cmp.Or(cfg, new(view.Config))
	c.IPC.SocketDir = n.IPC().SocketDir
	m := &member{tb: tb, ctx: await.Context(tb)}
	m.Group = testutil.Closing(view.Join(m.ctx, tb.Name(), &c))(tb)
	return m
}

// until takes events up to one that matches, and answers the exchanges before it.
func (m *member) until(match func(view.Event) bool) (view.Event, error) {
	for {
		e, err := m.Next(m.ctx)
		if err != nil || match(e) {
			return e, err
		}
		if e.Kind == view.Exchange {
			if err := m.HandOver(e.View.ID, m.state); err != nil {
				return e, err
			}
		}
	}
}

func (m *member) next(kind view.Kind) view.Event {
	m.tb.Helper()
	e, err := m.until(func(e view.Event) bool { return e.Kind == kind })
	require.NoError(m.tb, err, "waiting for %v", kind)
	return e
}

// awaitView steps members up to a view of just them, and returns its Installed events.
func awaitView(quorate bool, members ...*member) []view.Event {
	tb := members[0].tb
	tb.Helper()
	events, errs := make([]view.Event, len(members)), make([]error, len(members))
	var wg sync.WaitGroup
	for i, m := range members {
		wg.Go(func() {
			events[i], errs[i] = m.until(func(e view.Event) bool {
				return e.Kind == view.Installed && e.View.Quorate == quorate && len(e.View.Members) == len(members)
			})
		})
	}
	await.Return(tb, wg.Wait)
	for i, err := range errs {
		require.NoError(tb, err)
		require.Equal(tb, events[0].View, events[i].View)
	}
	return events
}

func joinAll(tb testing.TB, c *ipctest.Cluster) (members []*member) {
	for _, n := range c.Nodes() {
		members = append(members, join(tb, n, nil))
	}
	return members
}
