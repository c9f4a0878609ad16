package ipctest_test

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestCommand(t *testing.T) {
	t.Parallel()
	n := ipctest.Start(t, nil).Node(1)

	t.Run("runs on the node", func(t *testing.T) {
		assert.Equal(t, "node1", run(t, n, "uname", "-n"))
		assert.Contains(t, run(t, n, "ip", "address"), " 10.77.0.1/24 ")
	})

	t.Run("is the program itself", func(t *testing.T) {
		cmd := testenv.Isolate(n.Command(await.Context(t), "sh", "-c", "echo $$; exec sleep 600"))
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		line, err := bufio.NewReader(stdout).ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprintln(cmd.Process.Pid), line)
		require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		assert.EqualError(t, await.Result(t, cmd.Wait), "signal: terminated")
	})

	t.Run("gets its arguments and environment", func(t *testing.T) {
		cmd := n.Command(await.Context(t), "sh", "-c", `printf '[%s]' "$@" "$X"`, "sh", "", "a  b", "$HOME", "--net")
		cmd.Env = []string{"X=y z"}
		assert.Equal(t, "[][a  b][$HOME][--net][y z]", testenv.Run(t, cmd))
	})

	t.Run("starts in the caller's directory", func(t *testing.T) {
		dir, err := os.Getwd()
		require.NoError(t, err)
		assert.Equal(t, dir, run(t, n, "sh", "-c", "pwd"))
	})

	t.Run("shares a temporary directory", func(t *testing.T) {
		dir := t.TempDir()
		cmd := n.Command(await.Context(t), "cp", filepath.Join(dir, "in"), "out")
		cmd.Dir = dir
		require.NoError(t, os.WriteFile(filepath.Join(dir, "in"), []byte("text"), 0o600))
		testenv.Run(t, cmd)
		text, err := os.ReadFile(filepath.Join(dir, "out"))
		require.NoError(t, err)
		assert.Equal(t, "text", string(text))
	})

	t.Run("can be the test itself", func(t *testing.T) {
		assert.Contains(t, run(t, n, testenv.Self(t), "-test.list=^TestCommand$"), "TestCommand")
	})

	t.Run("sees the host's etc", func(t *testing.T) {
		assert.Equal(t, runOnHost(t, "cat", "/etc/passwd", "/etc/os-release"), run(t, n, "cat", "/etc/passwd", "/etc/os-release"))
	})

	t.Run("is not found", func(t *testing.T) {
		assert.ErrorIs(t, n.Command(await.Context(t), "no-such-program").Run(), exec.ErrNotFound)
	})
}

func TestEachNodeKeepsItsOwnVarLib(t *testing.T) {
	t.Parallel()
	c := ipctest.Start(t, &ipctest.Config{Nodes: 2, Down: []ipc.NodeID{1, 2}})
	dir := "/var/lib/" + rand.Text()
	for _, n := range c.Nodes() {
		run(t, n, "sh", "-c", `[ "$(stat -c %d:%i /var/lib)" != "$1" ] && mkdir "$0" /var/lib/lockd && uname -n >"$0/name"`,
			dir, runOnHost(t, "stat", "-c", "%d:%i", "/var/lib"))
	}
	require.NoError(t, c.Node(1).PowerOff())
	require.NoError(t, c.Node(1).Restart())
	for _, n := range c.Nodes() {
		assert.Equal(t, n.Name(), run(t, n, "cat", dir+"/name"))
	}
	assert.NoDirExists(t, dir)
	const shared = `cd /var/lib && for entry in *; do case $entry in lockd|failover|"$0") ;; *) [ ! -e "$entry" ] || stat -Lc "%n %i" "$entry";; esac; done`
	assert.Equal(t, runOnHost(t, "sh", "-c", shared), run(t, c.Node(1), "sh", "-c", shared, filepath.Base(dir)))
}
