package votequorum_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
	qt "github.com/go-corosync/corosync/quorum/internal/quorumtest"
	vq "github.com/go-corosync/corosync/quorum/votequorum"
)

var toolFlags = map[string]vq.Flags{
	"2Node": vq.TwoNode, "Quorate": vq.Quorate, "WaitForAll": vq.WaitForAll, "LastManStanding": vq.LastManStanding,
	"AutoTieBreaker": vq.AutoTieBreaker, "AllowDownscale": vq.AllowDownscale, "Qdevice": vq.DeviceRegistered,
}

// requireAgreement checks all that corosync-quorumtool prints on a node.
func requireAgreement(t *testing.T, n *ipctest.Node) vq.Info {
	t.Helper()
	ctx, c, tool := await.Context(t), open(t, n), qt.Status(t, n)
	info, err := c.Info(ctx, 0)
	require.NoError(t, err)
	require.Equal(t, n.ID(), info.Node)
	require.Equal(t, tool.Fields["Expected votes"], fmt.Sprint(info.ExpectedVotes))
	require.Equal(t, tool.Fields["Highest expected"], fmt.Sprint(info.HighestExpected))
	require.Equal(t, tool.Fields["Total votes"], fmt.Sprint(info.TotalVotes))
	require.Equal(t, strings.Fields(tool.Fields["Quorum"])[0], fmt.Sprint(info.Quorum))
	for name, flag := range toolFlags {
		require.Equal(t, strings.Contains(tool.Fields["Flags"], name), info.Flags.Has(flag), name)
	}
	ring := next(t, watch(t, testcluster.Patient(n)), vq.RingChanged)
	require.Equal(t, tool.Fields["Ring ID"], ring.Ring.String())
	require.Equal(t, tool.Members, ring.Members)
	for _, id := range tool.Members {
		member, err := c.Info(ctx, id)
		require.NoError(t, err)
		require.Equal(t, id, member.Node)
		require.Equal(t, vq.Member, member.State)
		require.Equal(t, tool.Rows[id][0], fmt.Sprint(member.Votes))
	}
	return info
}

func TestInfoAgreesWithQuorumtool(t *testing.T) {
	t.Parallel()
	udpu, _ := qt.LargeIDs()
	udpu.Settings["nodelist.node.0.quorum_votes"] = "4"
	options := func(nodes int, names ...string) *ipctest.Config {
		cfg := &ipctest.Config{Nodes: nodes, Settings: map[string]string{}}
		for _, name := range names {
			cfg.Settings["quorum."+name] = "1"
		}
		return cfg
	}
	for name, tc := range map[string]struct {
		cluster *ipctest.Config
		flags   vq.Flags
	}{
		"udpu with large ids": {udpu, 0},
		"two_node":            {options(2, "two_node"), vq.TwoNode | vq.WaitForAll},
		"tie-breaker":         {options(2, "auto_tie_breaker", "last_man_standing"), vq.AutoTieBreaker | vq.LastManStanding},
		"downscale":           {options(1, "allow_downscale"), vq.AllowDownscale},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, n := range testcluster.Start(t, tc.cluster).Nodes() {
				require.Equal(t, tc.flags|vq.Quorate, requireAgreement(t, n).Flags)
			}
		})
	}
}

func TestVotesThatOneSideSetsTheOtherReads(t *testing.T) {
	t.Parallel()
	ctx, cluster := await.Context(t), testcluster.Start(t, &ipctest.Config{Nodes: 3})
	c, far := open(t, cluster.Node(1)), open(t, cluster.Node(3))
	w := watch(t, testcluster.Patient(cluster.Node(3)))

	require.NoError(t, c.SetExpected(ctx, 5))
	require.Equal(t, vq.Event{Kind: vq.ExpectedChanged, Epoch: 1, ExpectedVotes: 5}, next(t, w, vq.ExpectedChanged))
	require.NoError(t, c.SetVotes(ctx, 2, 2))
	require.NoError(t, c.SetVotes(ctx, 0, 4))
	awaitInfo(t, far, 1, func(i vq.Info) bool { return i.Votes == 4 && i.DeviceVotes == 0 })
	tool := qt.Status(t, cluster.Node(3))
	require.Equal(t, []string{"4", "2", "7"}, []string{tool.Rows[1][0], tool.Rows[2][0], tool.Fields["Expected votes"]})

	qt.Tool(t, cluster.Node(2), "-v", "3", "-n", "3")
	awaitInfo(t, c, 3, func(i vq.Info) bool { return i.Votes == 3 })
	qt.Tool(t, cluster.Node(2), "-e", "11")
	awaitInfo(t, c, 0, func(i vq.Info) bool { return i.ExpectedVotes == 11 && i.TotalVotes == 9 && i.Quorum == 6 })
	requireAgreement(t, cluster.Node(1))

	_, err := c.Info(ctx, 739512321)
	requireRefusal(t, err, ipc.CodeNotExist, "node 739512321")
	requireRefusal(t, c.SetVotes(ctx, 77, 1), ipc.CodeNotExist, "node 77")
	requireRefusal(t, c.SetVotes(ctx, 1, 0), ipc.CodeInvalidParam, "0 votes for node 1")
	requireRefusal(t, c.SetExpected(ctx, 2), ipc.CodeInvalidParam, "2 expected votes")
	requireRefusal(t, c.SetExpected(ctx, 99), ipc.CodeInvalidParam, "99 expected votes")
}

func TestExpectedVotesAreNotForcedOnARestartedDaemon(t *testing.T) {
	t.Parallel()
	ctx := await.Context(t)
	node := testcluster.Start(t, &ipctest.Config{Nodes: 2, Down: qt.IDs(2)}).Node(1)
	c, unanswered := openObserved(t, node)

	require.NoError(t, node.Stop())
	done := make(chan error, 1)
	go func() { done <- c.SetExpected(ctx, 1) }()
	await.Recv(t, unanswered.Done())
	require.NoError(t, node.Restart())
	require.ErrorIs(t, await.Recv(t, done), ipc.ErrUnconfirmed)
	info, err := c.Info(ctx, 0)
	require.NoError(t, err)
	require.EqualValues(t, 2, info.ExpectedVotes)
}

func TestVotesAreNotSentUntilTheLocalNodeIsKnown(t *testing.T) {
	t.Parallel()
	node := ipctest.Start(t, &ipctest.Config{Simulated: true}).Node(1)
	c, unanswered := openObserved(t, node)
	require.NoError(t, node.Stop())
	err := c.SetVotes(unanswered, 0, 5)
	require.ErrorIs(t, err, ipc.ErrNotSent)
	require.NotErrorIs(t, err, ipc.ErrUnconfirmed)
}

func TestALateReplyDoesNotGoToTheNextCall(t *testing.T) {
	t.Parallel()
	ctx, node := await.Context(t), testcluster.Start(t, nil).Node(1)
	c, unanswered := openObserved(t, node)
	require.NoError(t, node.Stop())
	_, err := c.Info(unanswered, 1)
	require.ErrorIs(t, err, ipc.ErrUnconfirmed)
	require.NoError(t, node.Continue())
	_, err = c.Info(ctx, 2)
	requireRefusal(t, err, ipc.CodeNotExist, "node 2")
}

func TestWithoutAProviderNothingWaits(t *testing.T) {
	t.Parallel()
	ctx := await.Context(t)
	node := testcluster.Start(t, &ipctest.Config{Down: qt.IDs(1), Settings: map[string]string{"quorum": ""}}).Node(1)
	require.NoError(t, node.Restart()) // which is not up yet when Open begins
	_, err := vq.Open(ctx, node.IPC())
	require.ErrorIs(t, err, quorum.ErrNoProvider)
	_, err = vq.Watch(ctx, &vq.Config{IPC: *node.IPC()})
	require.ErrorIs(t, err, quorum.ErrNoProvider)
	require.ErrorIs(t, vq.RunDevice(ctx, "d", always, &vq.DeviceConfig{IPC: *node.IPC()}), quorum.ErrNoProvider)
}

func TestOpenGivesUpWithoutADaemon(t *testing.T) {
	t.Parallel()
	_, err := vq.Open(await.Context(t), &ipc.Config{SocketDir: t.TempDir(), GiveUpAfter: 50 * time.Millisecond})
	require.ErrorIs(t, err, ipc.ErrGaveUp)
	require.ErrorContains(t, err, "votequorum open: gave up")
}
