package quorum_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
	qt "github.com/go-corosync/corosync/quorum/internal/quorumtest"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// watch sets a long StallTimeout unless a tweak changes it, so that a busy machine
// does not add stalls to the stream.
func watch(t *testing.T, n *ipctest.Node, tweaks ...func(*quorum.Config)) *quorum.Watcher {
	t.Helper()
	cfg := &quorum.Config{IPC: *n.IPC()}
	cfg.IPC.StallTimeout = await.Timeout
	for _, tweak := range tweaks {
		tweak(cfg)
	}
	w, err := quorum.Watch(await.Context(t), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, w.Close()) })
	return w
}

func open(t *testing.T, n *ipctest.Node) *quorum.Client {
	t.Helper()
	c, err := quorum.Open(await.Context(t), n.IPC())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func openVotes(t *testing.T, n *ipctest.Node) *votequorum.Client {
	t.Helper()
	c, err := votequorum.Open(await.Context(t), n.IPC())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

// awaitState reads the stream up to a status with these members, and returns that state.
func awaitState(t *testing.T, w *quorum.Watcher, status quorum.Status, members ...ipc.NodeID) quorum.State {
	t.Helper()
	return qt.Until(t, w.Next, func(s quorum.State) bool { return s.Status == status && slices.Equal(s.Members, members) })
}

// cause waits for the end of a context, and returns why it came.
func cause(ctx context.Context) error {
	<-ctx.Done()
	return context.Cause(ctx)
}

// requireAgreement checks a state against corosync-quorumtool.
func requireAgreement(t *testing.T, n *ipctest.Node, s quorum.State) {
	t.Helper()
	tool := qt.Status(t, n)
	require.NoError(t, s.Err)
	require.Equal(t, map[string]quorum.Status{"Yes": quorum.Quorate, "No": quorum.Inquorate}[tool.Fields["Quorate"]], s.Status)
	require.Equal(t, tool.Fields["Ring ID"], s.Ring.String())
	require.Equal(t, tool.Members, s.Members)
}
