package cli_test

import (
	"bufio"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

func TestNamesFollowReloadsAndRestarts(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, nil)
	node := cluster.Node(1)
	require.NoError(t, node.Stop())
	names := cli.WatchNames(await.Context(t), &cli.Env{IPC: *node.IPC()})
	defer names.Close()
	assert.Equal(t, "1", names.Node(1), "a silent daemon holds up nothing")
	becomes := func(want string) {
		t.Helper()
		await.Until(t, "node 1 is called "+want, func() bool { return names.Node(1) == want })
	}
	require.NoError(t, node.Continue())
	becomes("node1")
	assert.Equal(t, "7", names.Node(7))

	require.NoError(t, cluster.Reconfigure(map[string]string{"nodelist.node.0.name": "reloaded"}))
	corotool.Run(t, node, "cfgtool", "-R")
	becomes("reloaded")

	require.NoError(t, node.Kill())
	assert.Equal(t, "reloaded", names.Node(1))
	require.NoError(t, cluster.Reconfigure(map[string]string{"nodelist.node.0.name": "restarted"}))
	require.NoError(t, node.Restart())
	becomes("restarted")
}

func TestSubscribePrintsNamesOrElseIDs(t *testing.T) {
	t.Parallel()
	node, dir := testcluster.Start(t, nil).Node(1), t.TempDir()
	require.NoError(t, testenv.Build(".", dir, runtime.GOARCH, "../../subscribe"))

	prints := func(group, label string) {
		ctx := await.Context(t)
		g, err := cpg.Join(ctx, group, &cpg.Config{IPC: *node.IPC(), SendOnly: true})
		require.NoError(t, err)
		defer g.Close()
		cmd := testenv.Isolate(node.Command(ctx, filepath.Join(dir, "subscribe"), group))
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())

		// On a busy machine the first lines may come before the names.
		lines := bufio.NewScanner(stdout)
		for lines.Scan() && !strings.Contains(lines.Text(), " "+label+"/") {
			require.NoError(t, g.Send(ctx, []byte("hi")))
		}
		require.NoError(t, cmd.Process.Signal(os.Interrupt))
		assert.Contains(t, lines.Text(), " "+label+"/")
		for lines.Scan() {
		}
		assert.NoError(t, await.Result(t, cmd.Wait))
	}
	prints("named", "node1")
	require.NoError(t, os.Remove(filepath.Join(node.IPC().SocketDir, "cmap")))
	prints("nameless", "1")
}
