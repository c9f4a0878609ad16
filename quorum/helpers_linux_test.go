package quorum_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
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
	cfg := &quorum.Config{IPC: testcluster.Patient(n)}
	for _, tweak := range tweaks {
		tweak(cfg)
	}
	return testutil.Closing(quorum.Watch(await.Context(t), cfg))(t)
}

func open(t *testing.T, n *ipctest.Node) *quorum.Client {
	t.Helper()
	return testutil.Closing(quorum.Open(await.Context(t), n.IPC()))(t)
}

func openVotes(t *testing.T, n *ipctest.Node) *votequorum.Client {
	t.Helper()
	return testutil.Closing(votequorum.Open(await.Context(t), n.IPC()))(t)
}

// awaitState reads the stream up to a status with these members, and returns that state.
func awaitState(t *testing.T, w *quorum.Watcher, status quorum.Status, members ...ipc.NodeID) quorum.State {
	t.Helper()
	return await.First(t, w.Next, func(s quorum.State) bool { return s.Status == status && slices.Equal(s.Members, members) })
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
