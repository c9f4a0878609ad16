package lockhost

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestASignalJustAfterTheJoinCannotLeaveAheadOfTheHolder(t *testing.T) {
	c := ipctest.Start(t, &ipctest.Config{Simulated: true})
	env := &cli.Env{IPC: *c.Node(1).IPC(), JSON: true, Log: slog.New(slog.DiscardHandler)}
	report := NewReporter(env)
	defer report.Close()
	holder := make(chan *Membership)
	m := NewMember(env, Config{Group: "g", Holder: holder, Grace: time.Second}, report)
	ctx, signal := context.WithCancel(await.Context(t))
	defer signal()
	done := make(chan error, 1)
	go func() { done <- m.Run(ctx) }()

	require.NotNil(t, m.Await(ctx))
	signal()
	ms := await.Recv(t, holder)
	await.Recv(t, ms.Recalled.Done())
	require.Equal(t, 1, ms.awaitIdle(0), "the leave must have a use to wait for")
	require.NoError(t, ms.Err())
	ms.EndUse()
	require.ErrorIs(t, await.Recv(t, done), context.Canceled)
}
