package sim_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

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
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

// Most tests here first show what the daemon does with a plain request, and then that
// the library keeps its promise all the same.

func TestTheVersionFollowsTheDaemon(t *testing.T) {
	t.Parallel()
	n, ctx := testcluster.Simulate(t, 1).Node(1), await.Context(t)
	client := testutil.Closing(cfg.Open(ctx, n.IPC()))(t)
	for v, want := range map[ipctest.Version]string{
		ipctest.Corosync24: "2.0.0 to 2.4.6", ipctest.Corosync303: "3.0.2 to 3.0.4", ipctest.Corosync30: "3.0.2 to 3.0.4",
		ipctest.Corosync312: "3.1.1 to 3.1.2", ipctest.Current: "3.1.7 to 3.1.9",
	} {
		require.NoError(t, n.RestartAs(v))
		got, err := client.Version(ctx)
		require.NoError(t, err)
		assert.Equal(t, want, got.String())
	}
	require.NoError(t, n.RestartAs(ipctest.Current)) // Corosync 2.4 is recognized without that socket.
	require.NoError(t, os.Remove(filepath.Join(n.IPC().SocketDir, "quorum")))
	assert.ErrorContains(t, testutil.ErrorOf(client.Version(ctx)), "without its quorum socket")
}

func TestLinks0And2KeepTheirNumbersOn312(t *testing.T) {
	t.Parallel()
	gap := map[string]string{"nodelist.node.0.ring1_addr": "", "nodelist.node.1.ring1_addr": ""}
	c, ctx := ipctest.Start(t, &ipctest.Config{Simulated: true, Version: ipctest.Corosync312, Nodes: 2, Links: 3, Settings: gap}), await.Context(t)
	require.NoError(t, c.Cut(1, 2, 2))
	s, err := testutil.Closing(cfg.Open(ctx, c.Node(1).IPC()))(t).NodeStatus(ctx, 2)
	require.NoError(t, err)
	connected := map[int]bool{}
	for _, link := range s.Links {
		connected[link.Number] = link.Connected
	}
	assert.Equal(t, map[int]bool{0: true, 2: false}, connected)
}

func TestTheLocalNodeIsToldFromAMissingLink(t *testing.T) {
	t.Parallel()
	// In the order of the ids, the local node is the second, and the first lacks link 1.
	settings := map[string]string{"nodelist.node.0.nodeid": "9", "nodelist.node.1.ring1_addr": ""}
	up, local, unknown := cfg.Peer{LinkState: cfg.LinkState{Enabled: true, Connected: true}}, cfg.Peer{Local: true}, cfg.Peer{Unknown: true}
	for v, statuses := range map[ipctest.Version][]string{ipctest.Corosync303: {"333", "nn3"}, ipctest.Corosync30: {"3n3", "dn3"}} {
		n := ipctest.Start(t, &ipctest.Config{Simulated: true, Version: v, Nodes: 3, Links: 2, Settings: settings}).Node(3)
		ctx := await.Context(t)
		client := testutil.Closing(cfg.Open(ctx, n.IPC()))(t)
		links, err := client.Links(ctx)
		require.NoError(t, err)
		assert.Equal(t, []cfg.Link{
			{Number: 0, Addr: n.Addrs()[0], Status: statuses[0], Peers: []cfg.Peer{up, local, up}},
			{Number: 1, Addr: n.Addrs()[1], Status: statuses[1], Peers: []cfg.Peer{unknown, local, up}},
		}, links, v)

		require.NoError(t, os.Remove(filepath.Join(n.IPC().SocketDir, "cmap")))
		links, err = client.Links(ctx)
		require.NoError(t, err)
		assert.Equal(t, unknown, links[1].Peers[0], "without cmap")
	}
}

func TestTooFewExpectedVotesAreRefusedOn303(t *testing.T) {
	t.Parallel()
	n, ctx := startAs(t, ipctest.Corosync303, 3).Node(1), await.Context(t)
	two := wire.NewMessage(1, 24)
	two.PutU32(16, 2)
	require.NoError(t, testutil.ErrorOf(call(t, dial(t, n, "votequorum"), two)))

	votes := testutil.Closing(votequorum.Open(ctx, n.IPC()))(t)
	require.NoError(t, votes.SetExpected(ctx, 5))
	for _, tooFew := range []uint32{0, 2} {
		assert.ErrorIs(t, votes.SetExpected(ctx, tooFew), ipc.CodeInvalidParam)
	}
	info, err := votes.Info(ctx, 0)
	require.NoError(t, err)
	assert.EqualValues(t, 5, info.ExpectedVotes)
	assert.NoError(t, votes.SetExpected(ctx, 3))
}

// standOnCfgStats leaves an iterator on the first key of the connections to cfg.
func standOnCfgStats(t *testing.T, n *ipctest.Node) error {
	c, selectMap, open, next := dial(t, n, "cmap"), wire.NewMessage(9, 24), wire.NewMessage(4, 280), wire.NewMessage(5, 24)
	selectMap.PutU32(16, 1)
	require.NoError(t, testutil.ErrorOf(call(t, c, selectMap)))
	open.PutString(24, "stats.ipcs.service1.")
	reply, err := call(t, c, open)
	require.NoError(t, err)
	next.PutU64(16, binary.NativeEndian.Uint64(reply.Body))
	return testutil.ErrorOf(call(t, c, next))
}

func TestTwoListsOfAClosedConnectionCrashOnlyOldDaemons(t *testing.T) {
	t.Parallel()
	for v, want := range map[ipctest.Version]error{
		ipctest.Corosync30: ipc.ErrDisconnected, ipctest.Corosync312: ipc.ErrDisconnected, ipctest.Current: ipc.CodeNoSections,
	} {
		n := startAs(t, v, 1).Node(1)
		closed := dial(t, n, "cfg")
		require.NoError(t, standOnCfgStats(t, n))
		require.NoError(t, closed.Close())
		require.NotContains(t, n.Log(), "crashed") // the daemon has now seen the hang-up
		assert.ErrorIs(t, standOnCfgStats(t, n), want, v)
	}
}

func TestAKeyThatGoesTwiceUnderAnIteratorCrashesAnyDaemon(t *testing.T) {
	t.Parallel()
	n := testcluster.Simulate(t, 1).Node(1)
	first := dial(t, n, "cfg")
	require.NoError(t, standOnCfgStats(t, n))
	require.NoError(t, first.Close())
	require.NotContains(t, n.Log(), "crashed")
	require.NoError(t, dial(t, n, "cfg").Close())
	assert.Contains(t, n.Log(), "removed twice")
}

func TestAListingHoldsUpNewHandlesButNotTheProbe(t *testing.T) {
	t.Parallel()
	var log await.Log
	n, ctx := testcluster.Simulate(t, 1).Node(1), await.Context(t)
	config := n.IPC()
	config.Logger = log.Logger()
	s := testutil.Closing(cmap.OpenStats(ctx, config))(t)
	require.NoError(t, n.SetFlowControl(true))
	listed := make(chan error, 1)
	go func() {
		defer close(listed)
		for _, err := range s.Keys(ctx, "stats.ipcs.service") {
			if err != nil {
				listed <- err
			}
		}
	}()
	log.Await(t, "the daemon to take a request")

	const waiting = "another handle to finish listing"
	assert.ErrorContains(t, testutil.ErrorOf(cfg.Open(log.UntilNext(t, waiting), config)), waiting)
	assert.NoError(t, conn.Ping(ctx, "cmap", conn.Options{SocketDir: config.SocketDir, Urgent: true}))
	require.NoError(t, n.SetFlowControl(false))
	require.NoError(t, await.Recv(t, listed))
	testutil.Closing(cfg.Open(ctx, config))(t)
}

func TestListingConnectionsWarnsOnceAndOnlyOnOldDaemons(t *testing.T) {
	t.Parallel()
	for v, warnings := range map[ipctest.Version]int{ipctest.Corosync312: 1, ipctest.Current: 0} {
		var log await.Log
		var text bytes.Buffer
		config, ctx := startAs(t, v, 1).Node(1).IPC(), await.Context(t)
		config.Logger = slog.New(slog.NewTextHandler(io.MultiWriter(&text, &log), nil))
		s := testutil.Closing(cmap.OpenStats(ctx, config))(t)
		for _, prefix := range []string{"stats.srp.", "stats.", "stats.ipcs.service", "stats.ipcs.service0."} {
			for _, err := range s.Keys(ctx, prefix) {
				require.NoError(t, err)
			}
		}
		if warnings > 0 {
			log.Await(t, "prefix=stats.ipcs.service\n")
		}
		require.NoError(t, s.Close())
		assert.Equal(t, warnings, strings.Count(text.String(), "can crash"), v)
	}
}

// It runs alone, so that the files of no other simulated 2.4 in this process are mapped.
func TestTheFilesOfAnOldLibqbAreRemovedAfterACrash(t *testing.T) {
	n := startAs(t, ipctest.Corosync24, 1).Node(1)
	c := dial(t, n, "cfg")
	files := slices.Compact(testenv.Mapped(t, `/dev/shm/qb-cfg-\S+`))
	require.Len(t, files, 6)
	require.NoError(t, n.Kill())
	require.FileExists(t, files[0])
	require.NoError(t, c.Close())
	for _, file := range files {
		assert.NoFileExists(t, file)
	}
}

func TestASmallBuildGetsNoRequestThatCrashesIt(t *testing.T) {
	t.Parallel()
	c, ctx := ipctest.Start(t, &ipctest.Config{Simulated: true, SmallFootprint: true, Nodes: 2}), await.Context(t)
	g, peer := join(t, c.Node(1)), join(t, c.Node(2))
	for _, size := range []int{63 << 10, 63<<10 + 1, 64 << 10, 1 << 20} {
		data := bytes.Repeat([]byte(fmt.Sprint(size)), size)[:size]
		require.NoError(t, g.SendConfirmed(ctx, data))
		require.True(t, slices.Equal(data, next(t, peer, cpg.Message, cpg.Disconnected).Data), size)
	}

	var raw *ipc.Conn
	for pid := range uint32(17) {
		raw = dial(t, c.Node(1), "cpg")
		require.NoError(t, testutil.ErrorOf(call(t, raw, cpgwire.Join("many", pid))))
	}
	members, err := testutil.Closing(cpg.Open(ctx, c.Node(1).IPC()))(t).Members(ctx, "many")
	require.NoError(t, err)
	assert.Len(t, members, 17)

	const size = 64 << 10
	_, _ = call(t, raw, append(cpgwire.Fragment(cpgwire.First, 2*size, size), make([]byte, size)...))
	assert.Contains(t, c.Node(2).Log(), "overruns the buffer of a small build")
}
