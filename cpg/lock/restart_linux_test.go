package lock_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// spaceFile returns the path of a file of the only space in dir.
func spaceFile(t *testing.T, dir, name string) string {
	return filepath.Join(testutil.OnlyFile(t, dir, "*"), name)
}

func TestRestartsWithADirLeaveNoTokenAheadOfAMemberWithout(t *testing.T) {
	t.Parallel()
	c, dir := testcluster.Simulate(t, 2), t.TempDir()
	var last uint64
	for _, crash := range []bool{false, false, true, true, false} {
		s := join(t, c.Node(1), lock.Config{Dir: dir})
		h := hold(t, s, "x", lock.Exclusive)
		require.Greater(t, h.Token(), last)
		last = h.Token()
		whileRunning, err := os.ReadFile(spaceFile(t, dir, "tokens"))
		require.NoError(t, err)
		require.NoError(t, s.Leave(await.Context(t)))
		afterLeave, err := os.ReadFile(spaceFile(t, dir, "tokens"))
		require.NoError(t, err)
		require.Contains(t, string(afterLeave), fmt.Sprintf("2 %d ", last))
		if crash {
			require.NoError(t, os.WriteFile(spaceFile(t, dir, "tokens"), whileRunning, 0o600))
		}
	}
	assert.Greater(t, hold(t, join(t, c.Node(2), lock.Config{}), "x", lock.Exclusive).Token(), last)

	require.NoError(t, os.WriteFile(spaceFile(t, dir, "tokens"), []byte("1 18446744073709551615\n"), 0o600))
	_, err := lock.Join(await.Context(t), t.Name(), &lock.Config{IPC: *c.Node(1).IPC(), Dir: dir})
	assert.ErrorContains(t, err, "damaged")
}

// The release 9671314 has written these files, while a member on node 1 held a lock.
func TestFilesOfVersion1Open(t *testing.T) {
	t.Parallel()
	n, d := testcluster.Simulate(t, 1).Node(1), new(device)
	config := lock.Config{Dir: t.TempDir(), Fence: d.fence}
	require.NoError(t, join(t, n, config).Close())
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	require.NoError(t, err)
	for from, to := range map[string]string{"tokens": "tokens", "holders": "holders." + strings.TrimSpace(string(boot))} {
		text, err := os.ReadFile("testdata/format1/" + from)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(spaceFile(t, config.Dir, to), text, 0o600))
	}
	var mark uint64
	text, err := os.ReadFile("testdata/format1/tokens")
	require.NoError(t, err)
	_, err = fmt.Sscanf(string(text), "1 %d", &mark)
	require.NoError(t, err)
	require.Less(t, hold(t, join(t, testcluster.Simulate(t, 1).Node(1), lock.Config{}), "x", lock.Exclusive).Token(), mark, "the mark makes no difference")

	assert.Greater(t, hold(t, join(t, n, config), "x", lock.Exclusive).Token(), mark)
	assert.Equal(t, []ipc.NodeID{1}, d.fenced())
}

func TestNoBurstOfGrantsMakesTokensFall(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 2)
	s := join(t, c.Node(1), lock.Config{})
	hold(t, s, "first", lock.Null)
	burst := make([]*lock.Pending, 60_000)
	for i := range burst {
		var err error
		burst[i], err = s.Enqueue(lock.Request{Name: fmt.Sprint(i), Mode: lock.Exclusive})
		require.NoError(t, err)
	}
	last := granted(t, burst[len(burst)-1]).Token()
	require.NoError(t, s.Leave(await.Context(t)))
	assert.Greater(t, hold(t, join(t, c.Node(2), lock.Config{}), fmt.Sprint(len(burst)-1), lock.Exclusive).Token(), last)
}

func TestLeaveKeepsToItsContextWhileAWriteHangs(t *testing.T) {
	t.Parallel()
	node, dir := testcluster.Simulate(t, 1).Node(1), t.TempDir()
	require.NoError(t, join(t, node, lock.Config{Dir: dir}).Leave(await.Context(t)))
	pipe := spaceFile(t, dir, "new") // Opening it blocks until it has a reader.
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	s := join(t, node, lock.Config{Dir: dir})
	awaitState(t, s, lock.StateGranting, 1)

	_ = await.Result(t, func() error { return s.Leave(await.Within(t, 100*time.Millisecond)) })
	assert.False(t, wait.IsClosed(s.Done()), "the directory is still in use")
	reader, err := os.OpenFile(pipe, os.O_RDWR, 0)
	require.NoError(t, err)
	defer reader.Close()
	await.Recv(t, s.Done())
}

func TestTheManualsLeaderAndStandbyEndWithoutBeingFenced(t *testing.T) {
	t.Parallel()
	c, d := testcluster.Simulate(t, 3), new(device)
	config := func(node ipc.NodeID) *lock.Config {
		return &lock.Config{IPC: *c.Node(node).IPC(), Fence: d.fence, Dir: t.TempDir()}
	}
	witness, err := lock.Join(await.Context(t), "web", config(1))
	require.NoError(t, err)
	defer witness.Close()
	ctx, terminate := context.WithCancel(await.Context(t))
	ended := make(chan error)
	for _, node := range []ipc.NodeID{2, 3} {
		go func() {
			ended <- lead(ctx, config(node), func(leading context.Context) error { <-leading.Done(); return leading.Err() })
		}()
	}
	await.Until(t, "one leads and one waits", func() bool {
		claims := witness.Claims()
		return len(claims) == 2 && claims[0].Held
	})
	terminate()
	for range 2 {
		assert.ErrorIs(t, await.Recv(t, ended), context.Canceled)
	}
	hold(t, witness, "leader", lock.Exclusive)
	assert.Empty(t, d.fenced())
}
