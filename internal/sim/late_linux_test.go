package sim_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
)

func quorumState(t *testing.T, n *ipctest.Node) quorum.State {
	t.Helper()
	s, err := testutil.Closing(quorum.Open(await.Context(t), n.IPC()))(t).State(await.Context(t))
	require.NoError(t, err)
	return s
}

// groupNodes returns the nodes that n's daemon lists in the group.
func groupNodes(t *testing.T, n *ipctest.Node) (nodes []ipc.NodeID) {
	t.Helper()
	members, err := testutil.Closing(cpg.Open(await.Context(t), n.IPC()))(t).Members(await.Context(t), "g")
	require.NoError(t, err)
	for _, m := range members {
		nodes = append(nodes, m.Node)
	}
	return nodes
}

func TestAPartitionThatNobodyNoticesOnlyDelaysMessages(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 2)
	first, second := join(t, c.Node(1)), join(t, c.Node(2))
	before := quorumState(t, c.Node(1))
	require.NoError(t, c.PartitionUnnoticed([]ipc.NodeID{2}))
	send(t, first, "a", "b")
	require.NoError(t, c.Heal())
	require.Equal(t, []string{"message a", "message b"}, nextOutcomes(t, second, 2))
	require.Equal(t, before.Ring, quorumState(t, c.Node(1)).Ring)
}

func TestASideThatNeverNoticedSeesTheOthersGoAndComeBack(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 3)
	first, third := join(t, c.Node(1)), join(t, c.Node(3))
	require.NoError(t, c.PartitionUnnoticed([]ipc.NodeID{3}))
	send(t, third, "late")
	require.NoError(t, c.Notice(2))
	require.NoError(t, first.SendConfirmed(await.Context(t), []byte("missed")))
	require.NoError(t, c.Heal())

	next(t, third, cpg.MembersChanged) // its own join
	require.Equal(t, cpg.ReasonNodeDown, next(t, third, cpg.MembersChanged, cpg.Message).Left[0].Reason)
	require.Equal(t, cpg.ReasonNodeUp, next(t, third, cpg.MembersChanged, cpg.Message).Joined[0].Reason)
	require.Equal(t, []string{"message late"}, nextOutcomes(t, third, 1))
	require.Equal(t, []string{"message missed", "message late"}, nextOutcomes(t, first, 2))
}

func TestASideNoticesADaemonThatStartsButNotOneThatDies(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 3)
	require.NoError(t, c.PartitionUnnoticed([]ipc.NodeID{3}))
	require.NoError(t, c.Node(2).PowerOff())
	require.Equal(t, []ipc.NodeID{1, 2, 3}, quorumState(t, c.Node(1)).Members)
	require.NoError(t, c.Node(2).Restart())
	require.Equal(t, []ipc.NodeID{1, 2}, quorumState(t, c.Node(1)).Members)
	require.Equal(t, []ipc.NodeID{1, 2, 3}, quorumState(t, c.Node(3)).Members)
	require.ErrorContains(t, c.Notice(9), "no node 9")
	require.NoError(t, c.Notice())
	require.Equal(t, []ipc.NodeID{3}, quorumState(t, c.Node(3)).Members)
}

func TestARingWithoutTheNodeThatHoldsTheVerdictDoesNotWait(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 3)
	require.NoError(t, c.Node(3).HoldVerdict(true))
	require.NoError(t, c.Node(2).Restart())
	require.NoError(t, c.Node(3).Kill())
	require.Equal(t, quorum.Quorate, quorumState(t, c.Node(1)).Status)
}

func TestAGhostStaysUntilTheNextRing(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 3)
	leaver, second := join(t, c.Node(1)), join(t, c.Node(2))
	require.NoError(t, c.Node(2).DropGroupChanges(1))
	require.NoError(t, leaver.Leave(await.Context(t)))
	require.Equal(t, []ipc.NodeID{1, 2}, groupNodes(t, c.Node(2)))
	require.Equal(t, []ipc.NodeID{2}, groupNodes(t, c.Node(3)))

	require.NoError(t, c.Node(3).Kill())
	next(t, second, cpg.MembersChanged) // its own join
	require.Equal(t, cpg.ReasonProcDown, next(t, second, cpg.MembersChanged).Left[0].Reason)
	require.Equal(t, []ipc.NodeID{2}, groupNodes(t, c.Node(2)))
}

func TestAMissedMemberIsNotHeardUntilTheNextRing(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 3)
	second := join(t, c.Node(2))
	require.NoError(t, c.Node(2).DropGroupChanges(1))
	missed := join(t, c.Node(1))
	require.NoError(t, missed.SendConfirmed(await.Context(t), []byte("unheard")))
	require.Equal(t, []ipc.NodeID{2}, groupNodes(t, c.Node(2)))

	require.NoError(t, c.Node(3).Kill())
	send(t, missed, "heard")
	next(t, second, cpg.MembersChanged) // its own join
	require.Equal(t, cpg.ReasonNodeUp, next(t, second, cpg.MembersChanged, cpg.Message).Joined[0].Reason)
	require.Equal(t, []string{"message heard"}, nextOutcomes(t, second, 1))
}

func TestOldDaemonsWithoutAProviderNameNoRing(t *testing.T) {
	t.Parallel()
	for _, v := range []ipctest.Version{ipctest.Corosync24, ipctest.Corosync30} {
		c := ipctest.Start(t, &ipctest.Config{Simulated: true, Version: v, Nodes: 2, Settings: map[string]string{"quorum": ""}})
		w := testutil.Closing(quorum.Watch(await.Context(t), &quorum.Config{IPC: testcluster.Unprobed(c.Node(1)), AllowNoProvider: true}))(t)
		s, err := w.Next(await.Context(t))
		require.NoError(t, err)
		require.Equal(t, quorum.Quorate, s.Status, v)
		require.Zero(t, s.Ring, v)
		require.Empty(t, s.Members, v)
	}
}

func TestARealClusterCannotDelayWhatItNotices(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, &ipctest.Config{Down: []ipc.NodeID{1}})
	require.ErrorIs(t, c.PartitionUnnoticed(), errors.ErrUnsupported)
	require.ErrorIs(t, c.Notice(), errors.ErrUnsupported)
	require.ErrorIs(t, c.Node(1).HoldVerdict(true), errors.ErrUnsupported)
	require.ErrorIs(t, c.Node(1).DropGroupChanges(1), errors.ErrUnsupported)
}
