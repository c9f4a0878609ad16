package contracts

import (
	"context"
	"io"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

func TestABlockedLoggerHidesNothingFromAnyHandle(t *testing.T) {
	t.Parallel()
	node, ctx := testcluster.Start(t, nil).Node(1), await.Context(t)
	unread, pipe := io.Pipe()
	defer unread.Close()
	silent := *node.IPC()
	silent.StallTimeout = 500 * time.Millisecond
	blocked := silent
	blocked.Logger = slog.New(slog.NewTextHandler(pipe, nil))

	g := testutil.Closing(cpg.Join(ctx, "blocked", &cpg.Config{IPC: blocked}))(t)
	watchers := []*quorum.Watcher{
		testutil.Closing(quorum.Watch(ctx, &quorum.Config{IPC: blocked}))(t),
		testutil.Closing(quorum.Watch(ctx, &quorum.Config{IPC: silent}))(t),
	}
	requireQuorumEnds := func(fault func() error, cause error) {
		var quorate []context.Context
		for _, w := range watchers {
			require.NoError(t, w.WaitQuorate(ctx))
			quorate = append(quorate, w.WhileQuorate(t.Context()))
		}
		require.NoError(t, fault())
		for _, q := range quorate {
			await.Recv(t, q.Done())
			if cause != nil {
				assert.ErrorIs(t, context.Cause(q), cause)
			}
		}
	}
	requireQuorumEnds(node.Stop, ipc.ErrStalled)
	// This waits long enough to be logged.
	assert.ErrorIs(t, g.SendConfirmed(await.Within(t, 1200*time.Millisecond), nil), context.DeadlineExceeded)
	require.NoError(t, node.Continue())
	testutil.Closing(cpg.Join(ctx, "other", &cpg.Config{IPC: silent}))(t)

	requireQuorumEnds(node.Kill, nil) // On a busy machine a stall can come first.
	await.Recv(t, g.Session().Context().Done())
	require.NoError(t, node.Restart())
	testutil.Closing(cpg.Join(ctx, "another", &cpg.Config{IPC: blocked}))(t)
	require.NoError(t, await.Result(t, g.Close))
	await.Recv(t, g.Done())
}
