package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// A device is a fence command that fails until it is repaired, and notes its
// successes.
type device struct {
	t   *testing.T
	dir string
}

func newDevice(t *testing.T) device { return device{t, testenv.TempDir(t)} }

func (d device) flag() string {
	return fmt.Sprintf(`-fence=cd %s && test -e works && echo $LOCKD_NODE >>fenced`, d.dir)
}

func (d device) repair() {
	require.NoError(d.t, os.WriteFile(filepath.Join(d.dir, "works"), nil, 0o600))
}

// fenced lists the nodes without repeats. A try that a new view or another fencer has
// cancelled can still succeed, and is then made again.
func (d device) fenced() string {
	text, _ := os.ReadFile(filepath.Join(d.dir, "fenced"))
	return strings.Join(slices.Compact(strings.SplitAfter(string(text), "\n")), "")
}

func aDeathIsFencedAndALeaveIsNot(t *testing.T, c *ipctest.Cluster) {
	device := newDevice(t)
	d := startDaemons(t, c, device.flag(), "-json")
	d[2].connect().call(exclusive(1, "x"), eventGranted)
	d[0].connect().awaitWaiters("x", 0)
	d[2].Signal(syscall.SIGKILL)
	d[0].Stdout.Expect(`\{"kind":"fence-failed","node":3,"error":"the command exited with 1"\}`)

	// The pending fence outlives all daemons that have seen the death.
	for _, d := range d[:2] {
		d.Terminate()
		d.RequireExit(0)
		d.start(device.flag(), "-json", "-grace=10ms")
		d.await("fencing", 2)
	}
	p := d[1].connect()
	assert.Equal(t, []ipc.NodeID{3}, p.status().Fencing)
	assert.Equal(t, "it is taken", p.call(try(1, "x"), eventDenied).Error)
	assert.Equal(t, "timed out after 1ms: node 3 has yet to be fenced", p.call(request{Op: opLock, Name: "x", TimeoutMS: 1}, eventDenied).Error)
	p.queue(exclusive(1, "x"), 1)
	device.repair()
	p.expect(1, eventGranted)
	assert.Equal(t, "3\n", device.fenced())

	// A daemon whose client keeps its lock cannot leave cleanly, so its node is fenced.
	d[1].Terminate()
	p.expect(1, eventLost)
	d[0].Stdout.Expect(`\{"kind":"fenced","node":2\}`)
}

func aTerminalGetsNobodyFenced(t *testing.T, c *ipctest.Cluster) {
	device := newDevice(t)
	witness := startDaemon(t, c.Node(1), device.flag())
	startDaemon(t, c.Node(3), device.flag())
	r, broken, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, r.Close())
	defer broken.Close()
	d := startDaemonWriting(t, c.Node(2), broken, device.flag())
	p := d.connect()
	p.call(exclusive(1, "x"), eventGranted)

	require.NoError(t, d.cmd.Process.Signal(syscall.SIGTSTP))
	p.call(unlock(1), eventReleased)
	require.NoError(t, d.cmd.Process.Signal(syscall.SIGHUP))
	require.NoError(t, await.Result(t, d.cmd.Wait))
	witness.await("granting", 2)
}

func aFenceIsConfirmedByHand(t *testing.T, c *ipctest.Cluster) {
	d := startDaemons(t, c, "-fence=false")
	d[2].connect().call(exclusive(1, "x"), eventGranted)
	d[2].Signal(syscall.SIGKILL)
	d[1].await("fencing", 2)
	p := d[0].connect()
	p.queue(exclusive(1, "x"), 1)
	for node, says := range map[string]string{"1": "node 1 is not waiting to be fenced", "node9": "no configured node"} {
		refused := d[1].command("confirm-fenced", node)
		refused.RequireExit(1)
		assert.Contains(t, refused.Stderr.String(), says)
	}
	d[1].command("confirm-fenced", "node3").RequireExit(0)
	p.expect(1, eventGranted)
}

func aHolderThatOutlivesAllDaemonsIsFenced(t *testing.T, c *ipctest.Cluster) {
	device := newDevice(t)
	d := startDaemons(t, c, device.flag())
	frozen := d[2].hold("x")
	frozen.Signal(syscall.SIGSTOP)
	for _, d := range d {
		await.Until(t, "the record is beside the socket", func() bool {
			records, _ := filepath.Glob(d.socket + ".state/*/holders.*")
			return len(records) == 1
		})
		d.Signal(syscall.SIGSTOP) // so that none sees the others die
	}
	for _, d := range d {
		d.Signal(syscall.SIGKILL)
		d.Wait()
	}

	// The holder's own daemon is the last to come back.
	for _, d := range d {
		d.start(device.flag())
	}
	d[0].await("fencing", 3)
	p := d[0].connect()
	assert.Equal(t, []ipc.NodeID{3}, p.status().Fencing)
	p.queue(exclusive(1, "x"), 1)
	device.repair()
	assert.Greater(t, p.expect(1, eventGranted).Token, frozen.token)
	assert.Equal(t, "3\n", device.fenced())
}

// One wait for processes to be left out serves two groups.
func TestProcessesThatDoNotAnswerAreLeftOut(t *testing.T) {
	t.Parallel()
	c, device := testcluster.Start(t, testcluster.Stable(3)), newDevice(t)
	device.repair()

	// Without -fence, a frozen daemon keeps its locks and loses its place in the queues.
	d := startDaemons(t, c)
	one, two, three := d[0].connect(), d[1].connect(), d[2].connect()
	one.call(exclusive(1, "wanted"), eventGranted)
	three.call(exclusive(1, "kept"), eventGranted)
	three.queue(exclusive(2, "wanted"), 1)
	two.queue(exclusive(1, "wanted"), 2)
	two.queue(exclusive(2, "kept"), 1)
	d[2].Signal(syscall.SIGSTOP)
	d[0].Signal(syscall.SIGKILL)

	// A newcomer fences a frozen daemon that it has never met, and no program that listens.
	stranger := startDaemon(t, c.Node(3), "-group=stranger")
	stranger.connect().call(exclusive(1, "x"), eventGranted)
	stranger.Signal(syscall.SIGSTOP)
	listener, err := cpg.Join(await.Context(t), "stranger", &cpg.Config{IPC: *c.Node(2).IPC()})
	require.NoError(t, err)
	defer listener.Close()
	newcomer := startDaemon(t, c.Node(1), device.flag(), "-group=stranger")

	two.expect(1, eventGranted)
	assert.Equal(t, "it is taken", two.call(try(3, "kept"), eventDenied).Error)
	d[1].command("status").Stdout.Expect(fmt.Sprintf(`without: (node)?3/%d`, d[2].PID()))
	d[2].Signal(syscall.SIGCONT)
	three.expect(1, eventLost)
	three.call(unlock(1), eventReleased)
	two.expect(2, eventGranted)

	newcomer.connect().call(exclusive(1, "x"), eventGranted)
	assert.Equal(t, "3\n", device.fenced())
}

func TestAFrozenDaemonsJobEndsByItselfBeforeTheNextBegins(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, &ipctest.Config{Nodes: 3})
	d := startDaemons(t, c)
	old, kept, next := d[0].hold("x"), d[1].hold("y"), d[2].connect()
	kept.Signal(syscall.SIGSTOP) // Its supervisor goes on reading the renewals.
	next.queue(exclusive(1, "x"), 1)
	d[0].Signal(syscall.SIGSTOP)
	require.NoError(t, c.Partition([]ipc.NodeID{1}))
	next.expect(1, eventGranted)
	assert.False(t, old.alive())
	old.RequireExit(1)
	assert.Contains(t, old.Stderr.String(), "stopped renewing the lease")
	assert.True(t, kept.alive())
}

func TestAFrozenDaemonThatOnlyWaitsIsNamedAndPassedOver(t *testing.T) {
	t.Parallel()
	d := startDaemons(t, testcluster.Start(t, &ipctest.Config{Nodes: 3}))
	holder, frozen, next := d[0].connect(), d[1].connect(), d[2].connect()
	holder.call(exclusive(1, "x"), eventGranted)
	frozen.queue(exclusive(1, "x"), 1)
	next.queue(exclusive(1, "x"), 2)
	d[1].Signal(syscall.SIGSTOP)
	await.Until(t, "it is named", func() bool { return len(holder.status().Silent) == 1 })
	d[0].command("status").Stdout.Expect(fmt.Sprintf(`silent:  (node)?2/%d`, d[1].PID()))
	holder.call(unlock(1), eventReleased)
	next.expect(1, eventGranted)
	d[1].Signal(syscall.SIGCONT)
	next.call(unlock(1), eventReleased)
	frozen.expect(1, eventGranted)
}

// fullPipe returns a file to which a write blocks.
func fullPipe(t *testing.T) *os.File {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	size, err := unix.FcntlInt(w.Fd(), unix.F_GETPIPE_SZ, 0)
	require.NoError(t, err)
	_, err = w.Write(make([]byte, size))
	require.NoError(t, err)
	return w
}

func TestAMinorityLosesItsLocksAndTheMajorityWaitsForTheFence(t *testing.T) {
	t.Parallel()
	c, device := testcluster.Start(t, &ipctest.Config{Nodes: 3}), newDevice(t)
	d := startDaemons(t, c, device.flag())
	old := d[0].hold("x")
	minority, keeper, majority := d[0].connect(), d[1].connect(), d[2].connect()
	keeper.call(exclusive(1, "kept"), eventGranted)
	majority.queue(exclusive(1, "x"), 1)
	minority.queue(exclusive(1, "x"), 2)

	require.NoError(t, c.Partition([]ipc.NodeID{1}))
	old.RequireExit(1)
	assert.False(t, old.alive())
	minority.call(try(2, "free"), eventDenied)
	d[0].await("inquorate", 1)
	minority.queue(exclusive(2, "free"), 1)

	d[1].Stdout.Expect(`will try again to fence node1: .*`)
	majority.call(try(2, "free"), eventDenied)
	device.repair()
	token := majority.expect(1, eventGranted).Token
	assert.Greater(t, token, old.token)
	assert.Equal(t, "inquorate", minority.status().State) // and no grant has come before that reply

	require.NoError(t, c.Heal())
	minority.expect(2, eventGranted)
	majority.call(unlock(1), eventReleased)
	assert.Greater(t, minority.expect(1, eventGranted).Token, token)
	keeper.call(unlock(1), eventReleased)

	// A node that shuts down in good order gives its locks back, and is not fenced.
	majority.queue(exclusive(2, "x"), 1)
	last := d[2].hold("y")
	admin, err := cfg.Open(await.Context(t), c.Node(3).IPC())
	require.NoError(t, err)
	defer admin.Close()
	require.NoError(t, admin.Shutdown(await.Context(t), cfg.ShutdownRequest))
	last.RequireExit(1)
	keeper.call(exclusive(1, "y"), eventGranted)
	assert.Equal(t, "1\n", device.fenced())

	// Its waiters are served once corosync is back.
	minority.call(unlock(1), eventReleased)
	require.NoError(t, c.Node(3).Wait(await.Context(t)))
	require.NoError(t, c.Node(3).Restart())
	majority.expect(2, eventGranted)
}

func TestAHolderIsToldOfAStallAndOfTheDaemonsDeath(t *testing.T) {
	t.Parallel()
	c, device := testcluster.Start(t, &ipctest.Config{Nodes: 2, Down: []ipc.NodeID{2}, Settings: map[string]string{
		"quorum.two_node": "1", "quorum.wait_for_all": "0",
	}}), newDevice(t)
	n := c.Node(1)
	refused := startDaemon(t, n)
	refused.RequireExit(1)
	assert.Contains(t, refused.Stderr.String(), "safe only with -fence")

	device.repair()
	d := startDaemon(t, n, device.flag(), "-fence-delay=0", "-startup-grace=0")
	d.await("granting", 1)
	assert.Equal(t, "2\n", device.fenced(), "a first view fences the nodes outside the ring")

	blocked := startDaemonWriting(t, n, fullPipe(t), "-fence=true", "-fence-delay=0", "-startup-grace=0", "-group=mute")
	p := blocked.connect()
	for id, name := range []string{"first", "x", "y"} {
		p.call(exclusive(uint64(id), name), eventGranted)
	}
	p.call(unlock(0), eventReleased) // The daemon must now watch another lock.

	first := d.hold("x")
	require.NoError(t, n.Stop())
	for range 2 { // although its daemon cannot log the stall
		r, err := p.receive()
		require.NoError(t, err)
		assert.Equal(t, eventLost, r.Event)
	}
	require.NoError(t, blocked.cmd.Process.Kill())
	first.RequireExit(1)
	assert.Contains(t, first.Stderr.String(), "corosync is not answering")
	require.NoError(t, n.Continue())

	second := d.hold("x")
	require.NoError(t, n.Kill())
	second.RequireExit(1)
	assert.Contains(t, second.Stderr.String(), "disconnected from corosync")
	require.NoError(t, n.Restart())
	assert.IsIncreasing(t, []uint64{first.token, second.token, d.hold("x").token})
}
