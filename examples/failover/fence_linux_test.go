package main

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
)

// failStop has a node fail to stop the resource a.
func (r *rig) failStop(active ipc.NodeID) { r.write(fmt.Sprintf("fail.node%d.a.stop", active), "1\n") }

// awaitTakeover waits until the resource a has been started on another node.
func (r *rig) awaitTakeover(from ipc.NodeID) {
	r.tb.Helper()
	r.until("it starts elsewhere", func() bool {
		log := r.lines("log")
		return strings.HasSuffix(log[len(log)-1], " start a") && !strings.HasPrefix(log[len(log)-1], r.Node(from).Name())
	})
}

// reboot powers a node on again, with a resource that stops.
func (r *rig) reboot(id ipc.NodeID) {
	r.tb.Helper()
	r.remove(fmt.Sprintf("fail.node%d.a.stop", id))
	r.rejoin()
	r.serve(id)
}

func TestANodeThatCannotStopIsSwitchedOffAndNoOther(t *testing.T) {
	t.Parallel()
	for how, protection := range map[string]string{"fenced": "fence.command = '@fence'", "reset": "watchdog = '@watchdog'"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, setup{})
			r.name, r.ownBinary = "app", how == "reset"
			r.configure(protection + "\nservice.app.resource = [@fake(a)]")
			r.serve()
			var want []string
			for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGSTOP, syscall.SIGKILL} {
				active := r.settle().Services[0].Node
				for _, id := range r.ids {
					_, armed := r.watchdogDeadline(id)
					assert.Equal(t, id == active && how == "reset", armed, "the watchdog of node%d", id)
				}
				r.failStop(active)
				r.daemons[active].Signal(signal)
				r.awaitTakeover(active)
				want = append(want, fmt.Sprintf("node%d %s", active, how))
				require.Equal(t, want, r.switchedOff(), "after %v", signal)
				r.reboot(active)
			}
			active := r.settle().Services[0].Node
			if how == "reset" { // A node that stops in time is spared.
				r.requireExit(r.spawn(active, true, []string{"-name", "x", "-watchdog", "@watchdog", "true"}), 1, "another failover on this node has the watchdog")
				partition(r, active, func() { r.awaitTakeover(active) })
			} else { // So is a frozen standby.
				r.freeze(r.others(active)[0])
				r.stop(active)
				r.awaitTakeover(active)
			}
			assert.Equal(t, want, r.switchedOff())
		})
	}
}

func TestAFenceStaysDueUntilItIsCorrectedOrConfirmed(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{})
	r.name = "app"
	services := "\n[service.app]\n" + inOrder + `resource = [@fake(a)]
[service.route]
resource = [@fake(b), {agent = "ocf:heartbeat:Route", params = {destination = "10.78.0.0/24", device = "absent0"}}]
monitor-every = "1h"`
	const broken = "fence.command = 'PASSWORD=" + password + "; sleep 300'\nfence.timeout = '1s'"
	r.write("up.node2.b", "") // It is left over beside a route that has never been there, and cannot be.
	r.configure(broken + services)
	r.serve()
	r.awaitRunning(1)
	awaitJSON(r, 1, "status -json -name route", "no node can start it", func(s control.ServiceStatus) bool { return len(s.Failures)+len(s.Unable) >= 3 })
	r.must(1, "disable -name route")
	assert.NoFileExists(t, r.path("up.node2.b"))
	assert.NotRegexp(t, "stop-failed|fence-failed", r.daemons[1].Stdout.String()+r.daemons[2].Stdout.String()+r.daemons[3].Stdout.String())

	r.failStop(1)
	r.daemons[1].Terminate()
	r.awaitLine(r.daemons[2].Stdout, `^\{"kind":"fence-failed","node":1,"error":"the command did not finish within 1s"\}`)
	r.fails(3, "status -json -name app", 0, `"fencing":\[1\]`)
	r.fails(3, "move -name app -to 2", 1, `nothing can move in the state "fencing"`)
	r.stop(2, 3)
	r.serve(2, 3)
	r.awaitLine(r.daemons[2].Stdout, `^\{"kind":"fence-failed","node":1,`)
	assert.NotContains(t, r.lines("log"), "node2 start a")
	r.configure("fence.command = '@fence'\nfence.timeout = '1s'"+services, 2, 3)
	r.daemons[2].Signal(syscall.SIGHUP)
	r.daemons[3].Signal(syscall.SIGHUP)
	r.awaitRunning(2)
	require.Equal(t, []string{"node1 fenced"}, r.switchedOff())
	r.reboot(1)

	r.configure(broken + services)
	r.must(1, "reload")
	r.powerOff(2, "off")
	r.awaitLine(r.daemons[1].Stdout, `^\{"kind":"fence-failed","node":2,`)
	r.fails(3, "confirm-fenced node3", 1, "node3 is not waiting to be fenced")
	r.must(3, "confirm-fenced -json -name app node2")
	r.awaitRunning(1)
	r.fails(3, "history", 0, `node2 confirmed: `)

	r.stop(3)
	r.configure("fence.none = true"+services, 3)
	r.serve(3)
	r.fails(3, "status", 1, `^node1 +online +fence\n.*\nnode3 +online +none\n(.*\n)*app: node3 cannot take it: its protection differs from that on node1$`)
}

func TestUnderTwoNode(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{nodes: 2})
	r.name = "app"
	r.named(1, "sleep", "300")
	r.named(2, "sleep", "300")
	r.settle()
	require.NoError(t, r.Reconfigure(map[string]string{"quorum.two_node": "1"}))
	r.shell(1, "corosync-cfgtool -R")
	for _, p := range r.daemons {
		r.awaitLine(p.Stderr, `^failover: restart this program with -fence, .*two_node is set`)
	}
	r.stop()
	r.fails(1, "-name x true", 1, "safe only with -fence")

	// An action in the settings is ignored.
	r.configure(`service.app = {nodes = [2, 1], resource = [{command = ["sleep", "300"]}]}
[fence]
agent = "fence_dummy"
delay = "1h"
node.node1 = {action = "status", status_file = "@dir/node1.power"}
node.node2 = {action = "status", status_file = "@dir/node2.power"}`)
	power := func(node string) string {
		text, err := os.ReadFile(r.path(node + ".power"))
		require.NoError(t, err)
		return string(text)
	}
	r.write("node1.power", "on")
	r.write("node2.power", "on")
	r.serve()
	r.awaitRunning(2)
	assert.Equal(t, "node1: node2 is on\nnode2: node2 is on\n", r.must(1, "fence-test node2"))
	r.daemons[2].Signal(syscall.SIGKILL) // The death of a process is no split, so nobody waits.
	r.awaitLine(r.daemons[1].Stdout, `^\{"kind":"fenced","node":2\}`)
	assert.Equal(t, []string{"on", "off"}, []string{power("node1"), power("node2")})
	assert.JSONEq(t, `{"from":1,"result":"node2 is off"}`, r.must(1, "fence-test -json 2"))
	r.awaitRunning(1)

	r.write("node2.power", "on")
	r.serve(2)
	require.NoError(t, r.Partition([]ipc.NodeID{1}))
	r.awaitCount(r.daemons[1].Stdout, 2, `^\{"kind":"fenced","node":2\}`)
	r.awaitLine(r.daemons[2].Stderr, `^failover serve: waiting before the fence, .*wait=1h30m0s`)
	assert.Equal(t, []string{"on", "off"}, []string{power("node1"), power("node2")})
	r.awaitRunning(1)
}

func TestGiveUpEndsADaemonWhoseCorosyncStaysAway(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{nodes: 1})
	r.name = "app"
	p := r.named(1, fakes("a", "-no-fence", "-give-up=3s", "sh", "-c", "@sh; echo $$ >pid; exec sleep 300")...)
	server := r.awaitPID("pid", 0)
	require.NoError(t, r.Node(1).Kill())
	r.requireExit(p, 1, "is corosync running")
	r.expect("node1 start a", "node1 stop a")
	assert.False(t, testenv.Alive(server))
}
