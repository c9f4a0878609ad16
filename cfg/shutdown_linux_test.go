package cfg_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func setVoteTimeout(t *testing.T, node *ipctest.Node, ms string) {
	corotool.Run(t, node, "cmapctl", "-s", "cfg.shutdown_timeout", "u32", ms)
}

// startWithoutVoteTimeout starts a node whose votes never time out.
func startWithoutVoteTimeout(t *testing.T) (context.Context, *ipctest.Node) {
	ctx, cluster := start(t, nil)
	setVoteTimeout(t, cluster.Node(1), "600000")
	return ctx, cluster.Node(1)
}

func shutdown(ctx context.Context, c *cfg.Client, mode cfg.ShutdownMode) <-chan error {
	result := make(chan error, 1)
	go func() { result <- c.Shutdown(ctx, mode) }()
	return result
}

func halt(ctx context.Context, node *ipctest.Node) <-chan string {
	output := make(chan string, 1)
	go func() {
		out, _ := node.Command(ctx, "corosync-cfgtool", "-H").CombinedOutput() // its status says nothing
		output <- string(out)
	}()
	return output
}

func TestAVetoStopsCfgtoolAlsoAfterACrash(t *testing.T) {
	ctx, node := startWithoutVoteTimeout(t)
	w := watch(t, ctx, node)
	for epoch := ipc.Epoch(1); epoch <= 2; epoch++ {
		output := halt(ctx, node)
		e := next(t, w, cfg.ShutdownAsked)
		assert.Equal(t, epoch, e.Epoch)
		assert.Equal(t, cfg.ShutdownRequest, e.Question.Mode)
		require.NoError(t, e.Question.Veto(ctx))
		assert.Contains(t, await.Recv(t, output), "Could not shutdown (error = 10)")

		require.NoError(t, node.Kill())
		e = next(t, w, cfg.Disconnected)
		assert.False(t, e.Planned)
		assert.ErrorIs(t, e.Err, ipc.ErrDisconnected)
		require.NoError(t, node.Restart())
		next(t, w, cfg.Connected)
		setVoteTimeout(t, node, "600000")
	}

	output := halt(ctx, node)
	require.NoError(t, next(t, w, cfg.ShutdownAsked).Question.Allow(ctx))
	assert.NotContains(t, await.Recv(t, output), "Could not")
	assert.True(t, next(t, w, cfg.Disconnected).Planned)
	require.NoError(t, node.Wait(ctx))
}

func TestAStopWithoutConsentIsPlannedToo(t *testing.T) {
	ctx, node := startWithoutVoteTimeout(t)
	c, w := open(t, ctx, node.IPC()), watch(t, ctx, node)
	stoppedInOrder := func() {
		t.Helper()
		assert.True(t, next(t, w, cfg.Disconnected).Planned)
		require.NoError(t, node.Wait(ctx))
		require.NoError(t, node.Restart())
		next(t, w, cfg.Connected)
	}
	assert.ErrorIs(t, c.Shutdown(ctx, 3), ipc.ErrNotSent)

	result := shutdown(ctx, c, cfg.ShutdownRegardless)
	q := next(t, w, cfg.ShutdownAsked).Question
	assert.Equal(t, cfg.ShutdownRegardless, q.Mode)
	require.NoError(t, q.Veto(ctx))
	require.NoError(t, await.Recv(t, result))
	stoppedInOrder()

	require.NoError(t, c.Shutdown(ctx, cfg.ShutdownImmediate))
	stoppedInOrder()

	require.NoError(t, node.Terminate(ctx))
	stoppedInOrder()

	require.NoError(t, w.Close())
	e := next(t, w, cfg.Disconnected)
	assert.False(t, e.Planned)
	assert.ErrorIs(t, e.Err, ipc.ErrClosed)
	for e, err := range w.Events(ctx) {
		t.Errorf("after the end: %+v, %v", e, err)
	}
}

func TestASecondAnswerDoesNotOutvoteAVeto(t *testing.T) {
	ctx, node := startWithoutVoteTimeout(t)
	allowing, vetoing := watch(t, ctx, node), watch(t, ctx, node)
	result := shutdown(ctx, open(t, ctx, node.IPC()), cfg.ShutdownRequest)
	q := next(t, allowing, cfg.ShutdownAsked).Question

	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	assert.ErrorIs(t, q.Allow(cancelled), ipc.ErrNotSent)
	require.NoError(t, q.Allow(ctx))
	assert.ErrorIs(t, q.Allow(ctx), cfg.ErrAnswered)
	assert.ErrorIs(t, open(t, ctx, node.IPC()).Shutdown(ctx, cfg.ShutdownRequest), ipc.CodeExist)

	require.NoError(t, next(t, vetoing, cfg.ShutdownAsked).Question.Veto(ctx))
	err := await.Recv(t, result)
	assert.ErrorIs(t, err, ipc.CodeBusy)
	assert.ErrorContains(t, err, "vetoed")
}

func TestALateAnswerCountsForNoOtherQuestion(t *testing.T) {
	ctx, cluster := start(t, nil)
	node := cluster.Node(1)
	c, w := open(t, ctx, node.IPC()), watch(t, ctx, node)
	setVoteTimeout(t, node, "50")
	assert.ErrorIs(t, c.Shutdown(ctx, cfg.ShutdownRequest), ipc.CodeBusy, "silence is a veto")
	assert.ErrorIs(t, next(t, w, cfg.ShutdownAsked).Question.Allow(ctx), cfg.ErrTooLate)

	assert.ErrorIs(t, c.Shutdown(ctx, cfg.ShutdownRequest), ipc.CodeBusy)
	stale := next(t, w, cfg.ShutdownAsked).Question
	setVoteTimeout(t, node, "600000")
	result := shutdown(ctx, c, cfg.ShutdownRequest)
	current := next(t, w, cfg.ShutdownAsked).Question
	assert.ErrorIs(t, stale.Allow(ctx), cfg.ErrTooLate)
	require.NoError(t, current.Veto(ctx))
	assert.ErrorIs(t, await.Recv(t, result), ipc.CodeBusy)

	result = shutdown(ctx, c, cfg.ShutdownRequest)
	orphan := next(t, w, cfg.ShutdownAsked).Question
	require.NoError(t, node.Restart())
	assert.ErrorIs(t, await.Recv(t, result), ipc.ErrUnconfirmed)
	assert.False(t, next(t, w, cfg.Disconnected).Planned)
	assert.ErrorIs(t, orphan.Allow(ctx), ipc.ErrDisconnected)
}

func TestACancelledShutdownKeepsItsReplyFromTheNextCall(t *testing.T) {
	ctx, node := startWithoutVoteTimeout(t)
	c, w := open(t, ctx, node.IPC()), watch(t, ctx, node)
	asking, cancel := context.WithCancel(ctx)
	result := shutdown(asking, c, cfg.ShutdownRequest)
	q := next(t, w, cfg.ShutdownAsked).Question
	cancel()
	assert.ErrorIs(t, await.Recv(t, result), ipc.ErrUnconfirmed)

	require.NoError(t, q.Veto(ctx))
	id, err := c.LocalNode(ctx)
	require.NoError(t, err)
	assert.Equal(t, node.ID(), id)
}

func TestClosingAWatcherConsents(t *testing.T) {
	ctx, node := startWithoutVoteTimeout(t)
	w := watch(t, ctx, node)
	result := shutdown(ctx, open(t, ctx, node.IPC()), cfg.ShutdownRequest)
	next(t, w, cfg.ShutdownAsked)
	require.NoError(t, w.Close())
	require.NoError(t, await.Recv(t, result))
	require.NoError(t, node.Wait(ctx))
}

func TestAWatcherReportsAStall(t *testing.T) {
	ctx, node := startWithoutVoteTimeout(t)
	w, err := cfg.Watch(ctx, &cfg.Config{IPC: ipc.Config{SocketDir: node.IPC().SocketDir, StallTimeout: time.Second}})
	require.NoError(t, err)
	defer w.Close()
	next(t, w, cfg.Connected)
	require.NoError(t, node.Stop())
	assert.ErrorIs(t, next(t, w, cfg.Stalled).Err, ipc.ErrStalled)
	require.NoError(t, node.Continue())
	assert.Equal(t, ipc.Epoch(1), next(t, w, cfg.Resumed).Epoch)
}
