package cfg_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestReloadReachesAllMembersAndReportsABadFile(t *testing.T) {
	ctx, cluster := start(t, &ipctest.Config{Nodes: 2})
	c := open(t, ctx, cluster.Node(1).IPC())
	require.NoError(t, cluster.Reconfigure(map[string]string{"totem.token": "1700"}))
	require.NoError(t, c.Reload(ctx))
	for _, node := range cluster.Nodes() {
		assert.EventuallyWithT(t, func(collect *assert.CollectT) {
			assert.Contains(collect, corotool.Run(t, node, "cmapctl", "-g", "runtime.config.totem.token"), "= 1700")
		}, await.Timeout, await.Tick)
	}

	require.NoError(t, cluster.Reconfigure(map[string]string{"totem.token": "soon"}))
	err := c.Reload(ctx)
	assert.ErrorIs(t, err, ipc.CodeInvalidParam)
	assert.ErrorContains(t, err, "the configuration was refused")
}

func TestReopenLogsFollowsARotation(t *testing.T) {
	log := filepath.Join(t.TempDir(), "corosync.log")
	ctx, cluster := start(t, &ipctest.Config{Settings: map[string]string{"logging.to_logfile": "yes", "logging.logfile": log}})
	require.NoError(t, os.Rename(log, log+".1"))
	require.NoError(t, open(t, ctx, cluster.Node(1).IPC()).ReopenLogs(ctx))
	assert.FileExists(t, log)
}

func TestKillStopsAMemberAndLogsTheReason(t *testing.T) {
	ctx, cluster := start(t, &ipctest.Config{Nodes: 2})
	c, w := open(t, ctx, cluster.Node(1).IPC()), watch(t, ctx, cluster.Node(2))
	reason := strings.Repeat("r", 254) + "!"

	assert.ErrorIs(t, c.Kill(ctx, 2, reason+"!"), ipc.ErrTooLarge)
	assert.ErrorIs(t, c.Kill(ctx, 2, "a\x00b"), ipc.ErrNotSent)
	err := c.Kill(ctx, 9, reason)
	assert.ErrorIs(t, err, ipc.CodeNotExist)
	assert.ErrorContains(t, err, "kill node 9: the node is not a member")

	require.NoError(t, c.Kill(ctx, 2, reason))
	require.NoError(t, cluster.Node(2).Wait(ctx))
	assert.False(t, next(t, w, cfg.Disconnected).Planned)
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Contains(t, cluster.Node(2).Log(), "Killed by node 1 : "+reason)
	}, await.Timeout, await.Tick)

	require.NoError(t, cluster.WaitMembers(ctx, 1))
	require.NoError(t, c.Kill(ctx, 1, "myself"))
	require.NoError(t, cluster.Node(1).Wait(ctx))
}

func TestCommandsAreNotRepeatedAfterALoss(t *testing.T) {
	t.Parallel()
	for name, command := range map[string]func(context.Context, *cfg.Client) error{
		"kill":     func(ctx context.Context, c *cfg.Client) error { return c.Kill(ctx, 1, "once") },
		"shutdown": func(ctx context.Context, c *cfg.Client) error { return c.Shutdown(ctx, cfg.ShutdownImmediate) },
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cluster := start(t, nil)
			crash := testcluster.NewMidCallCrash(cluster.Node(1))
			c := open(t, ctx, crash.IPC())
			err := crash.Run(t, func() error { return command(ctx, c) })
			assert.ErrorIs(t, err, ipc.ErrUnconfirmed)
			assert.ErrorIs(t, err, ipc.ErrDisconnected)

			_, err = c.LocalNode(ctx)
			require.NoError(t, err)
			assert.Equal(t, 1, corotool.Requests(t, cluster.Node(1), "stats.ipcs.service1."))
		})
	}
}

func TestAQuestionIsRepeatedAfterALoss(t *testing.T) {
	ctx, cluster := start(t, nil)
	crash := testcluster.NewMidCallCrash(cluster.Node(1))
	c := open(t, ctx, crash.IPC())
	var id ipc.NodeID
	require.NoError(t, crash.Run(t, func() (err error) {
		id, err = c.LocalNode(ctx)
		return err
	}))
	assert.Equal(t, ipc.NodeID(1), id)

	require.NoError(t, c.Close())
	_, err := c.LocalNode(ctx)
	assert.ErrorIs(t, err, ipc.ErrClosed)
}
