package view_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestLeaveAfterGivingUpTellsTheCause(t *testing.T) {
	t.Parallel()
	node, ctx := testcluster.Start(t, &ipctest.Config{Simulated: true}).Node(1), await.Within(t, time.Minute)
	cfg := &view.Config{IPC: *node.IPC()}
	cfg.IPC.NoReconnect = true
	g, err := view.Join(ctx, "final", cfg)
	require.NoError(t, err)
	defer g.Close()
	require.NoError(t, node.Kill())
	for err == nil {
		_, err = g.Next(ctx)
	}
	require.ErrorIs(t, err, ipc.ErrGaveUp)
	assert.ErrorIs(t, g.Leave(ctx), ipc.ErrGaveUp)
}
