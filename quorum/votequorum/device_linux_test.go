package votequorum_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	qt "github.com/go-corosync/corosync/quorum/internal/quorumtest"
	vq "github.com/go-corosync/corosync/quorum/votequorum"
)

func TestEachStepOfADeviceShowsInQuorumtool(t *testing.T) {
	t.Parallel()
	ctx, node := await.Context(t), testcluster.Start(t, qt.WithDevice(1)).Node(1)
	c := open(t, node)
	ring := next(t, watch(t, testcluster.Patient(node)), vq.RingChanged).Ring
	shows := func(flags vq.Flags, column string) {
		t.Helper()
		awaitDevice(t, c, vq.DeviceRegistered|flags)
		require.Equal(t, column, qt.Status(t, node).Rows[1][1])
		requireAgreement(t, node)
	}

	requireRefusal(t, c.PollDevice(ctx, "d", ring, true), ipc.CodeNotExist, `"d": no device is registered`)
	require.NoError(t, c.RegisterDevice(ctx, "d"))
	require.NoError(t, c.RegisterDevice(ctx, "d"))
	requireRefusal(t, c.RegisterDevice(ctx, "other"), ipc.CodeExist, `"other"`)
	shows(0, "NA,NV,NMW")
	require.True(t, next(t, watch(t, testcluster.Patient(node)), vq.QuorumChanged).DeviceRegistered)

	requireRefusal(t, c.PollDevice(ctx, "d", ipc.RingID{Node: ring.Node, Seq: ring.Seq + 1<<32}, true), ipc.CodeMessageError, "ring id")
	requireRefusal(t, c.PollDevice(ctx, "other", ring, true), ipc.CodeInvalidParam, "another name")
	require.NoError(t, c.PollDevice(ctx, "d", ring, false))
	shows(vq.DeviceAlive, "A,NV,NMW")
	require.NoError(t, c.PollDevice(ctx, "d", ring, true))
	require.NoError(t, c.SetMasterWins(ctx, "d", true))
	shows(vq.DeviceAlive|vq.DeviceVoting|vq.DeviceMasterWins, "A,V,MW")

	longest := strings.Repeat("n", 254)
	require.NoError(t, c.SetDeviceVotes(ctx, 3))
	require.NoError(t, c.RenameDevice(ctx, "d", longest))
	awaitInfo(t, c, 0, func(i vq.Info) bool { return i.DeviceName == longest && i.DeviceVotes == 3 && i.Votes == 1 })
	require.Equal(t, []string{"3", longest}, qt.Status(t, node).Rows[0])

	for _, bad := range []string{"", longest + "n", "a\x00b"} {
		for _, err := range []error{
			c.RegisterDevice(ctx, bad), c.UnregisterDevice(ctx, bad), c.PollDevice(ctx, bad, ring, true), c.SetMasterWins(ctx, bad, true),
			c.RenameDevice(ctx, bad, "d"), c.RenameDevice(ctx, longest, bad), vq.RunDevice(ctx, bad, always, &vq.DeviceConfig{IPC: *node.IPC()}),
		} {
			requireRefusal(t, err, ipc.CodeInvalidParam, "1 to 254 bytes")
			require.ErrorIs(t, err, ipc.ErrNotSent)
		}
	}
	require.NoError(t, c.UnregisterDevice(ctx, longest))
	awaitDevice(t, c, 0)
	require.NotContains(t, qt.Status(t, node).Fields["Flags"], "Qdevice")
}

func TestADeviceThatTheConfigurationRulesOutIsRefused(t *testing.T) {
	t.Parallel()
	cfg := &ipctest.Config{Nodes: 2, Down: qt.IDs(2), Settings: map[string]string{"quorum.last_man_standing": "1"}}
	ctx, cluster := await.Context(t), testcluster.Start(t, cfg)
	node := cluster.Node(1)
	// A daemon would not start with this conflict, but meets it on a reload.
	require.NoError(t, cluster.Reconfigure(qt.WithDevice(2).Settings))
	require.NoError(t, node.Command(ctx, "corosync-cfgtool", "-R").Run())
	err := vq.RunDevice(ctx, "d", always, &vq.DeviceConfig{IPC: *node.IPC()})
	requireRefusal(t, err, ipc.CodeAccess, "rules out a device")
}

func TestACancelledRegistrationKeepsItsConnectionUntilTheReply(t *testing.T) {
	t.Parallel()
	cfg := qt.WithDevice(2)
	cfg.Settings["totem.token"] = "60000"
	ctx, cluster := await.Context(t), testcluster.Start(t, cfg)
	node := cluster.Node(1)
	c, unanswered := openObserved(t, node)
	witness := open(t, node)

	// The reply comes after a trip round the ring, which now stands still.
	require.NoError(t, cluster.Node(2).Stop())
	require.NoError(t, witness.SetExpected(ctx, 3)) // sends the token on, if this node holds it
	err := c.RegisterDevice(unanswered, "d")
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, err, ipc.ErrUnconfirmed)
	_, err = c.Info(ctx, 9)
	requireRefusal(t, err, ipc.CodeNotExist, "node 9")
	require.NoError(t, c.Close())
	awaitConnections(t, node, 2) // the witness's, and the registration's

	require.NoError(t, cluster.Node(2).Continue())
	awaitDevice(t, witness, vq.DeviceRegistered)
	awaitConnections(t, node, 1)
}
