package e2e

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/replica"
	"github.com/go-corosync/corosync/cpg/replica/internal/memdisk"
	"github.com/go-corosync/corosync/cpg/replica/internal/store"
	"github.com/go-corosync/corosync/cpg/replica/internal/testhook"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// unlocking is a disk in memory that also unlocks the real directory.
type unlocking struct {
	store.FS
	real store.FS
}

func (u unlocking) Close() error { return u.real.Close() }

func openOn(t *testing.T, node *ipctest.Node, disk *memdisk.Disk) *member {
	m := &member{list: new(list), node: node, dir: t.TempDir()}
	var err error
	m.Replica, err = tryOpen(testhook.With(await.Context(t), func(s *testhook.Settings) {
		shortLog(s)
		s.Limits.MinLog, s.FS = 1<<10, unlocking{disk, s.FS}
	}), t, node, m.dir, m.list)
	require.NoError(t, err)
	return m
}

func TestAnyWriteThatFailsEndsTheReplicaAndAcknowledgesNothingThatIsLost(t *testing.T) {
	node := simulated(t, 1).Node(1)
	disk, random := memdisk.New(), rand.New(rand.NewPCG(1, 2))
	var acknowledged []uint64
	for id, changes := uint64(1), 0; changes < 70; changes++ {
		m := openOn(t, node, disk)
		require.NoError(t, m.Barrier(await.Context(t)))
		require.Subset(t, m.list.read(), acknowledged)
		disk.FailOnceAfter(changes)
		var err error
		for after := 0; err == nil; id++ {
			if _, err = m.Apply(await.Context(t), command(id)); err == nil {
				acknowledged = append(acknowledged, id)
			}
			if !disk.Failing() {
				if after++; after > 1 { // Another worker's failure can take a moment to end it.
					await.Recv(t, m.Done())
				}
			}
		}
		require.ErrorIs(t, err, syscall.EIO)
		await.Recv(t, m.Done())
		disk.PowerCycle(random, 0)
		content, err := store.New(disk).Load()
		require.NoError(t, err)
		last, _ := content.Last()
		require.GreaterOrEqual(t, last, m.Status().Committed)
	}
}

func TestALogThatIsTakenFromARunningReplicaEndsIt(t *testing.T) {
	for name, take := range map[string]func(dir string) error{
		"no directory": os.RemoveAll,
		"no log":       func(dir string) error { return os.Remove(filepath.Join(dir, "log")) },
		"an empty log": func(dir string) error { return os.Truncate(filepath.Join(dir, "log"), 0) },
		"a copy in its place": func(dir string) error {
			return errors.Join(os.Rename(dir, dir+".old"), os.CopyFS(dir, os.DirFS(dir+".old")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			var log await.Log
			node := simulated(t, 1).Node(1)
			cfg := &replica.Config{IPC: *node.IPC(), Dir: filepath.Join(t.TempDir(), "replica")}
			cfg.IPC.Logger = log.Logger()
			r, err := replica.Open(await.Context(t), "test", new(list), cfg)
			require.NoError(t, err)
			defer r.Close()
			require.NoError(t, r.WaitVoter(await.Context(t)))
			require.NoError(t, take(cfg.Dir))
			if name == "no log" { // It notices that without any command.
				await.Recv(t, r.Done())
				refuses(t, node, cfg.Dir, replica.ErrDamaged, "log is missing")
			}
			for ctx := await.Context(t); err == nil; {
				_, err = r.Apply(ctx, command(1))
			}
			assert.ErrorIs(t, err, replica.ErrDamaged)
			assert.ErrorContains(t, err, "while the replica was running")
			log.Await(t, `level=ERROR msg="replica: it has ended for good"`)
		})
	}
}

func TestStatusTellsAPartitionFromAMissingCorosyncOrProgram(t *testing.T) {
	c := simulated(t, 3)
	members := openAll(t, c)
	becomes := func(connected bool, missing, unreachable []ipc.NodeID) {
		await.Until(t, "the status tells", func() bool {
			s := members[0].Status()
			return s.Connected == connected && assert.ObjectsAreEqual([][]ipc.NodeID{missing, unreachable}, [][]ipc.NodeID{s.Missing, s.Unreachable})
		})
	}
	becomes(true, nil, nil)
	require.NoError(t, members[2].Close())
	becomes(true, []ipc.NodeID{3}, nil)
	require.NoError(t, c.Partition([]ipc.NodeID{1, 3}, []ipc.NodeID{2}))
	becomes(true, []ipc.NodeID{2, 3}, []ipc.NodeID{2})
	require.NoError(t, c.Node(1).Stop())
	await.Until(t, "it tells of the stall", func() bool { return members[0].Status().Stalled })
	require.NoError(t, c.Node(1).Kill())
	becomes(false, []ipc.NodeID{2, 3}, nil)
}

func TestStatsCountTheWork(t *testing.T) {
	members := openAll(t, simulated(t, 3))
	require.NoError(t, members[2].Close())
	ids := members[0].apply(t, 1, 40)
	for _, old := range members[:2] { // After a restart, they have no entries from before their snapshots.
		awaitSnapshot(t, old.Replica)
		require.NoError(t, old.Close())
		open(t, old.node, old.dir)
	}
	m := open(t, members[2].node, t.TempDir())
	require.NoError(t, m.WaitVoter(await.Context(t)))
	m.has(t, ids)
	s := members[0].Stats()
	assert.Equal(t, uint64(40), s.Commands)
	assert.GreaterOrEqual(t, s.Syncs, uint64(20))
	for i, n := range []uint64{s.LeaderChanges, s.BytesSent, uint64(s.SyncTime), s.Snapshots, s.SnapshotBytes, m.Stats().Fetches, m.Stats().FetchedBytes} {
		assert.Positive(t, n, "field %d", i)
	}
}
