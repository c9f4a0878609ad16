package main

import (
	"fmt"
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

func TestOnAStableCluster(t *testing.T) {
	t.Parallel()
	// With this token timeout, a busy machine does not change the ring.
	c := testcluster.Start(t, &ipctest.Config{Nodes: 3, Settings: map[string]string{"totem.token": "10000"}})
	for name, test := range map[string]func(*testing.T, *rig){
		"parts start in order and stop in reverse":              partsStartInOrder,
		"a failed start or monitor counts as a failure":         failuresAreCounted,
		"an action that hangs is killed":                        aHangingActionIsKilled,
		"a command that cannot be killed blocks the node":       anUnkillableCommandBlocks,
		"a stop that cannot be killed gets the node fenced":     anUnkillableStopIsFenced,
		"a check that cannot be killed is a plain failure":      anUnkillableCheckFails,
		"signals to the process group do not fail a stop":       groupSignalsMissTheStops,
		"a start that fails during a move is reported":          aStartFailsDuringAMove,
		"the stops run after SIGKILL":                           stopsRunAfterSIGKILL,
		"what is found running is stopped first":                leftoversAreStopped,
		"a failed stop keeps the lock":                          aFailedStopKeepsTheLock,
		"a failed stop gets the node fenced":                    aFailedStopIsFenced,
		"the whole tree ends before the lock moves":             theTreeEndsFirst,
		"a command that daemonizes never runs twice":            aDaemonIsEnded,
		"a planned stop gives the command its grace":            graceIsGiven,
		"bad usage and agents that cannot work are refused":     badUsageIsRefused,
		"status and move work from any node":                    statusAndMove,
		"a move that cannot succeed says why":                   aMoveSaysWhyItFails,
		"fence_dummy fences by name":                            fenceDummyFences,
		"a fence that hangs is bounded, and can be confirmed":   aBrokenDeviceIsConfirmed,
		"a command may have the name of one of the subcommands": aCommandNamedStatusRuns,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, c)
			test(t, r)
			assert.Empty(t, r.lines("overlaps"), "something was started while it ran elsewhere")
		})
	}
}

func partsStartInOrder(t *testing.T, r *rig) {
	const text = `a  b'"; $(touch injected) ` + "`touch injected` * \\n"
	r.withAgents("a", "b").with("-param", "text="+text, "-param", "typo=1", "-monitor-every=200ms", "-action-timeout=stop=3m",
		"-stop", r.shell("echo $node undo >>log"),
		"sh", "-c", r.shell("trap 'echo $node term >>log; exit' TERM; echo $node run >>log; sleep 300 & wait"))
	r.start(1, 2)
	r.expect("node1 start a", "node1 start b", "node1 run")
	await.Until(t, "the agents are monitored", func() bool {
		return strings.Join(r.lines("env.node1.b.monitor"), "") == r.name+"-Fake-2 100000 200 "+text
	})
	r.processes[1].Terminate()
	r.processes[1].RequireExit(0)
	r.expect("node1 term", "node1 undo", "node1 stop b", "node1 stop a", "node2 start a", "node2 start b", "node2 run")

	assert.Equal(t, []string{r.name + "-Fake 120000 0 "}, r.lines("env.node1.a.start"), "the agent's advice")
	assert.Equal(t, []string{r.name + "-Fake 180000 0 "}, r.lines("env.node1.a.stop"), "the flag")
	assert.NoFileExists(t, r.path("injected"))
	r.processes[1].Stderr.Expect(`failover: ocf:test:Fake#2 does not declare the parameter "typo".*`)
	r.processes[1].Stdout.RequireTimes()
	r.processes[1].Stderr.RequireTimes()
}

func failuresAreCounted(t *testing.T, r *rig) {
	r.withAgents("a", "b").with("-max-failures=2", "-monitor-every=200ms", "-action-timeout=2m", "-monitor", r.shell("test ! -e sick.$node"))
	r.start(1, 2)
	r.awaitRunning(1)
	r.write("fail.node1.a.start", "1\n")
	r.remove("up.node1.b")
	r.expect("node1 start a", "node1 start b", "node1 stop b", "node1 stop a", "node1 start a", "node1 stop a", "node2 start a", "node2 start b")
	out := r.processes[1].Stdout
	out.Expect(`\{"kind":"failed","error":"ocf:test:Fake#2 monitor has failed: it exited with 7 \(not running\)"\}`)
	out.Expect(`\{"kind":"failed","error":"ocf:test:Fake start has failed: it exited with 1 \(error\): it was told to"\}`)
	out.Expect(`\{"kind":"handover"\}`)

	r.awaitRunning(2)
	r.write("sick.node2", "")
	r.processes[2].Stdout.Expect(`\{"kind":"failed","error":"the -monitor command has failed: it exited with 1"\}`)
	r.expect("node2 stop b", "node2 stop a", "node2 start a", "node2 start b")
	assert.Equal(t, "starting", r.awaitStatus(2, "it answers", func(s status) bool { return s.State != "unknown" }).State, "until the check passes")
	r.remove("sick.node2")
	r.awaitRunning(2)
}

func aHangingActionIsKilled(t *testing.T, r *rig) {
	r.withAgents("a").with("-max-failures=1")
	r.start(1)
	r.expect("node1 start a")
	r.write("hang.node2.a.start", "")
	r.launch(2, "-action-timeout=start=1s")
	r.awaitStatus(1, "node 2 stands by", func(s status) bool { return len(s.Standby) == 1 })
	requireFailure(t, r.subcommand(3, "move", "-to=node2"), 1, "moving to node2: the service has gone on to node1")
	r.processes[2].Stdout.Expect(`\{"kind":"failed","error":"ocf:test:Fake start has failed: it did not finish within 1s"\}`)
	r.awaitRunning(1)
	assert.NoFileExists(t, r.path("up.node2.a"))
	for i := range r.lines("hanging") {
		assert.False(t, clitest.Alive(r.awaitPID("hanging", i)))
	}

	r.write("hang.node3.a.stop", "")
	r.write("fail.node3.a.monitor", "1\n")
	r.launch(3, "-action-timeout=stop=100ms").Stdout.Expect(`\{"kind":"stop-failed","error":"ocf:test:Fake stop has failed: it did not finish within 100ms"\}`)
	r.remove("hang.node3.a.stop")
}

func stopsRunAfterSIGKILL(t *testing.T, r *rig) {
	r.withAgents("a", "b").with("-stop", r.shell("kill -0 $(cat pid) 2>/dev/null || echo $node undo >>log"),
		"sh", "-c", r.shell("echo $$ >pid; exec sleep 300"))
	r.start(1)
	r.awaitPID("pid", 0)
	first := r.processes[1]
	// A second one on the node must leave the running resources alone.
	r.launch(1).Stderr.Expect(`failover: waiting for another process on this node, .*`)
	r.write("hang.node1.b.start", "")
	require.NoError(t, syscall.Kill(-first.PID(), syscall.SIGKILL))
	r.expect("node1 start a", "node1 start b", "node1 undo", "node1 stop b", "node1 stop a", "node1 start a", "node1 start b")
	first.Stderr.Expect(`failover: the service is stopped, since the process that ran it has ended`)

	start := r.awaitPID("hanging", 0)
	r.processes[1].Signal(syscall.SIGKILL)
	r.expect("node1 undo")
	assert.False(t, clitest.Alive(start), "a start must not outlast the stops")
	r.expect("node1 stop b", "node1 stop a")
}

func leftoversAreStopped(t *testing.T, r *rig) {
	r.withAgents("a", "b").with("-monitor", r.shell("test -e up.$node.command"), "-stop", r.shell("rm -f up.$node.command; echo $node undo >>log"),
		"sh", "-c", r.shell(": >up.$node.command; exec sleep 300"))
	r.start(1)
	r.awaitRunning(1)
	r.write("up.node2.b", "")
	r.write("up.node3.command", "")
	r.start(2, 3)
	r.expect("node1 start a", "node1 start b", "node2 undo", "node2 stop b", "node2 stop a", "node3 undo", "node3 stop b", "node3 stop a")
	r.processes[2].Stderr.Expect(`failover: ocf:test:Fake#2 is running, so the service is stopped first`)
	assert.Equal(t, []ipc.NodeID{2, 3}, r.awaitRunning(1).Standby)
}

func aFailedStopKeepsTheLock(t *testing.T, r *rig) {
	r.withAgents("a", "b").with("-monitor-every=300ms")
	r.start(1, 2)
	r.awaitRunning(1)
	r.write("fail.node1.b.stop", "1\n")
	requireFailure(t, r.subcommand(3, "move", "-to=2"), 1, "a stop has failed on node1")
	p := r.processes[1]
	p.Terminate()
	p.Stderr.Expect(`failover: nobody can fence this node, so it keeps the lock .*`)
	for range 3 {
		p.Stdout.Expect(`\{"kind":"stop-failed","error":"ocf:test:Fake#2 stop has failed: it exited with 1 \(error\): it was told to"\}`)
	}
	r.expect("node1 start a", "node1 start b", "node1 stop b", "node1 stop a", "node1 stop b", "node1 stop b")
	s := r.awaitStatus(2, "the service is blocked", func(s status) bool { return s.State == "blocked" })
	assert.Equal(t, status{Name: r.name, State: "blocked", Node: 1, Token: s.Token, Standby: []ipc.NodeID{2}, Fencing: []ipc.NodeID{}, Blocked: []ipc.NodeID{1}}, s)

	r.remove("fail.node1.b.stop")
	p.RequireExit(0)
	r.awaitRunning(2)
}

func aFailedStopIsFenced(t *testing.T, r *rig) {
	r.ownBinary = true
	r.withAgents("a").with("-fence", r.shell("rm up.$LOCKD_NODE_NAME.a; echo $LOCKD_NODE >>fenced"))
	r.write("fail.node1.a.stop", "1\n")
	r.start(1)
	r.awaitRunning(1)
	r.processes[1].Terminate()
	r.processes[1].Stderr.Expect(`failover: nobody can fence this node, .*`)
	r.launch(2)
	requireFailure(t, r.processes[1], 3, "exiting without a leave")
	r.awaitRunning(2)
	assert.Equal(t, []string{"1"}, r.lines("fenced"))

	// The same holds for what is found running at the start.
	r.write("up.node3.a", "")
	r.write("fail.node3.a.stop", "1\n")
	requireFailure(t, r.launch(3), 3, "exiting without a leave")
	r.processes[2].Stdout.Expect(`\{"kind":"fenced","node":3\}`)
}

// worker notes itself, and in "overlaps" each earlier worker that is still alive.
const worker = `for pid in $(cat workers 2>/dev/null); do ! kill -0 $pid 2>/dev/null || echo $pid >>overlaps; done
echo $$ >>workers; trap "" TERM; exec sleep 300
`

func theTreeEndsFirst(t *testing.T, r *rig) {
	r.write("work", worker)
	r.with("-grace=100ms", "sh", "-c", r.shell("timeout 300 setsid sh work; exit"))
	r.start(1, 2)
	r.awaitPID("workers", 0)
	r.processes[1].Terminate()
	second := r.awaitPID("workers", 1)
	r.processes[2].Signal(syscall.SIGKILL)
	await.Until(t, "the worker is killed", func() bool { return !clitest.Alive(second) })
}

func aDaemonIsEnded(_ *testing.T, r *rig) {
	r.write("work", worker)
	r.with("-grace=100ms", "sh", "-c", r.shell(`setsid sh work & until grep -qsx $! workers; do sleep 0.05; done`))
	p := r.launch(1)
	for range 3 {
		p.Stdout.Expect(`\{"kind":"failed","pid":\d+,"status":0,"error":".*it must stay in the foreground, and not daemonize"\}`)
	}
	p.Terminate()
	p.RequireExit(0)
}

func graceIsGiven(_ *testing.T, r *rig) {
	// This takes longer than the time that other commands have after a signal.
	r.with("-grace=2m", "sh", "-c", r.shell("trap 'sleep 3; echo $node done >>log; exit 5' TERM; echo $node run >>log; while :; do sleep 1; done"))
	r.start(1, 2)
	r.expect("node1 run")
	r.processes[1].Terminate()
	r.expect("node1 done", "node2 run")
	r.processes[1].Stdout.Expect(`\{"kind":"stopped","pid":\d+,"status":5,.*`)
	r.processes[1].RequireExit(0)
}

func badUsageIsRefused(t *testing.T, r *rig) {
	r.ocfRoot = ""
	for _, test := range []struct {
		status     int
		args, says string
	}{
		{2, "true", "-name is required"},
		{2, "stauts -name x", `which here is "stauts"; the subcommands are status`},
		{2, "-name x", "CMD is missing"},
		{2, "-name x -resource ocf:test:Fake -stop true", "CMD is missing"},
		{2, "-name x -max-failures 0 true", "at least 1"},
		{2, "-name x -monitor-every 0 true", "must be positive"},
		{2, "-name x -fence-timeout 0 true", "must be positive"},
		{2, "status", "-name is required"},
		{2, "move -name x", "move takes -to"},
		{2, "confirm-fenced -name x", "takes one NODE"},
		{1, "-name x no-such-program", "not found"},
		{1, "-name x move", "a subcommand comes before the flags"},
		{1, "-name x -resource ocf:heartbeat:Absent", "the agent ocf:heartbeat:Absent is not installed"},
		{1, "-name x -resource ocf:heartbeat:IPaddr2", "ocf:heartbeat:IPaddr2 monitor has failed: it exited with 6 (not configured): IP address (the ip parameter) is mandatory"},
		{1, "status -name x", `no failover named "x" runs`},
	} {
		requireFailure(t, r.run(1, false, strings.Fields(test.args)), test.status, test.says)
	}
}

func aCommandNamedStatusRuns(t *testing.T, r *rig) {
	require.NoError(t, os.WriteFile(r.path("status"), fmt.Appendf(nil, "#!/bin/sh\necho $* >>%s; exec sleep 300\n", r.path("log")), 0o700))
	r.with("status", "-name", "x").start(1)
	r.expect("-name x")
}
