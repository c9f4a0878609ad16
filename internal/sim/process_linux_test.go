package sim_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// The tests here that look at the whole process do not run in parallel.

const ringDir = `/dev/shm/qb-sim-[^/]+`

// mappedDirs returns the directories of the rings that this process has mapped.
func mappedDirs(t *testing.T) []string { return slices.Compact(testenv.Mapped(t, ringDir)) }

// joinRaw joins the group on a connection that takes no further events by itself.
func joinRaw(t *testing.T, n *ipctest.Node) *ipc.Conn {
	c := dial(t, n, "cpg")
	require.NoError(t, testutil.ErrorOf(call(t, c, cpgwire.Join("g", 1))))
	// The daemon writes the join's events after its reply, and the ring's is the
	// last. Until then it is still using the event ring, which a test may break.
	await.First(t, c.Recv, func(e ipc.Message) bool { return e.ID == cpgwire.RingEvent })
	return c
}

// startWithClients gives a killed, a stopped and a running daemon a client each, and
// returns the directories that exist then.
func startWithClients(t *testing.T) (*ipctest.Cluster, []*ipc.Conn, []string) {
	c := testcluster.Simulate(t, 3)
	var clients []*ipc.Conn
	for _, n := range c.Nodes() {
		clients = append(clients, joinRaw(t, n))
	}
	require.NoError(t, c.Node(1).Kill())
	require.NoError(t, c.Node(2).Stop())
	dirs := append(mappedDirs(t), filepath.Dir(c.Node(1).IPC().SocketDir))
	require.Len(t, dirs, 4)
	for _, dir := range dirs {
		require.DirExists(t, dir)
	}
	return c, clients, dirs
}

func TestCloseLeavesNothingBehind(t *testing.T) {
	require.NoError(t, testcluster.Simulate(t, 1).Close()) // so that Go's poller has opened its descriptors
	before := testenv.Descriptors(t)
	c, clients, dirs := startWithClients(t)
	require.NoError(t, c.Close())
	for _, dir := range dirs {
		assert.NoDirExists(t, dir)
	}
	for _, client := range clients {
		await.Recv(t, client.Done())
		require.NoError(t, client.Close())
	}
	assert.Empty(t, mappedDirs(t))
	assert.Equal(t, before, testenv.Descriptors(t))

	n := c.Node(3)
	assert.True(t, logged(n, "starts"))
	assert.NoError(t, n.Wait(await.Context(t)))
	for _, err := range []error{n.Restart(), n.Kill(), n.DropMessages(1), c.Heal(), c.WaitMembers(await.Context(t))} {
		assert.ErrorContains(t, err, "the cluster is closed")
	}
}

const childEnv = "SIM_TEST_CHILD"

func TestKilledTestLeavesNothingBehind(t *testing.T) {
	if os.Getenv(childEnv) != "" {
		_, _, dirs := startWithClients(t)
		testenv.Report(strings.Join(dirs, " "))
		return
	}
	t.Parallel()
	child, dirs := testenv.Rerun(t, childEnv+"=clients")
	require.Regexp(t, ringDir, dirs)
	child.Kill()
	for dir := range strings.FieldsSeq(dirs) {
		assert.EventuallyWithT(t, func(c *assert.CollectT) { assert.NoDirExists(c, dir) }, await.Timeout, await.Tick)
	}
}

func TestOtherProcessesCanConnect(t *testing.T) {
	if dir := os.Getenv(childEnv); dir != "" {
		send(t, testutil.Closing(cpg.Join(await.Context(t), "g", &cpg.Config{IPC: ipc.Config{SocketDir: dir}}))(t), "from afar")
		testenv.Report("sent")
		return
	}
	t.Parallel()
	c := testcluster.Simulate(t, 2)
	g := join(t, c.Node(1))
	child, line := testenv.Rerun(t, childEnv+"="+c.Node(2).IPC().SocketDir)
	require.Equal(t, "sent", line)
	member := cpg.Member{Node: 2, PID: uint32(child.PID())}
	assert.Equal(t, member, next(t, g, cpg.Message).From)
	child.Kill()
	assert.Equal(t, []cpg.Change{{Member: member, Reason: cpg.ReasonProcDown}}, next(t, g, cpg.MembersChanged).Left)
}

// overfillRing sends numbered messages that fill an event ring several times over.
func overfillRing(t *testing.T, n *ipctest.Node) (count int) {
	g := testutil.Closing(cpg.Join(await.Context(t), "g", &cpg.Config{IPC: testcluster.Unprobed(n), SendOnly: true}))(t)
	for ; count < 300; count++ {
		send(t, g, fmt.Sprintf("%10000d", count))
	}
	require.NoError(t, g.Flush(await.Context(t)))
	return count
}

func TestSlowReaderGetsAllAndThenAllIsIdle(t *testing.T) {
	c, ctx := testcluster.Simulate(t, 3), await.Context(t)
	slow := joinRaw(t, c.Node(2))
	for i, count := 0, overfillRing(t, c.Node(1)); i < count; {
		e, err := slow.Recv(ctx)
		require.NoError(t, err)
		if e.ID == cpgwire.MessageEvent {
			require.True(t, strings.HasSuffix(string(e.Body), fmt.Sprint(" ", i)), "message %d", i)
			i++
		}
	}

	// The simulator must not poll, even while a request is held back or a daemon is
	// stopped.
	require.NoError(t, c.Node(2).Stop())
	require.NoError(t, slow.Send(ctx, 2, make([]byte, 24)))
	require.NoError(t, c.Node(1).SetFlowControl(true))
	for quiet := false; !quiet; {
		require.NoError(t, ctx.Err(), "the process never comes to rest")
		var before, after syscall.Rusage
		require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &before))
		time.Sleep(500 * time.Millisecond) // the span that is measured
		require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &after))
		cpu := after.Utime.Nano() + after.Stime.Nano() - before.Utime.Nano() - before.Stime.Nano()
		quiet = after.Nvcsw-before.Nvcsw < 10 && time.Duration(cpu) < 5*time.Millisecond
	}
	require.NoError(t, c.Node(1).SetFlowControl(false))
}

func TestBrokenRingsEndOnlyTheirConnection(t *testing.T) {
	n := testcluster.Simulate(t, 1).Node(1)
	broken := joinRaw(t, n)
	dirs := mappedDirs(t)
	require.Len(t, dirs, 1)
	require.NoError(t, os.Truncate(filepath.Join(dirs[0], "event-data"), 0))

	g := join(t, n)
	assert.Equal(t, []cpg.Member{{Node: 1, PID: 1}, g.Self()}, next(t, g, cpg.MembersChanged).Members)
	assert.Equal(t, []cpg.Member{g.Self()}, next(t, g, cpg.MembersChanged).Members)
	await.Recv(t, broken.Done())
	assert.NoError(t, g.SendConfirmed(await.Context(t), nil))
}
