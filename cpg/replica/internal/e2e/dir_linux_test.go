package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/replica"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestADirectoryThatCannotBeUsedIsRefusedAndLeftAlone(t *testing.T) {
	c := simulated(t, 2)
	flip := func(name string) error { return flip(name, 300) }
	cut := func(name string) error { return os.Truncate(name, 300) }
	for name, test := range map[string]struct {
		pattern string
		damage  func(name string) error
	}{
		"a bit in the log": {"log", flip}, "a short log": {"log", cut}, "no log": {"log", os.Remove},
		"a bit in the snapshot": {"snapshot-*", flip}, "a short snapshot": {"snapshot-*", cut}, "no snapshot": {"snapshot-*", os.Remove},
	} {
		t.Run(name, func(t *testing.T) {
			dir := stored(t, "format1/replaced")
			damaged := testutil.OnlyFile(t, dir, test.pattern)
			require.NoError(t, test.damage(damaged))
			refuses(t, c.Node(1), dir, replica.ErrDamaged, damaged, "move the directory away")
			assert.ErrorIs(t, replica.Recover(dir), replica.ErrDamaged)
		})
	}
	t.Run("another node's", func(t *testing.T) {
		dir := stored(t, "format1/replaced")
		refuses(t, c.Node(2), dir, replica.ErrForeign, dir, `belongs to "test" on node 1`, "a directory of its own")
	})
	t.Run("another name's", func(t *testing.T) {
		_, err := replica.Open(await.Context(t), "other", new(list), &replica.Config{IPC: *c.Node(1).IPC(), Dir: stored(t, "format1/replaced")})
		assert.ErrorIs(t, err, replica.ErrForeign)
	})
	t.Run("another program's", func(t *testing.T) {
		dir := t.TempDir()
		for _, name := range []string{"notes", "log", "snapshot-1"} {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("text"), 0o600))
			refuses(t, c.Node(1), dir, replica.ErrForeign, "notes", "a directory of its own")
		}
	})
	t.Run("in use", func(t *testing.T) {
		m := open(t, c.Node(1), t.TempDir())
		refuses(t, c.Node(2), m.dir, fs.ErrExist, m.dir, "stop it")
		assert.ErrorIs(t, replica.Recover(m.dir), fs.ErrExist)
		require.NoError(t, m.Close())
		assert.ErrorContains(t, replica.Recover(m.dir), "no state to recover")
	})
}

func refuses(t *testing.T, node *ipctest.Node, dir string, target error, texts ...string) {
	before := contents(t, dir)
	_, err := tryOpen(await.Context(t), t, node, dir, new(list))
	require.ErrorIs(t, err, target)
	for _, text := range texts {
		assert.ErrorContains(t, err, text)
	}
	assert.Equal(t, before, contents(t, dir))
}

func TestOpenRemovesItsOwnLeftoversOnly(t *testing.T) {
	const leftover = "snapshot-0123456789abcdef"
	dir := stored(t, "format1/replaced")
	for _, name := range []string{leftover, leftover + ".bak", "snapshot-backup.tar"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
	}
	require.NoError(t, open(t, simulated(t, 1).Node(1), dir).Close())
	assert.NoFileExists(t, filepath.Join(dir, leftover))
	assert.FileExists(t, filepath.Join(dir, leftover+".bak"))
	assert.FileExists(t, filepath.Join(dir, "snapshot-backup.tar"))
}

func TestAFullDiskEndsOneReplicaAndLosesNothing(t *testing.T) {
	members := openAll(t, simulated(t, 3))
	full := members[0]
	// The next log that it writes gets the kernel's own ENOSPC.
	require.NoError(t, os.Symlink("/dev/full", filepath.Join(full.dir, "log.new")))
	ids := members[1].apply(t, 1, 40)
	await.Recv(t, full.Done())
	require.ErrorIs(t, full.Err(), syscall.ENOSPC)
	assert.ErrorContains(t, full.Err(), "make room")
	_, err := full.Apply(await.Context(t), command(0))
	assert.ErrorIs(t, err, syscall.ENOSPC)
	assert.ErrorIs(t, err, ipc.ErrNotSent)

	require.NoError(t, os.Symlink("/dev/full", filepath.Join(full.dir, "log.new")))
	_, err = tryOpen(await.Context(t), t, full.node, full.dir, new(list))
	require.ErrorIs(t, err, syscall.ENOSPC)
	open(t, full.node, full.dir).has(t, ids)
}

func TestADirectoryIsMadeWithItsParents(t *testing.T) {
	m := open(t, simulated(t, 1).Node(1), filepath.Join(t.TempDir(), "a", "b"))
	m.has(t, m.apply(t, 1, 1))
	info, err := os.Stat(m.dir)
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o700), info.Mode().Perm())
}
