package e2e

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/replica"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
)

func inspect(t *testing.T, dir string) replica.Info {
	info, err := replica.Inspect(dir)
	require.NoError(t, err)
	return info
}

// A slowWriter calls a function before its first write.
type slowWriter struct {
	bytes.Buffer
	before func()
}

func (w *slowWriter) Write(data []byte) (int, error) {
	if w.Len() == 0 {
		w.before()
	}
	return w.Buffer.Write(data)
}

func TestABackupHasTheStateOfItsCallThoughSnapshotsComeAndGo(t *testing.T) {
	for _, commands := range []uint64{0, 3, 40} {
		t.Run("", func(t *testing.T) {
			members := openAll(t, simulated(t, 3))
			ids := members[0].apply(t, 1, commands)
			backup := &slowWriter{before: func() { members[1].apply(t, 101, 200) }}
			require.NoError(t, members[1].Backup(await.Context(t), backup))
			closeAll(t, members)

			dir := filepath.Join(t.TempDir(), "new")
			require.NoError(t, replica.Restore(dir, iotest.OneByteReader(backup)))
			assert.NotEqual(t, inspect(t, members[1].dir).Cluster, inspect(t, dir).Cluster)
			m := open(t, members[2].node, dir)
			m.has(t, ids)
			require.NoError(t, m.Close())
			assert.Equal(t, ipc.NodeID(3), inspect(t, dir).Node)
		})
	}
}

func TestABackupThatCannotBeWrittenSaysWhy(t *testing.T) {
	m := openAll(t, simulated(t, 1))[0]
	m.apply(t, 1, 40)
	closed, w := io.Pipe()
	require.NoError(t, closed.Close())
	assert.ErrorIs(t, m.Backup(await.Context(t), w), io.ErrClosedPipe)
	ctx, cancel := context.WithCancel(await.Context(t))
	assert.ErrorIs(t, m.Backup(ctx, &slowWriter{before: cancel}), context.Canceled)

	awaitSnapshot(t, m.Replica)
	require.NoError(t, m.Close())
	var err error
	m.list = new(list)
	m.Replica, err = tryOpen(await.Context(t), t, m.node, m.dir, m.list) // With these limits, the snapshot stays.
	require.NoError(t, err)
	m.has(t, upTo(40))
	require.NoError(t, flip(testutil.OnlyFile(t, m.dir, "snapshot-*"), 20))
	assert.ErrorIs(t, m.Backup(await.Context(t), io.Discard), replica.ErrDamaged)
	await.Until(t, "a new snapshot has mended that", func() bool { return m.Backup(await.Context(t), io.Discard) == nil })
}

func TestABadBackupIsRefusedAndLeavesNothing(t *testing.T) {
	t.Parallel()
	good, err := os.ReadFile("testdata/backup1")
	require.NoError(t, err)
	dir := t.TempDir()
	refused := func(backup io.Reader, target error) {
		require.ErrorIs(t, replica.Restore(dir, backup), target)
		require.Empty(t, contents(t, dir))
	}
	for i := len("replica backup\n"); i < len(good); i += 13 {
		flipped := bytes.Clone(good)
		flipped[i] ^= 1 << (i % 8)
		refused(bytes.NewReader(flipped), replica.ErrDamaged)
		refused(bytes.NewReader(good[:i]), replica.ErrDamaged)
		refused(io.MultiReader(bytes.NewReader(good[:i]), iotest.ErrReader(io.ErrNoProgress)), io.ErrNoProgress)
	}
	refused(bytes.NewReader(good[:len(good)-1]), replica.ErrDamaged)
	refused(bytes.NewReader(bytes.ReplaceAll(good, []byte("\n"), []byte("\r\n"))), replica.ErrDamaged)
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write(good)
	require.NoError(t, packer.Close())
	refused(&packed, ipc.ErrInvalid)
	refused(new(bytes.Buffer), ipc.ErrInvalid)
	refused(bytes.NewReader(bytes.Repeat(good, 2)), replica.ErrDamaged)

	used := stored(t, "format2/node1")
	before := contents(t, used)
	assert.ErrorIs(t, replica.Restore(used, bytes.NewReader(good)), fs.ErrExist)
	assert.Equal(t, before, contents(t, used))
}

func TestInspectTellsWhichSurvivorHasTheLastCommand(t *testing.T) {
	c := simulated(t, 3)
	members := openAll(t, c)
	leader := members[members[0].Status().Leader-1]
	survivors := slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return m == leader })
	ids := leader.apply(t, 1, 3)
	survivors[0].has(t, ids)
	require.NoError(t, survivors[0].Close())
	ids = append(ids, leader.apply(t, 4, 4)...)
	_, err := replica.Inspect(leader.dir)
	assert.ErrorIs(t, err, fs.ErrExist)
	closeAll(t, members)

	before := contents(t, survivors[1].dir)
	behind, ahead := inspect(t, survivors[0].dir), inspect(t, survivors[1].dir)
	assert.Equal(t, before, contents(t, survivors[1].dir))
	assert.Equal(t, replica.Info{Name: "test", Node: survivors[0].node.ID(), Cluster: ahead.Cluster, Term: ahead.Term, Index: ahead.Index - 1, Committed: behind.Committed}, behind)
	assert.Positive(t, ahead.Compare(behind))
	assert.Positive(t, replica.Info{Term: behind.Term + 1, Index: 1}.Compare(ahead), "a later term counts for more than a longer log")
	assert.Zero(t, inspect(t, t.TempDir()))

	require.NoError(t, replica.Recover(survivors[1].dir))
	open(t, survivors[1].node, survivors[1].dir).has(t, ids)
}

func TestDamageAtTheEndOfALogIsNoTornWriteAndTheRestCanBeSalvaged(t *testing.T) {
	node, whole := simulated(t, 1).Node(1), t.TempDir()
	m := &member{list: new(list)}
	var err error
	m.Replica, err = tryOpen(await.Context(t), t, node, whole, m.list)
	require.NoError(t, err)
	for _, id := range upTo(20) { // These end in zeros, as the file does.
		_, err := m.Apply(await.Context(t), append(command(id), make([]byte, 300)...))
		require.NoError(t, err)
	}
	require.NoError(t, m.Close())
	last := inspect(t, whole).Index
	_, err = replica.Salvage(whole)
	assert.ErrorContains(t, err, "is not damaged")

	log := []byte(contents(t, whole)["log"])
	at := func(id uint64) int { return bytes.LastIndex(log, append(command(id), make([]byte, 300)...)) }
	flipped, blockStart := bytes.Clone(log), at(20)/4096*4096
	flipped[at(19)+100] ^= 1
	for name, damaged := range map[string][]byte{
		"a block of zeros": append(bytes.Clone(log[:blockStart]), make([]byte, len(log)-blockStart)...),
		"a short file":     log[:at(10)+200],
		"a flipped bit":    flipped,
	} {
		t.Run(name, func(t *testing.T) {
			dir := copyOf(t, whole)
			require.NoError(t, os.WriteFile(filepath.Join(dir, "log"), damaged, 0o600))
			refuses(t, node, dir, replica.ErrDamaged, "Salvage")
			assert.ErrorContains(t, replica.Recover(dir), "Salvage")
			info, err := replica.Inspect(dir)
			assert.ErrorIs(t, err, replica.ErrDamaged)

			loss, err := replica.Salvage(dir)
			require.NoError(t, err)
			assert.Equal(t, replica.Loss{Kept: info.Index, Synced: last, Copy: loss.Copy}, loss)
			assert.Contains(t, loss.String(), "were dropped")
			assert.Equal(t, string(damaged), contents(t, dir)[filepath.Base(loss.Copy)])
			m := open(t, node, dir)
			m.has(t, upTo(20-(loss.Synced-loss.Kept)))
			require.NoError(t, m.Close())
		})
	}
}

func TestANodeThatOutlivedARollbackOfTheOthersEnds(t *testing.T) {
	members := openAll(t, simulated(t, 3))
	closeAll(t, members)
	copies := []string{copyOf(t, members[0].dir), copyOf(t, members[1].dir)}
	for i, m := range members {
		members[i] = open(t, m.node, m.dir)
	}
	members[2].apply(t, 1, 1)
	closeAll(t, members)
	first, second := open(t, members[0].node, copies[0]), open(t, members[1].node, copies[1])
	ids := first.apply(t, 2, 2)
	second.has(t, ids)

	third := open(t, members[2].node, members[2].dir)
	assert.ErrorIs(t, third.Barrier(await.Context(t)), replica.ErrDiverged)
	second.has(t, append(ids, first.apply(t, 3, 3)...))
}

func TestRecoverBesideAWorkingClusterEndsOnlyTheRecoveredReplica(t *testing.T) {
	members := openAll(t, simulated(t, 3))
	require.NoError(t, members[2].Close())
	ids := members[0].apply(t, 1, 50)
	require.NoError(t, replica.Recover(members[2].dir))
	recovered := open(t, members[2].node, members[2].dir)
	_, err := recovered.Apply(await.Context(t), command(0))
	assert.ErrorIs(t, err, replica.ErrForeign)
	assert.ErrorIs(t, err, ipc.ErrNotSent)
	members[1].has(t, ids)
	assert.Equal(t, []ipc.NodeID{3}, members[1].Status().Foreign)

	closeAll(t, members)
	await.Recv(t, recovered.Done())
	refuses(t, recovered.node, recovered.dir, replica.ErrForeign, "Recover again")
	require.NoError(t, replica.Recover(recovered.dir))
	open(t, recovered.node, recovered.dir).has(t, nil)
}
