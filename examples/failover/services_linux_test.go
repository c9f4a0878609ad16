package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
)

// inOrder is the key that has a service prefer the nodes in the order of their ids.
const inOrder = "nodes = [1, 2, 3]\n"

// awaitEvent waits until a node's serve has reported on the rig's service. The fields are a pattern.
func (r *rig) awaitEvent(id ipc.NodeID, kind, fields string) {
	r.tb.Helper()
	r.awaitLine(r.daemons[id].Stdout, fmt.Sprintf(`^\{"kind":"%s","service":"%s"%s\}$`, kind, r.name, fields))
}

// sharedServices are the services of one file, each with the files that it begins with, and its test.
var sharedServices = []struct {
	name, keys string
	files      map[string]string
	test       func(*testing.T, *rig)
}{
	{"failed-checks", "resource = [@fake(a), @fake(b)]\nmax-failures = 2\nstable-after = '1h'\nmonitor-every = '1s'\nmonitor = '@sh; test ! -e sick.$node'", nil,
		func(_ *testing.T, r *rig) {
			r.awaitRunning(1)
			r.remove("up.node1.b")
			r.awaitEvent(1, "failed", `,"error":"ocf:test:Fake#2 monitor has failed: it exited with 7 \(not running\)"`)
			r.expect("node1 start a", "node1 start b", "node1 stop b", "node1 stop a", "node1 start a", "node1 start b")
			r.awaitRunning(1)
			r.write("sick.node1", "")
			r.awaitEvent(1, "failed", `,"error":"the monitor command has failed: it exited with 1"`)
			r.awaitEvent(1, "handover", "")
			r.expect("node1 stop b", "node1 stop a", "node2 start a", "node2 start b")
		}},
	{"slow-failure", "resource = [@fake(a)]\nstable-after = '1ms'", map[string]string{"hang.node1.a.start": "", "fail.node1.a.start": "1\n"},
		func(_ *testing.T, r *rig) {
			r.awaitPID("hanging", 0)
			r.awaitService(1, "it starts", func(s control.ServiceStatus) bool { return s.State == "starting" })
			r.remove("hang.node1.a.start")
			r.expect("node1 start a", "node1 stop a", "node2 start a")
		}},
	{"hanging", "resource = [@fake(a)]\naction-timeout = {start = '10s'}", map[string]string{"hang.node1.a.start": ""},
		func(t *testing.T, r *rig) {
			r.awaitEvent(1, "failed", `,"error":"ocf:test:Fake start has failed: it did not finish within 10s"`)
			r.expect("node1 start a", "node1 stop a", "node2 start a")
			assert.False(t, testenv.Alive(r.awaitPID("hanging", 0)))
		}},
	{"degraded", "resource = [@fake(a)]", map[string]string{"fail.node1.a.start": "190\n"},
		func(_ *testing.T, r *rig) {
			r.awaitEvent(1, "failed", `,"error":"ocf:test:Fake start has failed: it exited with 190 .*"`)
			r.expect("node1 start a", "node1 stop a", "node2 start a")
		}},
	{"slow-server", "resource = [{command = ['sleep', '300']}]\nmonitor-every = '1ms'\naction-timeout = '2m'\nmonitor = '@sh; echo >>checks; test $(wc -l <checks) -gt 9'", nil,
		func(t *testing.T, r *rig) {
			r.until("the check has passed twice", func() bool { return len(r.lines("checks")) > 10 })
			assert.Empty(t, r.awaitRunning(1).Failures)
			assert.NotContains(t, r.daemons[1].Stdout.String(), `"failed","service":"slow-server"`)
		}},
	{"not-configured", "resource = [@fake(a)]", map[string]string{"fail.node1.a.start": "6\n"},
		func(_ *testing.T, r *rig) {
			r.awaitService(2, "it stays stopped", func(s control.ServiceStatus) bool {
				return s.State == "stopped" && strings.Contains(s.Error, "not tried again until a reload or clear")
			})
			r.expect("node1 start a", "node1 stop a")
			r.expectNoMore()
			r.remove("fail.node1.a.start")
			r.must(2, "clear -name @name")
			r.expect("node1 start a")
		}},
	{"slash-in-ip", "resource = [{agent = 'ocf:heartbeat:IPaddr2', params = {ip = '10.77.0.60/24'}}]", nil,
		func(t *testing.T, r *rig) {
			r.awaitService(2, "it stays stopped", func(s control.ServiceStatus) bool {
				return s.State == "stopped" && s.Standby != nil && strings.Contains(fmt.Sprint(s), "not configured")
			})
			r.fails(2, "move -name @name -to 2", 1, "not configured")
			assert.LessOrEqual(t, count(r.daemons[1].Stdout, `"failed","service":"slash-in-ip"`), 1)
		}},
	{"missing-agent", "resource = [{agent = 'ocf:late:Fake', params = {dir = '@dir', id = 'a'}}]", nil,
		func(t *testing.T, r *rig) {
			r.awaitLine(r.daemons[1].Stderr, `^failover serve: a service may not work on this node: .*node1.toml:\d+: .*ocf:late:Fake is not installed`)
			r.awaitEvent(1, "unable", `,"error":"the agent ocf:late:Fake is not installed: .*"`)
			r.fails(1, "enable -name @name", 1, "@name does not run: no node can take it")
			require.NoError(t, os.Symlink("test", r.root+"/ocf/resource.d/late"))
			r.awaitEvent(1, "able", "")
			r.awaitService(1, "it runs", func(s control.ServiceStatus) bool { return s.State == "running" })
		}},
	{"secret", "resource = [{agent = 'ocf:test:Fake', params = {dir = '@dir', id = 'a', password = '" + password + "'}}]", map[string]string{"fail.node1.a.start": "1\n"},
		func(t *testing.T, r *rig) {
			r.expect("node1 start a", "node1 stop a", "node2 start a")
			for _, line := range []string{"status -name @name", "status -json -name @name", "history -name @name", "history -json"} {
				assert.Contains(t, r.must(3, line), "it was told to, with ") // The rig looks for the password.
			}
			r.shell(3, "until grep -q 'told to, with' /var/lib/failover/serve/history; do sleep 0.2; done; ! grep -r "+password+" /var/lib/failover")
		}},
}

func TestServicesOfOneFile(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{token: steadyToken})
	file := "fence.none = true\n"
	for _, s := range sharedServices {
		own := r.sub(t, s.name)
		file += own.expand("[service.@name]\n" + inOrder + s.keys + "\n")
		for name, content := range s.files {
			own.write(name, content)
		}
	}
	r.configure(file)
	r.serve()
	for _, s := range sharedServices {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			own := r.sub(t, s.name)
			s.test(t, own)
			own.must(1, "disable -name @name") // This only saves processor time.
		})
	}
}

func TestAnAgentWithoutAFence(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{})
	r.name = "slow"
	r.configure(`fence.none = true
service.slow.resource = [@fake(a), {command = ["sleep", "300"], stop = "sleep 1"}]`)
	for _, id := range r.ids {
		r.shell(id, "mkdir /var/lib/failover; mount -n -t tmpfs -o size=1m tmpfs /var/lib/failover")
	}
	r.serve()
	for _, hit := range []fault{partition, terminateCorosync, fillDisks} {
		active := r.settle().Services[0].Node
		r.seen = len(r.lines("log"))
		hit(r, active, func() {
			r.expect(r.Node(active).Name() + " stop a")
			r.until("it starts elsewhere", func() bool { return len(r.lines("log")) > r.seen })
		})
		r.rejoin()
	}
}

// fillDisks has the active node's daemon end while the others cannot write.
func fillDisks(r *rig, active ipc.NodeID, moved func()) {
	standbys := r.others(active)
	for _, id := range standbys {
		// With a second link to each file, a removal makes no room.
		r.shell(id, "cd /var/lib/failover; ! cat /dev/zero >filler; cp -al serve links; ! cat /dev/zero >>filler")
	}
	r.stop(active)
	awaitJSON(r, standbys[0], "status -json", "both say why they cannot start it", func(s control.Status) bool {
		return strings.Count(fmt.Sprint(s.Nodes), "no space left on device") == len(standbys)
	})
	r.shell(standbys[1], "rm /var/lib/failover/filler")
	moved()
	r.awaitRunning(standbys[1])
}

func TestAnAddressThatAnAgentLeavesOnADeadLinkIsRemoved(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{})
	r.name = "ip"
	r.configure("fence.none = true\n[service.ip]\n" + inOrder + `resource = [{agent = "ocf:heartbeat:IPaddr2", params = {ip = "` + webAddress + `", cidr_netmask = 24}}]`)
	r.serve()
	r.awaitEvent(1, "started", ".*")
	r.shell(1, "ip link set eth0 down")
	r.awaitEvent(2, "started", ".*")
	require.Equal(t, []ipc.NodeID{1, 2}, r.owners(webAddress), "the agent's stop has lied")
	r.shell(1, "ip link set eth0 up")
	r.awaitEvent(1, "stopped", `,"error":"it was found running without its lock"`)
	assert.Equal(t, []ipc.NodeID{2}, r.owners(webAddress))
}
