package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
)

const twoServices = `fence.command = 'PASSWORD=` + password + `; @fence'
[service.db]
nodes = [1, 2]
resource = [@fake(db)]
[service.web]
with = "db"
resource = [{command = ["sh", "-c", "@sh; @once; echo $$ >pid; exec sleep 300"]}]
`

// The steps build on each other.
func TestSubcommands(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{token: steadyToken})
	r.name, r.ownBinary = "db", true
	r.fails(1, "status", 1, "no failover runs on the nodes")
	r.configure(twoServices)
	r.serve()
	r.expect("node1 start db")
	for _, step := range []func(*testing.T, *rig){
		statusShowsFailures, moveOutlastsItsAsker, settingsTakeEffect, reloadChangesAllOrNothing, historyHasItAll, aFrozenDaemonIsNamed, changesNeedQuorum,
	} {
		step(t, r)
		r.expectNoMore()
	}
	assert.Empty(t, r.switchedOff())
}

func statusShowsFailures(t *testing.T, r *rig) {
	awaitJSON(r, 3, "status -json -name web", "it runs", func(s control.ServiceStatus) bool { return s.State == "running" })
	assert.Equal(t, `SERVICE  STATE    NODE   STANDBY
db       running  node1  node2
web      running  node1  node2

NODE   STATE   PROTECTION
node1  online  fence
node2  online  fence
node3  online  fence
`, r.must(3, "status"))
	const db = `\{"name":"db","state":"running","node":1,"token":"\d+","standby":\[2\],"fencing":\[\]\}`
	r.fails(3, "status -json -name db", 0, `^`+db+`$`)
	r.fails(2, "status -json", 0, `^\{"services":\[`+db+`,.*\],"nodes":\[\{"id":1,"name":"node1","state":"online","protection":"fence"\},.*\]\}$`)
	r.fails(1, "status -name db", 0, `\Aname:    db\nstate:   running\nnode:    node1\ntoken:   \d+\nstandby: node2\n\z`)
	r.fails(1, "status -name x", 1, `has a service named "x"`)

	require.NoError(t, syscall.Kill(r.awaitPID("pid", 0), syscall.SIGKILL))
	r.awaitLine(r.daemons[1].Stdout, `^\{"kind":"failed","service":"web","pid":\d+,"status":137,"error":"the command has ended with status 137"\}`)
	r.awaitCount(r.daemons[1].Stdout, 2, `"started","service":"web"`)
	r.fails(3, "status", 1, `^web: failed once on node1: the command has ended with status 137$`)
	r.fails(3, "clear -json -name web", 0, `^\{"name":"web","state":"running","node":1,"token":"\d+","standby":\[2\],"fencing":\[\]\}$`)
	r.must(3, "status")
}

func moveOutlastsItsAsker(t *testing.T, r *rig) {
	r.fails(1, "move -name db -to node9", 1, `no configured node is named "node9"`)
	r.fails(1, "move -name db -to 9", 1, `no configured node has the id 9`)
	r.fails(1, "move -name web -to node3", 1, `moving to node3: .*not among the service's nodes`)

	views := count(r.daemons[1].Stdout, `"kind":"view"`)
	r.write("hang.node1.db.stop", "")
	asker := r.begin(3, "move -name db -to node2")
	r.awaitPID("hanging", 0)
	asker.Signal(syscall.SIGSTOP)
	r.fails(2, "status -name db", 0, `^state:   stopping$`)
	r.fails(2, "move -timeout 2s -name db -to 2", 1, `gave up after 2s`)
	r.remove("hang.node1.db.stop")
	r.expect("node1 stop db", "node2 start db")
	asker.Signal(syscall.SIGKILL)
	for range 2 { // The second finds it there.
		r.fails(2, "move -json -name web -to 1", 0, `^\{"name":"web","state":"running","node":1,`)
	}
	r.expect("node2 stop db", "node1 start db")
	assert.Equal(t, views, count(r.daemons[1].Stdout, `"kind":"view"`))

	r.write("fail.node2.db.start", "1\n")
	r.fails(3, "move -name db -to 2", 1, `moving to node2: db has failed on node2: ocf:test:Fake start has failed`)
	r.expect("node1 stop db", "node2 start db", "node2 stop db", "node1 start db")
	r.remove("fail.node2.db.start")
	r.must(3, "clear -name db")
}

func settingsTakeEffect(_ *testing.T, r *rig) {
	r.fails(3, "restart -json -name db", 0, `^\{"name":"db","state":"running","node":1,`)
	r.expect("node1 stop db", "node1 start db")
	r.fails(3, "disable -json -name db", 0, `^\{"name":"db","state":"disabled",`)
	r.expect("node1 stop db")
	r.fails(3, "status", 0, `^web: it is with db, which runs nowhere$`)
	r.fails(3, "restart -name db", 1, `only a service that is running can be restarted, and the state is "disabled"`)
	r.fails(3, "move -name db -to 2", 1, `it is disabled`)
	r.fails(3, "enable -json -name db", 0, `^\{"name":"db","state":"running","node":1,`)
	r.expect("node1 start db")

	r.fails(3, "drain -json node1", 0, `"name":"web","state":"running","node":2,.*"name":"node1","state":"drained"`)
	r.expect("node1 stop db", "node2 start db")
	r.fails(3, "move -name db -to 1", 1, `it is drained`)
	r.fails(3, "drain node9", 1, `no configured node is named "node9"`)
	r.fails(3, "undrain -json 1", 0, `"name":"db","state":"running","node":2,.*"name":"node1","state":"online"`)
	r.fails(3, "fence-test node1", 1, `\A(failover fence-test: node\d: a fence command cannot be asked without switching.*\n){3}\z`)
	r.fails(3, "confirm-fenced -name db node1", 1, `node1 is not waiting to be fenced`)
}

func reloadChangesAllOrNothing(t *testing.T, r *rig) {
	const added = twoServices + "[service.new]\nnodes = [3]\nresource = [@fake(new)]\n"
	const bad = twoServices + "nodez = [1]\npasword = '" + password + "'\n"
	r.configure(added)
	r.configure(bad, 2)
	r.fails(1, "reload", 1, `\A(failover reload: node2: @dir/node2.toml:[89]: .*\n){2}failover reload: nothing has changed on any node\n\z`)
	r.fails(1, "status -name new", 1, `has a service named "new"`)
	r.daemons[2].Signal(syscall.SIGHUP)
	r.awaitCount(r.daemons[2].Stderr, 2, `^failover serve: the file is refused, and nothing changes: .*nodez`)
	r.daemons[2].Stderr.RequireTimes()
	r.configure("stop-time = '9s'\n"+added, 2)
	r.fails(1, "reload", 1, `node2: .* can change only in maintenance`)

	server := r.awaitPID("pid", 0)
	r.configure(added)
	r.fails(1, "reload -json", 0, `"name":"new","state":"running","node":3,`)
	r.expect("node3 start new")
	r.configure(strings.Replace(added, "@fake(new)", "@fake(newer)", 1))
	r.must(1, "reload")
	r.expect("node3 stop new", "node3 start newer")
	r.configure(twoServices)
	for _, p := range r.daemons {
		p.Signal(syscall.SIGHUP)
		r.awaitCount(p.Stdout, 3, `^\{"kind":"reloaded"\}`)
	}
	r.expect("node3 stop newer")
	assert.True(t, testenv.Alive(server), "what has not changed is left alone")
}

func historyHasItAll(t *testing.T, r *rig) {
	r.fails(2, "history", 0, `node1 web failed: the command has ended with status 137\n(.*\n)*.* node3 ordered: move db node2\n(.*\n)*.* node1 db stopped: it is being moved to node2$`)
	var kinds []string
	for line := range strings.Lines(r.must(1, "history -json -name new")) {
		var e control.Event
		require.NoError(t, json.Unmarshal([]byte(line), &e))
		if assert.WithinDuration(t, time.Now(), e.Time, time.Hour); e.Service != "" {
			kinds = append(kinds, fmt.Sprint(e.Node, " ", e.Service, " ", e.Kind))
		}
	}
	assert.Equal(t, []string{"3 new started", "3 new stopped", "3 new started"}, kinds[:min(3, len(kinds))])
}

func aFrozenDaemonIsNamed(_ *testing.T, r *rig) {
	r.freeze(1)
	move, status, maintenance := r.begin(3, "move -name db -to 1"), r.begin(3, "status"), r.begin(3, "maintenance on")
	r.requireExit(move, 1, "the failover on node1 does not answer")
	r.requireExit(maintenance, 1, "the failover on node1 does not answer")
	r.requireExit(status, 1, `^node1 +unknown`)
	r.daemons[1].Signal(syscall.SIGCONT)
}

func changesNeedQuorum(t *testing.T, r *rig) {
	r.stop(1, 2)
	r.seen = len(r.lines("log"))
	for _, id := range []ipc.NodeID{1, 2} {
		require.NoError(t, r.Node(id).Terminate(await.Context(t)))
	}
	r.awaitService(3, "it has no quorum", func(s control.ServiceStatus) bool { return s.State == "inquorate" })
	r.fails(3, "disable -name db", 1, "this node has no quorum")
	r.fails(3, "status", 1, `^node1 +offline`)
	r.stop(3)
}

func TestMaintenanceAndAColdStart(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{})
	r.name = "db"
	r.configure("fence.command = '@fence'\n[service.db]\n" + inOrder + `resource = [@fake(db), {address = "` + webAddress + `/24"}]
[service.batch]
resource = [{command = ["sleep", "300"]}]`)
	r.serve()
	onNode1 := func(name string, args ...string) *testenv.Process {
		return testenv.Start(t, nil, func(ctx context.Context) *exec.Cmd { return r.Node(1).Command(ctx, name, args...) })
	}
	onNode1(r.expand("@test"), "web-server")
	changes, c := onNode1("ip", "monitor", "address").Stdout, r.newClient(200*time.Millisecond, time.Minute)
	c.awaitServed(1)
	r.settle()
	r.expect("node1 start db")

	mark := c.mark()
	r.fails(2, "maintenance -json on", 0, `"name":"db","state":"unmanaged","node":1,.*"maintenance":true`)
	r.fails(2, "move -name db -to 2", 1, "maintenance is on")
	r.stop(1, 3)
	require.NoError(t, r.Node(1).Kill())
	require.NoError(t, r.Node(2).Terminate(await.Context(t)))
	r.rejoin()
	r.launch(1, "serve", "-json", "-config", r.path(r.file(1)))
	r.awaitService(1, "it is found", func(s control.ServiceStatus) bool { return s.State == "unmanaged" && len(s.Unable) == 0 })
	awaitJSON(r, 1, "status -json", "node2's daemon has connected again", func(s control.Status) bool { return s.Nodes[1].State == "maintenance" })
	r.fails(1, "status", 1, "^Maintenance is on")
	r.fails(1, "maintenance off", 1, "is not started until node3 has been probed")
	r.serve(3)
	r.fails(1, "maintenance -json off", 0, `"name":"db","state":"running","node":1,`)
	r.awaitEvent(1, "adopted", `,"token":"\d+"`)
	c.awaitServed(1)
	assert.NotContains(t, c.since(mark), "lost")
	assert.Contains(t, changes.String(), webAddress)
	assert.NotRegexp(t, "Deleted.*"+webAddress, changes.String())
	r.expectNoMore()

	r.must(1, "disable -name batch")
	r.must(1, "drain node1")
	r.expect("node1 stop db", "node2 start db")
	before := r.awaitRunning(2)
	for _, id := range r.ids {
		require.NoError(t, r.Node(id).Stop())
	}
	for _, id := range r.ids {
		r.powerOff(id, "off")
	}
	r.rejoin()
	r.seen = len(r.lines("log"))
	r.serve()
	r.expect("node2 start db")
	assert.Greater(t, r.awaitRunning(2).Token, before.Token)
	r.fails(3, "status", 0, `^batch +disabled(.*\n)*node1 +drained`)
	r.fails(3, "history", 0, "node2 ordered: maintenance on$")
	assert.Equal(t, []string{"node1 off", "node2 off", "node3 off"}, r.switchedOff())
}

func TestAChangeReturnsOnlyAfterTheFenceOfADaemonThatIsKilledOrFrozen(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		signal syscall.Signal
		line   string
	}{{syscall.SIGKILL, "disable -name db"}, {syscall.SIGKILL, "drain node1"}, {syscall.SIGSTOP, "disable -name db"}} {
		t.Run(fmt.Sprint(c.signal, " ", c.line), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, setup{})
			r.configure("fence.command = '@fence'\nservice.db = {nodes = [1, 2, 3], resource = [@fake(a)]}")
			r.serve()
			r.settle()
			r.failStop(1)
			r.daemons[1].Signal(c.signal)
			r.must(2, c.line)
			assert.Equal(t, []string{"node1 fenced"}, r.switchedOff())
		})
	}
}

func TestASubcommandWaitsForTheRingAfterTheLossOfANode(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{token: steadyToken})
	r.configure("service.web = {nodes = [1], resource = [{command = ['sleep', '300']}]}")
	r.serve()
	r.powerOff(3, "off")
	r.fails(1, "status -name web", 0, "^name: +web$")
}
