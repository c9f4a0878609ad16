package ipctest_test

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestClientsFromBeforeAPowerOffNeverComeBack(t *testing.T) {
	t.Parallel()
	for name, simulated := range map[string]bool{"simulated": true, "real": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := ipctest.Start(t, &ipctest.Config{Simulated: simulated})
			n := c.Node(1)
			dial := func(cfg *ipc.Config) error {
				conn, err := ipc.Dial(await.Context(t), "cpg", cfg)
				if err != nil {
					return err
				}
				return conn.Close()
			}
			var old []*ipc.Config
			for range 2 {
				old = append(old, n.IPC())
				life := n.Context()
				require.NoError(t, n.Kill())
				require.NoError(t, n.Restart())
				require.NoError(t, life.Err(), "the node outlives its daemon")

				require.NoError(t, n.PowerOff())
				require.Error(t, life.Err())
				require.Error(t, n.Context().Err())
				require.Zero(t, n.PID())
				require.NoError(t, n.PowerOff(), "a second time")

				require.NoError(t, n.Restart())
				require.NoError(t, c.WaitMembers(await.Context(t)))
				require.NoError(t, n.Context().Err())
				await.Until(t, "a new client connects", func() bool { return dial(n.IPC()) == nil })
				for _, cfg := range old {
					require.Error(t, dial(cfg))
				}
			}

			require.NoError(t, c.Close())
			require.Error(t, n.Context().Err())
			require.ErrorContains(t, n.PowerOff(), "the cluster is closed")
		})
	}
}

func TestPowerOffKillsTheNodesProgramsBeforeTheyCanReact(t *testing.T) {
	t.Parallel()
	c := ipctest.Start(t, &ipctest.Config{Nodes: 2, Down: []ipc.NodeID{2}})
	n, ctx, reacted := c.Node(1), await.Context(t), filepath.Join(t.TempDir(), "reacted")
	cmd := n.Command(ctx, "sh", "-c", `setsid sleep 600 & echo $!; wait; : >"$0"`, reacted)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	var child int
	_, err = fmt.Fscanln(bufio.NewReader(stdout), &child)
	require.NoError(t, err)
	late := n.Command(ctx, "touch", reacted)
	bystander := c.Node(2).Command(ctx, "sh", "-c", "echo; read -r _")
	stdin, err := bystander.StdinPipe()
	require.NoError(t, err)
	started, err := bystander.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, bystander.Start())
	_, err = fmt.Fscanln(started)
	require.NoError(t, err)

	require.NoError(t, n.PowerOff())
	_, err = os.Readlink(fmt.Sprintf("/proc/%d/exe", child))
	require.ErrorIs(t, err, os.ErrNotExist, "the child in a session of its own")
	require.EqualError(t, cmd.Wait(), "signal: killed")
	require.EqualError(t, late.Run(), "signal: killed")
	require.ErrorContains(t, n.Command(ctx, "true").Run(), "the node is powered off")
	require.NoFileExists(t, reacted)
	_, err = fmt.Fprintln(stdin)
	require.NoError(t, err)
	require.NoError(t, bystander.Wait(), "a program on another node")

	require.NoError(t, n.Restart())
	requireMembers(t, c, 1)
}
