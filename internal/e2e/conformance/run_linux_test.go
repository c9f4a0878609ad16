package conformance_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// scenarioLimit bounds a whole scenario, which waits for many rings.
const scenarioLimit = 3 * time.Minute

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
func (r *run) ipc(id ipc.NodeID) ipc.Config { return testcluster.Unprobed(r.Node(id)) }

func open[H io.Closer](r *run, id ipc.NodeID, open func(context.Context, *ipc.Config) (H, error)) H {
	r.Helper()
	cfg := r.ipc(id)
	return testutil.Closing(open(r.ctx, &cfg))(r)
}

func (r *run) join(id ipc.NodeID, name string) *cpg.Group {
	r.Helper()
	return testutil.Closing(cpg.Join(r.ctx, name, &cpg.Config{IPC: r.ipc(id)}))(r)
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
