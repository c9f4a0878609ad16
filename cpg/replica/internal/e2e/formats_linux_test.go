package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/replica"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
)

// No later release may need a change of the files in testdata. Unless it says otherwise,
// each has the commands 1 to 40, some in a snapshot and some in the log.
//
//	format1/node1, node2, node3  one cluster, in which node 3 has only the commands 1 to 8
//	format1/recovered            node1 after Recover
//	format1/replaced             node 1 of a cluster whose node 2 has had a new disk
//	format1/blank                node 1 before the first start
//	format2/node1, backup1       a single voter, and its backup
//	state1                       the backup of a State that has someLeases

func copyOf(t *testing.T, dir string) string {
	to := t.TempDir()
	require.NoError(t, os.CopyFS(to, os.DirFS(dir)))
	return to
}

func stored(t *testing.T, name string) string { return copyOf(t, filepath.Join("testdata", name)) }

func upTo(last uint64) (ids []uint64) {
	for id := range last {
		ids = append(ids, id+1)
	}
	return ids
}

func TestAClusterOfFormat1OpensWholeAndGoesOn(t *testing.T) {
	c := simulated(t, 3)
	var members []*member
	for i, name := range []string{"node1", "node2", "node3"} {
		members = append(members, open(t, c.Nodes()[i], stored(t, "format1/"+name)))
	}
	for round := range uint64(2) {
		members[2].has(t, upTo(40+30*round))
		members[2].apply(t, 41+30*round, 70+30*round)
		for i, m := range members {
			m.has(t, upTo(70+30*round))
			assert.Empty(t, m.Status().Diverged)
			require.NoError(t, m.Close())
			members[i] = open(t, m.node, m.dir)
		}
	}
}

func TestEachOtherStoredDirectoryAndBackupOpens(t *testing.T) {
	c := simulated(t, 3)
	backup, err := os.Open("testdata/backup1")
	require.NoError(t, err)
	defer backup.Close()
	restored, replaced := t.TempDir(), stored(t, "format1/replaced")
	require.NoError(t, replica.Restore(restored, backup))

	m := open(t, c.Node(1), replaced)
	await.Until(t, "the log is applied", func() bool { return len(m.list.read()) == 40 })
	assert.Equal(t, []ipc.NodeID{1, 2, 3}, m.Status().Voters)
	require.NoError(t, m.Close())
	require.NoError(t, replica.Recover(replaced))

	for _, dir := range []string{replaced, restored, stored(t, "format1/recovered"), stored(t, "format2/node1")} {
		m := open(t, c.Node(1), dir)
		m.apply(t, 41, 41)
		m.has(t, upTo(41))
		require.NoError(t, m.Close())
	}

	open(t, c.Node(2), t.TempDir())
	open(t, c.Node(3), t.TempDir())
	m = open(t, c.Node(1), stored(t, "format1/blank"))
	m.has(t, m.apply(t, 1, 1))
}
