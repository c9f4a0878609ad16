package replica_test

import (
	"bytes"
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/replica"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// The test of installation copies this file and example_test.go to a module of a user's.

func TestTheManualsStoreGoesThroughItsLife(t *testing.T) {
	c := ipctest.Start(t, &ipctest.Config{Nodes: 3, Simulated: true})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dirs := []string{1: t.TempDir(), t.TempDir(), t.TempDir()}
	open := func(node ipc.NodeID) Store {
		s, err := OpenStore(ctx, &replica.Config{IPC: *c.Node(node).IPC(), Dir: dirs[node]})
		require.NoError(t, err)
		t.Cleanup(func() { _ = s.Close() })
		return s
	}
	stores := []Store{1: open(1), open(2), open(3)}

	const owner = "node2 \xff"
	has := func(s Store) {
		value, err := s.Watch(ctx, "owner", "")
		require.NoError(t, err)
		require.Equal(t, owner, value)
	}
	for _, want := range []bool{true, false} {
		swapped, err := stores[2].Do(ctx, Swap{Key: "owner", New: owner})
		require.NoError(t, err)
		require.Equal(t, want, swapped)
	}
	has(stores[3])

	// Enough log for a snapshot, which the restarts below restore.
	for range 9 {
		_, err := stores[1].Do(ctx, Swap{Old: strings.Repeat("x", 1e6)})
		require.NoError(t, err)
	}

	// A rolling restart.
	for node := ipc.NodeID(1); node <= 3; node++ {
		require.NoError(t, stores[node].Close())
		stores[node] = open(node)
		require.NoError(t, stores[node].WaitVoter(ctx))
	}

	// A replaced disk.
	require.NoError(t, stores[2].Close())
	require.NoError(t, os.RemoveAll(dirs[2]))
	stores[2] = open(2)
	require.NoError(t, stores[2].WaitVoter(ctx))
	has(stores[2])

	// A node goes.
	require.NoError(t, stores[1].RemoveVoter(ctx, 3))
	<-stores[3].Done()
	require.ErrorIs(t, stores[3].Err(), replica.ErrRemoved)

	// All disks are lost after a backup.
	var backup bytes.Buffer
	require.NoError(t, stores[2].Backup(ctx, &backup))
	for node := 1; node <= 3; node++ {
		require.NoError(t, stores[node].Close())
		require.NoError(t, os.RemoveAll(dirs[node]))
	}
	require.NoError(t, replica.Restore(dirs[3], &backup))
	stores = []Store{1: open(1), open(2), open(3)}
	require.NoError(t, stores[3].AddVoter(ctx, 1))
	require.NoError(t, stores[3].AddVoter(ctx, 2))
	has(stores[1])
	require.Equal(t, []ipc.NodeID{1, 2, 3}, stores[3].Status().Voters)
}
