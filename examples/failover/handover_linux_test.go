package main

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
)

func TestResourcesThatChangeHandsNeverRunTwice(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{})
	define := func(name, nodes, resource string) {
		r.name = name
		r.configure("fence.command = '@fence'\nservice." + name + " = {nodes = " + nodes + ", resource = [" + resource + "]}")
	}
	define("db", "[1, 2, 3]", "@fake(old)")
	r.serve()
	r.settle()
	r.expect("node1 start old")

	// What maintenance has left is stopped by the definition that it had, also by a new process whose probe cannot tell.
	r.must(1, "maintenance on")
	define("db", "[1, 2, 3]", "@fake(new)")
	r.stop(1)
	r.write("fail.node1.old.monitor", "5\n")
	r.launch(1, "serve", "-json", "-config", r.path(r.file(1)))
	r.awaitService(2, "it is found", func(s control.ServiceStatus) bool { return s.State == "unmanaged" })
	r.remove("fail.node1.old.monitor")
	r.must(2, "reload")
	r.must(2, "maintenance off")
	r.awaitRunning(1)
	r.expect("node1 stop old", "node1 start new")

	// A service under a new name waits for the stop under the old one.
	define("renamed", "[2, 1]", "@fake(new)")
	r.write("hang.node1.new.stop", "")
	reload := r.begin(3, "reload")
	r.expect("node1 stop new")
	r.awaitService(3, "it waits", func(s control.ServiceStatus) bool { return strings.Contains(s.Error, "still runs as part of db") })
	r.remove("hang.node1.new.stop")
	r.requireExit(reload, 0, "")
	r.expect("node2 start new")

	r.must(1, "drain node1")
	r.fails(1, "drain node2", 1, "no other node can take renamed")
	r.must(1, "undrain node1")
	r.configure("fence.command = '@fence'")
	r.fails(1, "reload", 1, "has no service")
	define("renamed", "[2, 1]", "{address = '10.77.0.3/24'}")
	r.fails(1, "reload", 1, "10.77.0.3 is corosync's address of node3")

	// The loss of another node holds up a leave, which must not get this one fenced.
	r.powerOff(3, "off")
	r.stop(2)
	r.expect("node2 stop new", "node1 start new")
	assert.Equal(t, []string{"node3 off"}, r.switchedOff())
}

func TestARenamedServiceWaitsForTheFenceAfterTheOldOneFailsToStop(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{})
	r.name = "pg"
	const file = "fence.command = 'until test -e @dir/reachable; do sleep 0.1; done; @fence'\nservice.%s = {nodes = [1, 2, 3], resource = [@fake(x)]}"
	r.configure(fmt.Sprintf(file, "db"))
	r.serve()
	r.settle()
	r.expect("node1 start x")
	r.write("fail.node1.x.stop", "1\n")
	r.configure(fmt.Sprintf(file, "pg"))
	r.fails(2, "reload", 1, "db has failed on node1")
	r.awaitService(2, "it waits", func(s control.ServiceStatus) bool { return s.State == "fencing" })
	r.write("reachable", "")
	r.awaitRunning(2)
	assert.Equal(t, []string{"node1 fenced"}, r.switchedOff())
}

func TestAResourceThatTwoServicesHaveSharedIsNotStartedBesideOneThatFailsToStop(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{})
	define := func(services ...string) {
		file := "fence.command = 'until test -e @dir/reachable; do sleep 0.1; done; @fence'"
		for i := 0; i < len(services); i += 2 {
			file += fmt.Sprintf("\nservice.%s = {nodes = %s, resource = [{command = ['sh', '-c', '@sh; echo $node >>log; exec sleep 300'], stop = 'test ! -e @dir/stuck'}]}",
				services[i], services[i+1])
		}
		r.name = services[0]
		r.configure(file)
	}
	define("first", "[3]")
	r.serve()
	r.expect("node3")
	define("second", "[1]", "first", "[3]")
	r.must(2, "reload")
	r.expect("node1")
	define("second", "[1]")
	r.must(2, "reload")

	r.write("stuck", "")
	define("renamed", "[2]")
	r.fails(2, "reload", 1, "second has failed on node1")
	r.awaitService(2, "it waits", func(s control.ServiceStatus) bool { return s.State == "fencing" })
	r.expectNoMore()
	r.remove("stuck")
	r.write("reachable", "")
	r.expect("node2")
	assert.Equal(t, []string{"node1 fenced"}, r.switchedOff())
}

func TestMaintenanceDoesNotPassAResourceOnToAnotherNameThatWaitsForIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{})
	for id, name := range map[ipc.NodeID]string{1: "a", 2: "b"} {
		r.configure(fmt.Sprintf(`service.%s = {nodes = [%d], resource = [{command = ["sh", "-c", '@sh; @once; echo started >>log; exec sleep 300']}]}`, name, id), id)
	}
	r.serve(1, 2) // Both wait for the first lease, and so ask for their locks together.
	r.expect("started")
	r.must(3, "maintenance on")
	r.fails(3, "status", 1, `^[ab] +stopped `)
	r.expectNoMore()
}

func TestAnAddressFromFlagsIsTakenOverUnderANewNameAfterMaintenance(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{})
	start := func(ids ...ipc.NodeID) {
		for _, id := range ids {
			r.launch(id, "-json", "-name", r.name, "-address", webAddress+"/24")
		}
	}
	r.name = "old"
	start(r.ids...)
	active := r.settle().Services[0].Node
	others := r.others(active)
	r.must(active, "maintenance on")
	trial := r.begin(active, "-json -name trial -address "+webAddress+"/24 sleep 300")
	r.awaitLine(trial.Stdout, `^\{"kind":"unable",.*this node has it already`)
	trial.Terminate()
	r.requireExit(trial, 0, "")
	r.stop()

	r.name = "new"
	start(others...)
	awaitJSON(r, active, "status -json", "both have started", func(s control.Status) bool {
		return s.Nodes[others[0]-1].State == "maintenance" && s.Nodes[others[1]-1].State == "maintenance"
	})
	r.fails(active, "maintenance off", 1, fmt.Sprintf("new is not started until node%d has been probed", active))
	start(active)
	r.awaitRunning(active)
	r.must(active, fmt.Sprint("move -name new -to ", others[0]))
	r.shell(active, "test -z \"$(ip addr show to "+webAddress+")\"")
	r.shell(others[0], "test -n \"$(ip addr show to "+webAddress+")\"")

	// So does a file, also if it does not list the node that has the address.
	r.must(active, "maintenance on")
	r.stop()
	r.name = "filed"
	r.configure(fmt.Sprintf("service.filed = {nodes = [%d], resource = [{address = '%s/24'}]}", active, webAddress))
	r.launch(active, "serve", "-json", "-config", r.path(r.file(active)))
	r.awaitService(active, "it has started", func(control.ServiceStatus) bool { return true })
	r.fails(active, "maintenance off", 1, fmt.Sprintf("filed is not started until node%d has been probed", others[0]))
	r.serve(others[0])
	r.awaitRunning(active)
	r.shell(others[0], "test -z \"$(ip addr show to "+webAddress+")\"")
}

func TestOnlyServeAnswersForWhatItHasLeftOnANode(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{})
	r.name = "db"
	const file = "fence.command = 'false'\nservice.%s = {nodes = %s, resource = [@fake(x)]}"
	r.configure(fmt.Sprintf(file, "db", "[1, 2]"))
	r.serve()
	r.awaitRunning(1)
	for _, id := range r.ids {
		r.awaitLine(r.spawn(id, false, strings.Fields("-json -name mail -fence false sleep 300")).Stdout, quorateView)
	}
	r.must(1, "maintenance on")
	r.stop(1)
	r.configure(fmt.Sprintf(file, "pg", "[2, 3]"))
	r.must(2, "reload")
	r.fails(2, "maintenance off", 1, "is not started until node1 has been probed")
	r.fails(2, "maintenance on", 1, "node1")
	r.serve(1)
	r.expect("node1 start x", "node1 stop x", "node2 start x")

	// A restart keeps all its locks, so it need not wait for a fence.
	r.name = "pg"
	r.awaitRunning(2)
	r.powerOff(3, "off")
	r.awaitService(2, "a fence is due", func(s control.ServiceStatus) bool { return len(s.Fencing) == 1 })
	r.must(2, "restart -timeout 1m -name pg")
	r.expect("node2 stop x", "node2 start x")
}

func TestANodeWithoutItsStateLearnsOfMaintenanceWhileNoOtherDaemonRuns(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{})
	r.name = "db"
	r.configure("fence.command = '@fence'\nservice.db = {nodes = [1, 2, 3], resource = [@fake(db)]}")
	r.serve()
	r.settle()
	r.expect("node1 start db")
	var reminders []int
	noteReminders := func() {
		for _, id := range r.ids {
			reminders = append(reminders, r.awaitChild(id, "(maintenance)"))
		}
	}
	r.must(1, "maintenance on")
	noteReminders()

	// Node3 is installed anew, node1 is out of reach, and node2 has only what its killed daemon has left.
	r.stop(1)
	require.NoError(t, r.Node(1).Terminate(await.Context(t)))
	r.daemons[2].Signal(syscall.SIGKILL)
	r.stop(3)
	require.NoError(t, syscall.Kill(reminders[2], syscall.SIGKILL))
	r.shell(3, "rm -r /var/lib/failover")
	r.fails(3, "status", 1, "failover was stopped in maintenance")
	r.launch(3, "serve", "-json", "-config", r.path(r.file(3)))
	r.awaitService(3, "it knows of maintenance", func(s control.ServiceStatus) bool { return strings.HasPrefix(s.Error, "it may be running on node1") })

	r.rejoin()
	for _, id := range r.others(3) {
		r.launch(id, "serve", "-json", "-config", r.path(r.file(id)))
	}
	noteReminders()
	awaitJSON(r, 3, "status -json", "all are back", func(s control.Status) bool {
		return !slices.ContainsFunc(s.Nodes, func(n control.NodeStatus) bool { return n.State != "maintenance" })
	})
	r.fails(3, "maintenance -json off", 0, `"name":"db","state":"running","node":1,`)
	r.until("all reminders have ended", func() bool { return !slices.ContainsFunc(reminders, testenv.Alive) })
	r.expectNoMore()
	assert.Empty(t, r.switchedOff())
}

func TestANodeWithoutItsStateWaitsForANodeOnWhichMaintenanceMayHaveLeftAService(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{})
	r.name = "web"
	r.configure(`service.web = {nodes = [1, 2, 3], resource = [{command = ["sh", "-c", '@sh; @once; echo $node >>log; exec sleep 300']}]}`)
	r.serve()
	r.settle()
	r.expect("node1")
	r.must(1, "maintenance on")

	// Node1 is out of reach, node2 has rebooted without failover, and node3 is installed anew.
	require.NoError(t, r.Node(1).Terminate(await.Context(t)))
	for _, id := range r.others(1) {
		reminder := r.awaitChild(id, "(maintenance)")
		r.stop(id)
		require.NoError(t, syscall.Kill(reminder, syscall.SIGKILL))
	}
	r.shell(3, "rm -r /var/lib/failover")
	r.serve(3)
	r.awaitLine(r.daemons[3].Stdout, `^\{"kind":"unable",.*cannot tell whether the service runs on node1; `)
	awaitJSON(r, 3, "status -json", "only that holds it back", func(s control.Status) bool { return s.Services[0].State == "stopped" })
	r.expectNoMore()

	r.powerOff(1, "off")
	r.must(3, "confirm-fenced node1")
	r.expect("node3")
}
