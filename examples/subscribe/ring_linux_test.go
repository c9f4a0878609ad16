package main

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
)

// A stopped process reads nothing, so it meets the messages and the hang-up together.
func TestWhatWasInTheRingComesBeforeDisconnected(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, nil).Node(1)
	ctx := await.Context(t)
	p := clitest.Start(t, node, nil, "late")
	p.Stdout.Expect(`ring .*`)
	g, err := cpg.Join(ctx, "late", &cpg.Config{IPC: *node.IPC(), SendOnly: true})
	require.NoError(t, err)
	defer g.Close()

	const count = 100
	require.NoError(t, syscall.Kill(p.PID(), syscall.SIGSTOP))
	for i := range count + 1 { // the last one's echo proves that the others were written for p
		require.NoError(t, g.SendConfirmed(ctx, fmt.Append(nil, i)))
	}
	require.NoError(t, node.Kill())
	require.NoError(t, syscall.Kill(p.PID(), syscall.SIGCONT))
	for i := range count {
		p.Stdout.Expect(fmt.Sprintf(`message .*: %d`, i))
	}
	p.Stdout.Expect(`disconnected .*`)
}
