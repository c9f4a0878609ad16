package sim_test

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

// Each test here also shows that 2.4 was sent no unknown request, or closing its
// cluster would fail it.

func startAs(t *testing.T, v ipctest.Version, nodes int) *ipctest.Cluster {
	t.Helper()
	return ipctest.Start(t, &ipctest.Config{Simulated: true, Version: v, Nodes: nodes})
}

func onOldDaemons(t *testing.T, nodes int, test func(*testing.T, ipctest.Version, *ipctest.Cluster)) {
	t.Parallel()
	for _, v := range []ipctest.Version{ipctest.Corosync30, ipctest.Corosync303, ipctest.Corosync24} {
		t.Run(v.String(), func(t *testing.T) { test(t, v, startAs(t, v, nodes)) })
	}
}

func assertNeeds(t *testing.T, err error, version string) {
	t.Helper()
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "needs corosync "+version+" or later")
}

func TestWhatOldDaemonsLackNamesTheVersion(t *testing.T) {
	onOldDaemons(t, 1, func(t *testing.T, v ipctest.Version, c *ipctest.Cluster) {
		ctx, config := await.Context(t), c.Node(1).IPC()
		client := testutil.Closing(cfg.Open(ctx, config))(t)
		assertNeeds(t, testutil.ErrorOf(client.NodeStatus(ctx, 1)), "3.1.1")
		assertNeeds(t, testutil.ErrorOf(cfg.Watch(ctx, &cfg.Config{IPC: *config})), "3.1.1")
		if v != ipctest.Corosync24 {
			assert.NoError(t, client.ReopenLogs(ctx))
			return
		}
		assertNeeds(t, client.ReopenLogs(ctx), "3.0")
		assertNeeds(t, testutil.ErrorOf(cmap.OpenStats(ctx, config)), "3.0")
		assertNeeds(t, testutil.ErrorOf(cmap.Watch(ctx, "stats.", &cmap.Config{IPC: *config, Stats: true})), "3.0")
	})
}

func TestQuorumFallsBackToModel0(t *testing.T) {
	onOldDaemons(t, 3, func(t *testing.T, _ ipctest.Version, c *ipctest.Cluster) {
		ctx := await.Context(t)
		w := testutil.Closing(quorum.Watch(ctx, &quorum.Config{IPC: testcluster.Unprobed(c.Node(3))}))(t)
		require.NoError(t, c.Partition([]ipc.NodeID{3}))
		require.NoError(t, c.Heal())

		var seq uint64
		for _, want := range []quorum.State{
			{Status: quorum.Quorate, Members: []ipc.NodeID{1, 2, 3}},
			{Status: quorum.Inquorate, Members: []ipc.NodeID{3}, Left: []ipc.NodeID{1, 2}},
			{Status: quorum.Quorate, Members: []ipc.NodeID{1, 2, 3}, Joined: []ipc.NodeID{1, 2}},
		} {
			got, err := w.Next(ctx)
			require.NoError(t, err)
			assert.Greater(t, got.Ring.Seq, seq)
			seq = got.Ring.Seq
			want.Epoch, want.Ring = 1, ipc.RingID{Seq: seq} // model 0 names no node
			assert.Equal(t, want, got)
		}
		asked, err := testutil.Closing(quorum.Open(ctx, c.Node(1).IPC()))(t).State(ctx)
		require.NoError(t, err)
		assert.Equal(t, ipc.RingID{Seq: seq}, asked.Ring)
	})
}

func TestOldDaemonsServeTheRest(t *testing.T) {
	onOldDaemons(t, 2, func(t *testing.T, _ ipctest.Version, c *ipctest.Cluster) {
		ctx, n := await.Context(t), c.Node(1)
		g, peer := join(t, n), join(t, c.Node(2))
		send(t, g, "a")
		assert.Equal(t, []string{"message a"}, nextOutcomes(t, peer, 1))

		votes := testutil.Closing(votequorum.Watch(ctx, &votequorum.Config{IPC: testcluster.Unprobed(n)}))(t)
		for _, want := range []votequorum.Kind{votequorum.Connected, votequorum.RingChanged, votequorum.QuorumChanged} {
			e, err := votes.Next(ctx)
			require.NoError(t, err)
			assert.Equal(t, want, e.Kind)
		}

		client := testutil.Closing(cfg.Open(ctx, n.IPC()))(t)
		links, err := client.Links(ctx)
		require.NoError(t, err)
		require.Len(t, links, 1)
		assert.Equal(t, n.Addrs()[0], links[0].Addr)
		assert.NoError(t, client.Kill(ctx, 9, "only 3.1 minds a stranger"))

		require.NoError(t, c.Reconfigure(map[string]string{"nodelist.node.1.name": "renamed"}))
		assert.NoError(t, client.Reload(ctx))
		keys := testutil.Closing(cmap.Watch(ctx, "nodelist.node.1.name", &cmap.Config{IPC: testcluster.Unprobed(n), Exact: true}))(t)
		e, err := keys.Next(ctx)
		require.NoError(t, err)
		assert.Equal(t, []cmap.Entry{{Key: "nodelist.node.1.name", Value: cmap.ValueOf("renamed")}}, e.Snapshot)
		require.NoError(t, c.Reconfigure(map[string]string{"totem.token": "soon"}))
		err = client.Reload(ctx)
		assert.ErrorContains(t, err, "the configuration was refused")
		assert.ErrorIs(t, err, ipc.CodeLibrary, "which is what the daemon says")
		var code ipc.Code
		require.ErrorAs(t, err, &code)
		assert.Equal(t, ipc.CodeInvalidParam, code, "which is what Reload promises")
	})
}

// callWithPlainArguments calls a method, and runs an iterator that it returns.
func callWithPlainArguments(ctx context.Context, method reflect.Value) {
	args := make([]reflect.Value, method.Type().NumIn())
	for i := range args {
		args[i] = reflect.Zero(method.Type().In(i))
		for _, plain := range []any{ctx, "totem.token", ipc.NodeID(1), uint32(1), cmap.ValueOf(uint32(1))} {
			if reflect.TypeOf(plain).AssignableTo(method.Type().In(i)) {
				args[i] = reflect.ValueOf(plain)
			}
		}
	}
	for _, result := range method.Call(args) {
		if result.Type().CanSeq2() && result.Kind() == reflect.Func {
			for range result.Seq2() {
				break
			}
		}
	}
}

// The methods are found by reflection, so that a new one is covered too.
func TestNoMethodSends24AnUnknownRequest(t *testing.T) {
	t.Parallel()
	n := startAs(t, ipctest.Corosync24, 1).Node(1)
	ctx, config := await.Context(t), n.IPC()
	for _, open := range []func() (io.Closer, error){
		func() (io.Closer, error) { return cpg.Open(ctx, config) },
		func() (io.Closer, error) { return cpg.Join(ctx, "g", &cpg.Config{IPC: *config}) },
		func() (io.Closer, error) { return quorum.Open(ctx, config) },
		func() (io.Closer, error) { return quorum.Watch(ctx, &quorum.Config{IPC: *config}) },
		func() (io.Closer, error) { return votequorum.Open(ctx, config) },
		func() (io.Closer, error) { return votequorum.Watch(ctx, &votequorum.Config{IPC: *config}) },
		func() (io.Closer, error) { return cfg.Open(ctx, config) },
		func() (io.Closer, error) { return cmap.Open(ctx, config) },
		func() (io.Closer, error) { return cmap.Watch(ctx, "", &cmap.Config{IPC: *config}) },
	} {
		for i, methods := 0, 1; i < methods; i++ {
			handle, err := open()
			require.NoError(t, err)
			methods = reflect.TypeOf(handle).NumMethod()
			if g, ok := handle.(*cpg.Group); ok && reflect.TypeOf(g).Method(i).Name == "NextInto" {
				require.NoError(t, g.NextInto(ctx, new(cpg.Event)))
			} else {
				callWithPlainArguments(ctx, reflect.ValueOf(handle).Method(i))
			}
			require.NoError(t, handle.Close())
			require.NotContains(t, n.Log(), "does not know", "%T.%s", handle, reflect.TypeOf(handle).Method(i).Name)
			require.NoError(t, n.Restart()) // the method may have ended it
		}
	}
	err := votequorum.RunDevice(ctx, "device", func(context.Context, votequorum.Ballot) bool { return true }, &votequorum.DeviceConfig{IPC: *config})
	assert.ErrorIs(t, err, ipc.CodeNotSupported)
	assert.Contains(t, n.Log(), "shut down at a client's request", "the methods have reached the daemon")
}

func TestDowngradeUnderOpenHandles(t *testing.T) {
	t.Parallel()
	n, ctx := testcluster.Simulate(t, 1).Node(1), await.Context(t)
	client := testutil.Closing(cfg.Open(ctx, n.IPC()))(t)
	questions := testutil.Closing(cfg.Watch(ctx, &cfg.Config{IPC: testcluster.Unprobed(n)}))(t)
	states := testutil.Closing(quorum.Watch(ctx, &quorum.Config{IPC: testcluster.Unprobed(n)}))(t)
	require.NoError(t, testutil.ErrorOf(client.NodeStatus(ctx, 1)))

	require.NoError(t, n.RestartAs(ipctest.Corosync24))
	assertNeeds(t, testutil.ErrorOf(client.NodeStatus(ctx, 1)), "3.1.1")
	var end error
	for _, err := range questions.Events(ctx) {
		end = err
	}
	assertNeeds(t, end, "3.1.1")
	await.Until(t, "the second epoch is quorate", func() bool { return states.State().Epoch == 2 && states.State().Status == quorum.Quorate })
	assert.Zero(t, states.State().Ring.Node)

	require.NoError(t, n.RestartAs(ipctest.Current))
	assert.NoError(t, testutil.ErrorOf(client.NodeStatus(ctx, 1)))
}

func Test24IsSafeWithoutItsCmapSocket(t *testing.T) {
	t.Parallel()
	n, ctx := startAs(t, ipctest.Corosync24, 1).Node(1), await.Context(t)
	require.NoError(t, os.Remove(filepath.Join(n.IPC().SocketDir, "cmap")))
	assert.NoError(t, testutil.Closing(quorum.Watch(ctx, &quorum.Config{IPC: *n.IPC()}))(t).WaitQuorate(ctx))
	assert.ErrorContains(t, testutil.Closing(cfg.Open(ctx, n.IPC()))(t).ReopenLogs(ctx), "without its cmap socket")
}

func TestUnknownRequestCrashes24AndFailsClose(t *testing.T) {
	t.Parallel()
	ctx := await.Context(t)
	c, err := ipctest.New(ctx, &ipctest.Config{Simulated: true, Version: ipctest.Corosync24})
	require.NoError(t, err)
	defer c.Close()

	const setModel = 4
	_, err = dial(t, c.Node(1), "quorum").Call(ctx, setModel, make([]byte, 8))
	assert.ErrorIs(t, err, ipc.ErrDisconnected)
	require.NoError(t, c.Node(1).Restart())
	assert.ErrorContains(t, c.Close(), "node 1 plays corosync 2.4.6, and was sent quorum request 4")
}
