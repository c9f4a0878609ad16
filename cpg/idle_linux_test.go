package cpg_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
)

func TestAnIdleGroupProbesItsDaemonAndPutsNothingOnTheNetwork(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, testcluster.Stable(2)).Node(1)
	stats, err := cmap.OpenStats(await.Context(t), node.IPC())
	require.NoError(t, err)
	defer stats.Close()
	multicasts := func() uint64 {
		n, err := cmap.Get[uint64](await.Context(t), stats, "stats.srp.mcast_tx")
		require.NoError(t, err)
		return n
	}
	probes := func() (n uint64) {
		for entry, err := range stats.Entries(await.Context(t), "stats.ipcs.service5.") { // votequorum
			require.NoError(t, err)
			if strings.HasSuffix(entry.Key, ".requests") {
				n, err = cmap.As[uint64](entry.Value)
				require.NoError(t, err)
			}
		}
		return n
	}

	beforeJoin := multicasts()
	g := join(t, node, "idle", func(c *cpg.Config) { c.IPC.StallTimeout = 6 * time.Second })
	idle := multicasts()
	require.Greater(t, idle, beforeJoin, "the counter does not count")
	await.Until(t, "the daemon was probed thrice", func() bool { return probes() >= 3 })
	assert.Equal(t, idle, multicasts(), "after %d stalls, whose ends do use the network", g.Stats().Stalls)
}
