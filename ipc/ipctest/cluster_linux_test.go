package ipctest_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestOneProcessReachesFiveNodes(t *testing.T) {
	t.Parallel()
	c := ipctest.Start(t, &ipctest.Config{Nodes: 5})
	require.Len(t, c.Nodes(), 5)
	for i, n := range c.Nodes() {
		assert.EqualValues(t, i+1, n.ID())
		assert.Equal(t, fmt.Sprintf("node%d", i+1), n.Name())
		assert.Regexp(t, fmt.Sprintf(`(?s)Quorate: +Yes.*Total votes: +5.* %s \(local\)`, n.Name()), run(t, n, "corosync-quorumtool"))
		assert.Contains(t, n.Log(), "local addr: "+n.Addrs()[0].String())

		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: filepath.Join(n.IPC().SocketDir, "votequorum")})
		require.NoError(t, err)
		raw, err := conn.SyscallConn()
		require.NoError(t, err)
		require.NoError(t, raw.Control(func(fd uintptr) {
			cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			require.NoError(t, err)
			assert.EqualValues(t, n.PID(), cred.Pid)
			assert.EqualValues(t, os.Geteuid(), cred.Uid)
		}))
		require.NoError(t, conn.Close())
	}
	assert.PanicsWithValue(t, "ipctest: the cluster has no node 6", func() { c.Node(6) })
}

func TestIPv6WithTwoNodeQuorum(t *testing.T) {
	t.Parallel()
	c := ipctest.Start(t, &ipctest.Config{Nodes: 2, Links: 2, IPv6: true, Settings: map[string]string{
		"quorum.two_node": "1",
		"totem.token":     "2000",
	}})
	n := c.Node(2)
	assert.Regexp(t, `(?s)fd77::2\b.*fd77:0:0:1::2\b`, run(t, n, "corosync-cfgtool", "-s"))
	assert.Contains(t, run(t, n, "corosync-quorumtool"), "2Node")
	assert.Equal(t, "2000", key(t, n, "runtime.config.totem.token"))
}

func TestChosenAndDerivedIDs(t *testing.T) {
	t.Parallel()
	c := ipctest.Start(t, &ipctest.Config{Nodes: 3, Settings: map[string]string{
		"totem.transport":        "udpu",
		"nodelist.node.0.nodeid": "739512321",
		"nodelist.node.1.nodeid": "3000000000",
		"nodelist.node.2.nodeid": "",
		"nodelist.node.2.name":   "",
	}})
	const derived = 10<<24 | 77<<16 | 3
	requireMembers(t, c, 739512321, 3000000000, derived)
	assert.Empty(t, c.Node(derived).Name())
	for _, n := range c.Nodes() {
		assert.Contains(t, run(t, n, "corosync-cfgtool", "-s"), fmt.Sprintf("Local node ID %d,", n.ID()))
	}
}

func TestNoQuorumProvider(t *testing.T) {
	t.Parallel()
	c := ipctest.Start(t, &ipctest.Config{Nodes: 2, Settings: map[string]string{"quorum": ""}})
	requireMembers(t, c, 1, 2)
	assert.FileExists(t, filepath.Join(c.Node(1).IPC().SocketDir, "quorum"))
	assert.NoFileExists(t, filepath.Join(c.Node(1).IPC().SocketDir, "votequorum"))
}

func TestQuorumDeviceVotesAreExpected(t *testing.T) {
	t.Parallel()
	c := ipctest.Start(t, &ipctest.Config{Nodes: 2, Settings: map[string]string{
		"quorum.device.model": "test",
		"quorum.device.votes": "1",
	}})
	assert.Regexp(t, `Expected votes: +3`, run(t, c.Node(1), "corosync-quorumtool"))
}

func TestAbstractSockets(t *testing.T) {
	t.Parallel()
	n := ipctest.Start(t, &ipctest.Config{AbstractSockets: true}).Node(1)
	assert.Contains(t, run(t, n, "cat", "/proc/net/unix"), " @cpg@@")
	assert.Equal(t, "ipctest", key(t, n, "totem.cluster_name"))
	assert.NoFileExists(t, filepath.Join(n.IPC().SocketDir, "cpg"))
}

func TestPrivateShmFillsUp(t *testing.T) {
	t.Parallel()
	n := ipctest.Start(t, &ipctest.Config{ShmSize: 8 << 20}).Node(1)
	require.Equal(t, strconv.Itoa(8<<20), run(t, n, "sh", "-c", `echo $(($(stat -f -c '%b * %S' /dev/shm)))`))

	run(t, n, "fallocate", "-l", "7M", "/dev/shm/ballast")
	require.Error(t, n.Command(await.Context(t), "corosync-cpgtool").Run())
	run(t, n, "rm", "/dev/shm/ballast")
	run(t, n, "corosync-cpgtool")
}

func TestReconfigureAndReload(t *testing.T) {
	t.Parallel()
	c := ipctest.Start(t, nil)
	require.NoError(t, c.Reconfigure(map[string]string{"totem.token": "4000"}))
	require.ErrorContains(t, c.Reconfigure(map[string]string{"totem.token": "5000", "bad": "1"}), `"bad"`)
	require.NoError(t, c.Reconfigure(map[string]string{"totem.join": "60"}))
	require.Equal(t, "1000", key(t, c.Node(1), "totem.token"))

	run(t, c.Node(1), "corosync-cfgtool", "-R")
	assert.Equal(t, "4000", key(t, c.Node(1), "totem.token"))
	assert.Equal(t, "60", key(t, c.Node(1), "totem.join"))
}

func TestUIDGIDLetsAnotherUserIn(t *testing.T) {
	testenv.NeedsRoot(t)
	t.Parallel()
	n := ipctest.Start(t, &ipctest.Config{Settings: map[string]string{"uidgid.0.uid": strconv.Itoa(nobody)}}).Node(1)
	as := func(id int) *exec.Cmd {
		return n.Command(await.Context(t), "setpriv", fmt.Sprint("--reuid=", id), fmt.Sprint("--regid=", id), "--clear-groups",
			"/usr/sbin/corosync-cmapctl", "-g", "totem.cluster_name")
	}
	assert.Contains(t, testenv.Run(t, as(nobody)), "ipctest")
	out, err := as(nobody - 1).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(out), "CS_ERR_ACCESS")

	outside := exec.CommandContext(await.Context(t), "test", "-w", filepath.Join(n.IPC().SocketDir, "cpg"))
	outside.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	assert.NoError(t, outside.Run(), "the user cannot reach the socket from outside the node")
}

func TestDaemonThatCannotStartIsReported(t *testing.T) {
	t.Parallel()
	_, err := ipctest.New(await.Context(t), &ipctest.Config{Settings: map[string]string{"totem.token": "soon"}})
	assert.ErrorContains(t, err, "node 1: the daemon is not running (exit status")
	assert.ErrorContains(t, err, "totem.token", "the daemon's own complaint")
}

func TestNewHonoursItsContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(await.Context(t))
	cancel()
	_, err := ipctest.New(ctx, nil)
	assert.ErrorIs(t, err, context.Canceled)
}

// A failedTest has failed, and keeps what is logged.
type failedTest struct {
	testing.TB
	logged string
}

func (*failedTest) Failed() bool      { return true }
func (f *failedTest) Log(args ...any) { f.logged += fmt.Sprint(args...) }

func TestFailedTestShowsTheLogs(t *testing.T) {
	t.Parallel()
	var failed failedTest
	t.Run("cluster", func(t *testing.T) {
		failed.TB = t
		ipctest.Start(&failed, &ipctest.Config{Nodes: 2, Down: []ipc.NodeID{1}})
	})
	assert.Regexp(t, `(?s)log on node 2:.*A new membership`, failed.logged)
}

func TestWorksWithoutRoot(t *testing.T) {
	testenv.NeedsRoot(t) // any other user shows it with every test
	t.Parallel()

	dir, err := os.MkdirTemp("/tmp", "unprivileged")
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	require.NoError(t, os.Chmod(dir, 0o755))
	program := filepath.Join(dir, "test")
	testenv.Run(t, exec.CommandContext(await.Context(t), "install", "-m", "755", testenv.Self(t), program))

	as := func(name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(await.Context(t), name, args...)
		cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin"}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		return cmd
	}
	if out, err := as("unshare", "--map-root-user", "--net", "true").CombinedOutput(); err != nil {
		t.Skipf("this system allows namespaces only to root: %s", out)
	}
	out := testenv.Run(t, as(program, "-test.v", "-test.parallel=4", "-test.run=FiveNodes|Command|Partition|PrivateShm|NothingBehind"))
	assert.Contains(t, out, "--- PASS: TestOneProcessReachesFiveNodes")
}
