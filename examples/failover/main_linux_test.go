package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "web-client" {
		every, _ := time.ParseDuration(os.Args[2])
		keepAsking(every)
	}
	_ = flag.Set("test.parallel", "8") // The tests mostly wait, so the number of processors is no measure.
	clitest.Main(m, main)
	_ = os.RemoveAll(buildDir)
}

// A fixture is a rig on a cluster of its own, whose command notes each start, and each
// SIGTERM. The command's child leaves the session.
type fixture struct{ *rig }

const script = `trap 'sleep 0.1; echo $1 >>stopped; exit' TERM
cd $0; setsid sleep 300 & echo $1 $$ $! $LOCKD_TOKEN >>started; test -e broken.$1 || wait`

// An instance is one start of the command.
type instance struct {
	node          ipc.NodeID
	leader, child int
	token         uint64
}

func (i instance) alive() bool { return clitest.Alive(i.leader) || clitest.Alive(i.child) }

func newFixture(tb testing.TB) *fixture {
	r := newRig(tb, testcluster.Start(tb, &ipctest.Config{Nodes: 3}))
	r.args = nil
	return &fixture{r}
}

// start starts failover on nodes, each after the last is in a view.
func (r *fixture) start(ids ...ipc.NodeID) {
	for _, id := range ids {
		args := slices.Concat([]string{"-name", r.name, "-json"}, r.args, []string{"sh", "-c", script, r.dir, fmt.Sprint(id)})
		r.processes[id] = r.run(id, true, args)
		r.processes[id].Stdout.Expect(`\{"kind":"view",.*`)
	}
}

// next waits for the next start.
func (r *fixture) next() (i instance) {
	r.tb.Helper()
	await.Until(r.tb, "the command starts", func() bool { return len(r.lines("started")) > r.seen })
	_, err := fmt.Sscan(r.lines("started")[r.seen], &i.node, &i.leader, &i.child, &i.token)
	require.NoError(r.tb, err)
	r.seen++
	return i
}

// awaitTakeover waits until a node has taken over from an instance.
func (r *fixture) awaitTakeover(from instance, to ipc.NodeID) instance {
	r.tb.Helper()
	i := r.next()
	require.Equal(r.tb, to, i.node)
	require.Greater(r.tb, i.token, from.token)
	await.Until(r.tb, "the old command is gone", func() bool { return !from.alive() })
	return i
}

func TestTheCommandMovesOnlyWhenItMust(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.with("-delay=50ms")
	r.start(3)
	i := r.next()
	r.start(2, 1)
	require.True(t, i.alive())

	r.processes[3].Terminate()
	r.processes[3].RequireExit(0)
	assert.Equal(t, []string{"3"}, r.lines("stopped"))
	i = r.awaitTakeover(i, 2)

	r.start(3)
	r.processes[2].Signal(syscall.SIGKILL)
	i = r.awaitTakeover(i, 1)

	// Two more starts on the same node, and then it is the next one's turn.
	r.start(2)
	r.write("broken.1", "")
	require.NoError(t, syscall.Kill(i.leader, syscall.SIGKILL))
	assert.Equal(t, []ipc.NodeID{1, 1}, []ipc.NodeID{r.next().node, r.next().node})
	r.processes[1].Stdout.Expect(`\{"kind":"handover"\}`)
	i = r.awaitTakeover(i, 3)

	admin, err := cfg.Open(await.Context(t), r.Node(3).IPC())
	require.NoError(t, err)
	defer admin.Close()
	require.NoError(t, admin.Shutdown(await.Context(t), cfg.ShutdownRequest))
	assert.False(t, i.alive(), "corosync may go only after the command")
	assert.Equal(t, []string{"3", "3"}, r.lines("stopped"))
	r.awaitTakeover(i, 2)

	require.NoError(t, r.Node(3).Wait(await.Context(t)))
	require.NoError(t, r.Node(3).Restart())
	r.processes[3].Stdout.Expect(`\{"kind":"stopped",.*"error":"corosync is shutting down"\}`)
	r.processes[3].Stdout.Expect(`\{"kind":"view","view":\d+,"quorate":true,.*`)
}

func TestTheCommandStopsWithoutQuorumOrDaemonAndMovesAfterTheFence(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.with("-fence", fmt.Sprintf("cd %s && test -e works && echo $LOCKD_NODE >>fenced", r.dir))
	r.start(1, 2, 3)
	i := r.next()

	require.NoError(t, r.Partition([]ipc.NodeID{1}))
	r.processes[1].Stdout.Expect(`\{"kind":"stopped","pid":\d+,"status":137,"error":".*not quorate.*`)
	assert.False(t, i.alive())
	for range 3 {
		r.processes[2].Stdout.Expect(`\{"kind":"fence-failed","node":1,.*`)
	}
	assert.Len(t, r.lines("started"), 1)
	r.write("works", "")
	i = r.awaitTakeover(i, 2)

	require.NoError(t, r.Heal())
	r.processes[1].Stdout.Expect(`\{"kind":"view","view":\d+,"quorate":true,.*`)
	require.True(t, i.alive())
	require.NoError(t, r.Node(2).Kill())
	r.awaitTakeover(i, 3)
	assert.Equal(t, []string{"1", "2"}, r.lines("fenced"))
}

func TestAFrozenStandbyIsNotFencedAndDoesNotKeepTheCommandFromMoving(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	r.with("-delay=50ms", "-fence", fmt.Sprintf("echo $LOCKD_NODE >>%s/fenced", r.dir))
	r.start(1, 2, 3)
	i := r.next()
	r.processes[2].Signal(syscall.SIGSTOP)
	r.processes[1].Signal(syscall.SIGKILL)
	i = r.awaitTakeover(i, 3)
	assert.Equal(t, []string{"1"}, r.lines("fenced"))

	r.processes[2].Signal(syscall.SIGCONT)
	r.processes[2].Stdout.Expect(`\{"kind":"disconnected",.*`)
	r.processes[2].Stdout.Expect(`\{"kind":"view","view":\d+,"quorate":true,.*"fencing":\[\]\}`)
	assert.True(t, i.alive())
}

// BenchmarkFailover times from kill -9 of the active node's corosync until the
// command is gone, and until it runs elsewhere. It reports the slowest rounds.
func BenchmarkFailover(b *testing.B) {
	var gone, moved time.Duration
	for b.Loop() {
		r := newFixture(b)
		r.start(1, 2, 3)
		i := r.next()
		start := time.Now()
		require.NoError(b, r.Node(i.node).Kill())
		await.Until(b, "the command is gone", func() bool { return !i.alive() })
		gone = max(gone, time.Since(start))
		r.awaitTakeover(i, 2)
		moved = max(moved, time.Since(start))
		require.NoError(b, r.Close())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(gone.Seconds()*1000, "ms-until-gone")
	b.ReportMetric(moved.Seconds()*1000, "ms-until-elsewhere")
}
