package sim_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// The tests here that look at the whole process do not run in parallel.

var ringDir = regexp.MustCompile(`/dev/shm/qb-sim-[^/]+`)

// mappedDirs returns the directories of the rings that this process has mapped.
func mappedDirs(t *testing.T) []string {
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	return slices.Compact(slices.Sorted(slices.Values(ringDir.FindAllString(string(maps), -1))))
}

func descriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return len(entries)
}

// joinRaw joins the group on a connection that takes no further events by itself.
func joinRaw(t *testing.T, n *ipctest.Node) *ipc.Conn {
	c := dial(t, n, "cpg")
	require.NoError(t, errorOf(call(t, c, cpgwire.Join("g", 1))))
	// The daemon writes the join's events after its reply, and the ring's is the
	// last. Until then it is still using the event ring, which a test may break.
	for ctx := await.Context(t); ; {
		e, err := c.Recv(ctx)
		require.NoError(t, err)
		if e.ID == cpgwire.RingEvent {
			return c
		}
	}
}

// startWithClients gives a killed, a stopped and a running daemon a client each, and
// returns the directories that exist then.
func startWithClients(t *testing.T) (*ipctest.Cluster, []*ipc.Conn, []string) {
	c := start(t, 3)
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
	require.NoError(t, start(t, 1).Close()) // so that Go's poller has opened its descriptors
	before := descriptors(t)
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
	assert.Equal(t, before, descriptors(t))

	n := c.Node(3)
	assert.True(t, logged(n, "starts"))
	assert.NoError(t, n.Wait(await.Context(t)))
	for _, err := range []error{n.Restart(), n.Kill(), n.DropMessages(1), c.Heal(), c.WaitMembers(await.Context(t))} {
		assert.ErrorContains(t, err, "the cluster is closed")
	}
}

const childEnv = "SIM_TEST_CHILD"

// child runs the present test in another process, with childEnv set, and returns
// the first line that it prints. It lives until it is killed.
func child(t *testing.T, value string) (*exec.Cmd, string) {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(await.Context(t), self, "-test.run=^"+t.Name()+"$")
	testenv.Isolate(cmd, childEnv+"="+value)
	require.NoError(t, errorOf(cmd.StdinPipe()))
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return cmd, strings.TrimSpace(line)
}

func report(line string) {
	fmt.Println(line)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func kill(t *testing.T, cmd *exec.Cmd) {
	require.NoError(t, cmd.Process.Kill())
	require.EqualError(t, await.Result(t, cmd.Wait), "signal: killed")
}

func TestKilledTestLeavesNothingBehind(t *testing.T) {
	if os.Getenv(childEnv) != "" {
		_, _, dirs := startWithClients(t)
		report(strings.Join(dirs, " "))
		return
	}
	t.Parallel()
	cmd, dirs := child(t, "clients")
	require.Regexp(t, ringDir, dirs)
	kill(t, cmd)
	for dir := range strings.FieldsSeq(dirs) {
		assert.EventuallyWithT(t, func(c *assert.CollectT) { assert.NoDirExists(c, dir) }, await.Timeout, tick)
	}
}

func TestOtherProcessesCanConnect(t *testing.T) {
	if dir := os.Getenv(childEnv); dir != "" {
		send(t, closing(cpg.Join(await.Context(t), "g", &cpg.Config{IPC: ipc.Config{SocketDir: dir}}))(t), "from afar")
		report("sent")
		return
	}
	t.Parallel()
	c := start(t, 2)
	g := join(t, c.Node(1))
	cmd, line := child(t, c.Node(2).IPC().SocketDir)
	require.Equal(t, "sent", line)
	member := cpg.Member{Node: 2, PID: uint32(cmd.Process.Pid)}
	assert.Equal(t, member, next(t, g, cpg.Message).From)
	kill(t, cmd)
	assert.Equal(t, []cpg.Change{{Member: member, Reason: cpg.ReasonProcDown}}, next(t, g, cpg.MembersChanged).Left)
}

// overfillRing sends numbered messages that fill an event ring several times over.
func overfillRing(t *testing.T, n *ipctest.Node) (count int) {
	g := closing(cpg.Join(await.Context(t), "g", &cpg.Config{IPC: withoutProbe(n), SendOnly: true}))(t)
	for ; count < 300; count++ {
		send(t, g, fmt.Sprintf("%10000d", count))
	}
	require.NoError(t, g.Flush(await.Context(t)))
	return count
}

func TestSlowReaderGetsAllAndThenAllIsIdle(t *testing.T) {
	c, ctx := start(t, 3), await.Context(t)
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
	n := start(t, 1).Node(1)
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
