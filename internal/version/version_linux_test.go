package version_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/version"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func start(t *testing.T) (context.Context, *ipctest.Node, *redial.Client) {
	t.Parallel()
	node := testcluster.Start(t, nil).Node(1)
	ctx := await.Context(t)
	c := testutil.Closing(redial.OpenClient(ctx, "cfg", node.IPC(), nil))(t)
	return ctx, node, c
}

func is24(ctx context.Context, c *redial.Client) (old bool, err error) {
	err = c.Once(ctx, "test", func(l *redial.Link) (err error) {
		old, err = version.Is24(ctx, l)
		return err
	})
	return old, err
}

func TestTheKeyTellsTheVersion(t *testing.T) {
	ctx, node, c := start(t)
	old, err := is24(ctx, c)
	require.NoError(t, err)
	require.False(t, old)

	corotool.Pretend24(t, node)
	old, err = is24(ctx, c)
	require.NoError(t, err)
	require.True(t, old)
}

func TestARestartBetweenTheConnectionsStartsAgain(t *testing.T) {
	ctx, node, c := start(t)
	var answered []ipc.Epoch
	require.NoError(t, c.Once(ctx, "test", func(l *redial.Link) error {
		if l.Epoch == 1 {
			require.NoError(t, node.Restart())
		}
		_, err := version.Is24(ctx, l)
		if err == nil {
			answered = append(answered, l.Epoch)
		}
		return err
	}))
	require.Equal(t, []ipc.Epoch{2}, answered)
}

func TestAMissingSocketIsNamed(t *testing.T) {
	ctx, node, c := start(t)
	socket := filepath.Join(node.IPC().SocketDir, "cmap")
	require.NoError(t, os.Remove(socket))
	_, err := is24(ctx, c)
	require.ErrorIs(t, err, version.ErrUnknown)
	require.ErrorContains(t, err, socket)
}

func TestNeedsNamesTheVersion(t *testing.T) {
	err := version.Needs("node status", "3.1.1")
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "node status needs corosync 3.1.1")
}
