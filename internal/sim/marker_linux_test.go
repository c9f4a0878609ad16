package sim_test

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/liveness"
	"github.com/go-corosync/corosync/internal/sim"
	"github.com/go-corosync/corosync/internal/sim/model"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
)

// startModel starts one daemon without ipctest, for the faults that only the model
// has. It returns its socket directory, and a function that changes it.
func startModel(t *testing.T) (string, func(func(*model.Node))) {
	dir, prefix := testenv.TempDir(t), "qb-sim-"+rand.Text()
	c, err := sim.New(sim.Config{IDs: []ipc.NodeID{1}, Links: 1, Dir: dir, ShmPrefix: prefix})
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, c.Close())
		leftovers, _ := filepath.Glob("/dev/shm/" + prefix + "*")
		for _, path := range leftovers {
			assert.NoError(t, os.RemoveAll(path))
		}
	})
	require.NoError(t, c.Do(func(m *model.Cluster) error {
		return m.Configure(map[string]string{"nodelist.node.0.nodeid": "1", "nodelist.node.0.ring0_addr": "127.0.0.1"})
	}))
	require.NoError(t, c.Start(0, model.V31))
	return c.SocketDir(0), func(change func(*model.Node)) {
		require.NoError(t, c.Do(func(m *model.Cluster) error {
			change(m.Nodes()[0])
			return nil
		}))
	}
}

func TestLossesAreReportedThoughMarkersAreDropped(t *testing.T) {
	t.Parallel()
	dir, change := startModel(t)
	g := testutil.Closing(cpg.Join(await.Context(t), "g", &cpg.Config{IPC: ipc.Config{SocketDir: dir, StallTimeout: -1}}))(t)
	for markers, text := range []string{"first", "second", "third"} {
		change(func(n *model.Node) {
			n.DropMessages(1)
			n.DropMarkers(markers)
		})
		send(t, g, text)
		assert.Equal(t, []string{"lost " + text}, nextOutcomes(t, g, 1))
	}
	change(func(n *model.Node) { assert.Equal(t, 3, strings.Count(n.Log(), "dropped a marker")) })
}

// Joins and the check of the ring after a stall use this.
func TestARoundTripOutlastsADroppedMarker(t *testing.T) {
	t.Parallel()
	dir, change := startModel(t)
	ctx := await.Context(t)
	c, err := conn.Dial(ctx, "cpg", conn.Options{SocketDir: dir})
	require.NoError(t, err)
	defer c.Close()
	require.NoError(t, c.Ask(ctx, cpgwire.Join("g", 1), cpgwire.JoinReply, nil))
	change(func(n *model.Node) { n.DropMarkers(1) })
	events := 0
	require.NoError(t, liveness.RoundTrip(ctx, c, 7, "", func([]byte) error {
		events++
		return nil
	}))
	assert.Equal(t, 2, events, "the join and its ring")
	change(func(n *model.Node) { assert.Contains(t, n.Log(), "dropped a marker") })
}
