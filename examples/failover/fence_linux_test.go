package main

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// fenceDummyFences follows the recipe in the manual.
func fenceDummyFences(t *testing.T, r *rig) {
	const recipe = `/usr/sbin/fence_dummy <"/etc/fence/$LOCKD_NODE_NAME"`
	manual, err := os.ReadFile("../../docs/fencing.md")
	require.NoError(t, err)
	require.Contains(t, string(manual), "-fence '"+recipe+"'")
	for _, node := range r.Nodes() {
		r.write(node.Name(), "action=off\nstatus_file="+r.path(node.Name()+".power")+"\n")
		r.write(node.Name()+".power", "on")
	}
	r.with("-fence", strings.Replace(recipe, "/etc/fence", r.dir, 1), "sleep", "300").start(3, 1)
	r.awaitRunning(3)
	r.processes[3].Signal(syscall.SIGKILL)
	r.awaitRunning(1)
	for node, want := range map[string]string{"node1": "on", "node2": "on", "node3": "off"} {
		power, err := os.ReadFile(r.path(node + ".power"))
		require.NoError(t, err)
		assert.Equal(t, want, string(power), node)
	}
}

func aBrokenDeviceIsConfirmed(t *testing.T, r *rig) {
	r.with("-fence", "sleep 300", "-fence-timeout=200ms", "sleep", "300").start(1, 2)
	r.awaitRunning(1)
	requireFailure(t, r.subcommand(3, "confirm-fenced", "node1"), 1, "node1 is not waiting to be fenced")
	r.processes[1].Signal(syscall.SIGKILL)
	for range 2 {
		r.processes[2].Stdout.Expect(`\{"kind":"fence-failed","node":1,"error":"the command did not finish within 200ms"\}`)
	}
	r.subcommand(3, "status", "-json").Stdout.Expect(`\{"name":".*","state":"fencing","standby":\[2\],"fencing":\[1\]\}`)
	requireFailure(t, r.subcommand(3, "move", "-to=2"), 1, `nothing can move in the state "fencing"`)
	r.subcommand(3, "confirm-fenced", "node1").RequireExit(0)
	r.processes[2].Stderr.Expect(`failover: a fence was confirmed by hand \(node=1, .*\)`)
	r.awaitRunning(2)
}

func TestALostNodeIsFencedOnceByEachGroup(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, &ipctest.Config{Nodes: 3})
	rigs := []*rig{newRig(t, c), newRig(t, c)}
	for _, r := range rigs {
		r.with("-state-dir", "/run/failover", "-fence", r.shell("echo $LOCKD_NODE $LOCKD_NODE_NAME >>fenced"), "sleep", "300").start(3, 1, 2)
	}
	require.NoError(t, c.Node(3).PowerOff())
	for _, r := range rigs {
		r.awaitRunning(1)
		for _, id := range []ipc.NodeID{1, 2} { // New views do not make the fence due again.
			r.processes[id].Terminate()
			r.processes[id].RequireExit(0)
			r.start(id)
		}
	}
	require.NoError(t, c.Node(3).Restart())
	require.NoError(t, c.WaitMembers(await.Context(t)))
	for _, r := range rigs {
		r.start(3)
		assert.Empty(t, r.awaitRunning(1).Fencing)
		assert.Equal(t, []string{"3 node3"}, r.lines("fenced"))
	}
}

func TestUnderTwoNode(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, &ipctest.Config{Nodes: 2})
	unfenced := newRig(t, c).with("sleep", "300")
	unfenced.start(1, 2)
	require.NoError(t, c.Reconfigure(map[string]string{"quorum.two_node": "1"}))
	out, err := c.Node(1).Command(await.Context(t), "corosync-cfgtool", "-R").CombinedOutput()
	require.NoError(t, err, "%s", out)
	for _, p := range unfenced.processes {
		p.Stderr.Expect(`failover: restart this program with -fence, .*two_node is set.*`)
	}
	unfenced.awaitRunning(1)
	requireFailure(t, clitest.Start(t, c.Node(1), nil, "-name", "x", "true"), 1, "safe only with -fence")

	r := newRig(t, c)
	r.with("-fence", r.shell("echo $node fences $LOCKD_NODE_NAME >>log"), "-fence-delay=1h", "sleep", "300").start(2, 1)
	r.awaitRunning(2)
	// The death of a process is no split, so nobody waits.
	r.processes[2].Signal(syscall.SIGKILL)
	r.expect("node1 fences node2")
	r.start(2)

	// In this group the holder has the higher id.
	other := newRig(t, c).with("-fence=true", "-fence-delay=1h", "sleep", "300")
	other.start(2, 1)
	other.awaitRunning(2)
	r.awaitRunning(1)
	require.NoError(t, c.Partition([]ipc.NodeID{1}))
	r.expect("node1 fences node2")
	const waits = `failover: waiting before the fence, .*wait=`
	r.processes[2].Stderr.Expect(waits + `1h30m0s, .*\)`)
	other.processes[2].Stderr.Expect(waits + `30m0s, .*\)`)
	other.processes[1].Stderr.Expect(waits + `1h0m0s, .*\)`)
	other.awaitRunning(2)
	assert.Len(t, r.lines("log"), r.seen)
	for _, p := range unfenced.processes {
		requireFailure(t, p, 1, "safe only with -fence")
	}
}
