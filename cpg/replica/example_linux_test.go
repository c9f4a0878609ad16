package replica_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/replica"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// The test of installation copies this file and example_test.go to a module of a user's.

func TestTheManualsStoreGoesThroughItsLife(t *testing.T) {
	c := ipctest.Start(t, &ipctest.Config{Nodes: 4, Simulated: true})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dirs := []string{1: t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()}
	voters := []ipc.NodeID{1, 2, 3}
	open := func(node ipc.NodeID) *Store {
		s, err := OpenStore(ctx, &replica.Config{IPC: *c.Node(node).IPC(), Dir: dirs[node], Voters: voters})
		require.NoError(t, err)
		t.Cleanup(func() { _ = s.Close() })
		return s
	}
	has := func(s *Store, want string) {
		value, err := s.Get(ctx, "owner")
		require.NoError(t, err)
		require.Equal(t, want, value)
	}

	stores := []*Store{1: open(1), open(2), open(3)}
	_, err := stores[2].Set(ctx, "owner", "node2")
	require.NoError(t, err)
	has(stores[3], "node2")

	// Enough log for a snapshot, which the restarts below restore.
	for range 9 {
		_, err := stores[1].Apply(ctx, make([]byte, replica.MaxCommandBytes))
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
	has(stores[2], "node2")

	// A new node takes the place of an old one.
	stores = append(stores, open(4))
	require.NoError(t, stores[1].AddVoter(ctx, 4))
	require.NoError(t, stores[1].RemoveVoter(ctx, 3))
	<-stores[3].Done()
	require.ErrorIs(t, stores[3].Err(), replica.ErrRemoved)
	require.NoError(t, stores[4].WaitVoter(ctx))
	voters = []ipc.NodeID{1, 2, 4} // for every later start
	require.Equal(t, voters, stores[4].Status().Voters)

	// Only the directory of node 4 is left.
	for _, s := range stores[1:] {
		require.NoError(t, s.Close())
	}
	require.NoError(t, os.RemoveAll(dirs[1]))
	require.NoError(t, replica.Recover(dirs[4]))
	stores[4], stores[1] = open(4), open(1)
	require.NoError(t, stores[4].AddVoter(ctx, 1))
	has(stores[1], "node2")
}
