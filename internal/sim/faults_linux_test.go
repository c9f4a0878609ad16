package sim_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

// requireRing checks a membership without giving it any time to form.
func requireRing(t *testing.T, c *ipctest.Cluster, ids ...ipc.NodeID) {
	t.Helper()
	ended, cancel := context.WithCancel(await.Context(t))
	cancel()
	require.NoError(t, c.WaitMembers(ended, ids...))
}

func TestFaultsTakeEffectAtOnce(t *testing.T) {
	t.Parallel()
	c := ipctest.Start(t, &ipctest.Config{Simulated: true, Nodes: 3, Links: 2})
	after := func(err error, rings ...[]ipc.NodeID) {
		t.Helper()
		require.NoError(t, err)
		for _, ring := range rings {
			requireRing(t, c, ring...)
		}
	}
	all, two := []ipc.NodeID{1, 2, 3}, []ipc.NodeID{1, 2}
	after(c.Node(3).Kill(), two)
	after(c.Node(3).Restart(), all)
	after(c.Node(3).Stop(), two)
	after(c.Node(3).Continue(), all)
	after(c.Partition(two), two, []ipc.NodeID{3})
	after(c.Heal(), all)
	after(c.Cut(1, 2, 0), all)
	after(c.Cut(1, 2, 1), []ipc.NodeID{1, 3}, []ipc.NodeID{2})
	after(c.Restore(1, 2, 0), all)
}

func TestFaultComesAfterWhatWasSentBeforeIt(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 2)
	g, peer := join(t, c.Node(1)), join(t, c.Node(2))
	var want []string
	for i := range 100 {
		send(t, g, fmt.Sprint(i))
		require.NoError(t, c.Partition([]ipc.NodeID{1}))
		send(t, g, "for this side only")
		require.NoError(t, c.Heal())
		want = append(want, fmt.Sprint("message ", i))
	}
	assert.Equal(t, want, nextOutcomes(t, peer, len(want)))

	for next(t, peer, cpg.MembersChanged).Joined == nil {
		continue
	}
	require.NoError(t, g.Close())
	require.NoError(t, c.Node(1).Kill())
	assert.Equal(t, []cpg.Change{{Member: g.Self(), Reason: cpg.ReasonProcDown}}, next(t, peer, cpg.MembersChanged).Left)
}

// A client leaves its requests unposted while its socket is full.
func TestFaultComesAfterARequestThatIsNotPostedYet(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 2)
	peer := join(t, c.Node(2))
	next(t, peer, cpg.MembersChanged)
	client, err := conn.Dial(await.Context(t), "cpg", conn.Options{SocketDir: c.Node(1).IPC().SocketDir})
	require.NoError(t, err)
	defer client.Close()

	sent, err := client.TrySend(cpgwire.Join("g", 1), nil)
	require.NoError(t, err)
	require.True(t, sent)
	require.NoError(t, c.Partition([]ipc.NodeID{1}))
	assert.Len(t, next(t, peer, cpg.MembersChanged).Joined, 1)
}

func TestStoppedDaemonIsSilentUntilContinued(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 2)
	n, peer := c.Node(1), join(t, c.Node(2))
	config := n.IPC()
	config.StallTimeout = 200 * time.Millisecond
	g := testutil.Closing(cpg.Join(await.Context(t), "g", &cpg.Config{IPC: *config}))(t)

	require.NoError(t, n.Stop())
	send(t, g, "while stopped")
	next(t, g, cpg.Stalled)
	assert.ErrorIs(t, testutil.ErrorOf(ipc.Dial(await.Within(t, 10*time.Millisecond), "cmap", config)), context.DeadlineExceeded)
	send(t, peer, "without it")
	assert.Equal(t, []string{"message without it"}, nextOutcomes(t, peer, 1))

	require.NoError(t, n.Continue())
	assert.Equal(t, []string{"message while stopped"}, nextOutcomes(t, peer, 1))
	assert.Equal(t, []string{"message while stopped"}, nextOutcomes(t, g, 1))
	next(t, g, cpg.Resumed)
}

// The pid is the same after a restart, as it is where a container hides it.
func TestNewDaemonDoesNotInheritAStall(t *testing.T) {
	t.Parallel()
	n, ctx := testcluster.Simulate(t, 1).Node(1), await.Context(t)
	config := &quorum.Config{IPC: *n.IPC()}
	config.IPC.StallTimeout = time.Second
	var old []*quorum.Watcher
	for range 20 {
		old = append(old, testutil.Closing(quorum.Watch(ctx, config))(t))
	}
	require.NoError(t, n.Stop())
	await.Until(t, "the old watchers have stalled", func() bool { return errors.Is(old[0].State().Err, ipc.ErrStalled) })

	require.NoError(t, n.Restart())
	begun := time.Now()
	first, err := testutil.Closing(quorum.Watch(ctx, config))(t).Next(ctx)
	require.NoError(t, err)
	if time.Since(begun) < config.IPC.StallTimeout { // or the stall is its own
		assert.Equal(t, quorum.Quorate, first.Status, "%v", first.Err)
	}
}

func TestShutdownTimeoutWaitsForAStoppedDaemon(t *testing.T) {
	t.Parallel()
	n, ctx := testcluster.Simulate(t, 1).Node(1), await.Context(t)
	require.NoError(t, cmap.Set(ctx, testutil.Closing(cmap.Open(ctx, n.IPC()))(t), "cfg.shutdown_timeout", uint32(200)))
	w := testutil.Closing(cfg.Watch(ctx, &cfg.Config{IPC: testcluster.Unprobed(n)}))(t)
	client, outcome := testutil.Closing(cfg.Open(ctx, n.IPC()))(t), make(chan error, 1)
	go func() { outcome <- client.Shutdown(ctx, cfg.ShutdownRequest) }()
	for e, err := range w.Events(ctx) {
		if require.NoError(t, err); e.Kind == cfg.ShutdownAsked {
			break
		}
	}
	require.NoError(t, n.Stop())
	await.Until(t, "the question has timed out", func() bool { return logged(n, "time for answers is up") })
	require.NoError(t, n.Continue())
	assert.ErrorIs(t, await.Recv(t, outcome), ipc.CodeBusy)
}

func TestInjectedFaultsEndWithTheDaemon(t *testing.T) {
	t.Parallel()
	n := testcluster.Simulate(t, 1).Node(1)
	assert.ErrorContains(t, n.DropMessages(-1), "cannot be -1")
	assert.ErrorContains(t, n.RestartAs(-1), "not a Version")
	require.NoError(t, errors.Join(n.DropMessages(math.MaxInt), n.RefuseRequests(math.MaxInt), n.SetFlowControl(true), n.Kill()))
	for _, err := range []error{n.DropMessages(1), n.RefuseRequests(1), n.SetFlowControl(true), n.Stop(), n.Kill()} {
		assert.ErrorContains(t, err, "not running")
	}
	assert.Zero(t, n.PID())
	require.NoError(t, n.Restart())
	assert.NoError(t, join(t, n).SendConfirmed(await.Context(t), nil))
}

func TestWhatIsNotSimulatedSaysSo(t *testing.T) {
	t.Parallel()
	c, ctx := testcluster.Simulate(t, 1), await.Context(t)
	n := c.Node(1)
	votes := testutil.Closing(votequorum.Open(ctx, n.IPC()))(t)
	for _, err := range []error{
		votes.RegisterDevice(ctx, "device"), votes.SetDeviceVotes(ctx, 1),
		testutil.Closing(cmap.OpenStats(ctx, n.IPC()))(t).Clear(ctx, cmap.CountersAll),
		testutil.ErrorOf(cmap.Watch(ctx, "stats.", &cmap.Config{IPC: *n.IPC(), Stats: true})),
		n.Command(ctx, "true").Run(),
		c.Reconfigure(map[string]string{"quorum.last_man_standing": "1"}),
		testutil.ErrorOf(ipctest.New(ctx, &ipctest.Config{Simulated: true, Settings: map[string]string{"quorum.device.votes": "1"}})),
		testutil.ErrorOf(ipctest.New(ctx, &ipctest.Config{Simulated: true, AbstractSockets: true})),
		testutil.ErrorOf(ipctest.New(ctx, &ipctest.Config{Simulated: true, ShmSize: 1 << 20})),
	} {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	}
	assert.ErrorContains(t, testutil.ErrorOf(ipctest.New(ctx, &ipctest.Config{Simulated: true, Settings: map[string]string{"totem.token": "soon"}})), "totem.token")
}

func TestRealClusterRefusesInjection(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, &ipctest.Config{Down: []ipc.NodeID{1}})
	n := c.Node(1)
	assert.False(t, c.Simulated())
	for _, err := range []error{
		n.DropMessages(1), n.RefuseRequests(1), n.SetFlowControl(true), n.RestartAs(ipctest.Corosync30),
		testutil.ErrorOf(ipctest.New(await.Context(t), &ipctest.Config{Version: ipctest.Corosync24})),
		testutil.ErrorOf(ipctest.New(await.Context(t), &ipctest.Config{SmallFootprint: true})),
	} {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	}
}
