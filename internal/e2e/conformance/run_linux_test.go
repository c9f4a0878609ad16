package conformance_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const (
	// scenarioLimit bounds a whole scenario, which waits for many rings.
	scenarioLimit = 3 * time.Minute
	tick          = 10 * time.Millisecond
)

// A run is a scenario on one kind of cluster.
type run struct {
	*testing.T
	*ipctest.Cluster
	ctx     context.Context
	version ipctest.Version
	seen    strings.Builder
}

// compare runs a scenario on both kinds, which must lead to the same notes. The
// simulator plays the release that is closest to the real one.
func compare(t *testing.T, cfg ipctest.Config, scenario func(*run)) {
	testcluster.NeedsCorosync(t)
	t.Parallel()
	seen := map[string]string{}
	for _, kind := range []string{"real", "simulated"} {
		t.Run(kind, func(t *testing.T) {
			cfg.Simulated = kind == "simulated"
			ctx := await.Within(t, scenarioLimit)
			r := &run{T: t, Cluster: testcluster.Start(t, &cfg), ctx: ctx}
			if !cfg.Simulated && !corotool.Release(t, r.Nodes()[0]).AtLeast(3, 1, 3) {
				cfg.Version = ipctest.Corosync312
			}
			r.version = cfg.Version
			scenario(r)
			seen[kind] = r.seen.String()
		})
	}
	if !t.Failed() {
		require.NotEmpty(t, seen["real"])
		require.Equal(t, seen["real"], seen["simulated"])
		t.Log(seen["real"])
	}
}

// note records values and errors, which both kinds must agree on.
func (r *run) note(values ...any) {
	r.Helper()
	require.NoError(r, r.ctx.Err(), "after:\n%s", &r.seen)
	for _, v := range values {
		fmt.Fprintf(&r.seen, "%+v ", v)
	}
	r.seen.WriteString("\n")
}

func (r *run) must(err error) {
	r.Helper()
	require.NoError(r, err, "after:\n%s", &r.seen)
}

// ipc turns the probe off, as a loaded machine can stall either kind.
func (r *run) ipc(id ipc.NodeID) ipc.Config {
	cfg := *r.Node(id).IPC()
	cfg.StallTimeout = -1
	return cfg
}

// closeAtEnd closes a handle at the end of the run.
func closeAtEnd[H interface{ Close() error }](handle H, err error) func(*run) H {
	return func(r *run) H {
		r.Helper()
		r.must(err)
		r.Cleanup(func() { r.must(handle.Close()) })
		return handle
	}
}

func open[H interface{ Close() error }](r *run, id ipc.NodeID, open func(context.Context, *ipc.Config) (H, error)) H {
	r.Helper()
	cfg := r.ipc(id)
	return closeAtEnd(open(r.ctx, &cfg))(r)
}

func (r *run) join(id ipc.NodeID, name string) *cpg.Group {
	r.Helper()
	return closeAtEnd(cpg.Join(r.ctx, name, &cpg.Config{IPC: r.ipc(id)}))(r)
}

// until returns a stream's events, up to and including the first for which last is
// true.
func until[E any](r *run, next func(context.Context) (E, error), last func(E) bool) (events []E) {
	r.Helper()
	for len(events) == 0 || !last(events[len(events)-1]) {
		e, err := next(r.ctx)
		r.must(err)
		events = append(events, e)
	}
	return events
}

// settle waits until the nodes are one ring, and have done what they were told.
// Daemons act on commands in the same order as on cpg messages, so a join and a
// leave flush them. That is repeated, because a command can cause further
// messages.
func (r *run) settle(ids ...ipc.NodeID) {
	r.Helper()
	r.must(r.WaitMembers(r.ctx, ids...))
	for range 3 {
		for _, id := range ids {
			r.must(r.join(id, "settle").Leave(r.ctx))
		}
	}
}
