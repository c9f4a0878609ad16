package main

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
)

// unkillable is a script whose tree does not end until thaw is called, like one that waits
// for a dead disk. It freezes its outer supervisor.
const unkillable = `read -r _ _ _ outer _ </proc/$PPID/stat; kill -STOP $outer; echo $outer >>frozen; exec sleep 300`

// awaitFrozen waits until the script has run.
func (r *rig) awaitFrozen() (thaw func()) {
	pid := r.awaitPID("frozen", 0)
	thaw = func() { _ = syscall.Kill(pid, syscall.SIGCONT) } // It may have ended.
	r.tb.Cleanup(thaw)
	return thaw
}

func anUnkillableStopIsFenced(t *testing.T, r *rig) {
	r.with("-action-timeout=stop=5s", "-stop", r.shell("test -e frozen || { "+unkillable+"; }"), "-fence", r.shell("echo $LOCKD_NODE >>fenced"), "sleep", "300")
	r.start(1, 2)
	r.awaitRunning(1)
	r.processes[1].Terminate()
	thaw := r.awaitFrozen()
	r.awaitRunning(2)
	assert.Equal(t, []string{"1"}, r.lines("fenced"))
	r.processes[1].Stdout.Expect(`\{"kind":"stop-failed","error":"the -stop command has failed: it did not finish within 5s"\}`)
	thaw()
	r.processes[1].RequireExit(3)
}

func anUnkillableCommandBlocks(t *testing.T, r *rig) {
	r.withAgents("a").with("-action-timeout=stop=5s", "-grace=0", "-monitor-every=300ms", "sh", "-c", r.shell("test -e frozen && exec sleep 300; "+unkillable))
	r.start(1, 2)
	thaw := r.awaitFrozen()
	r.processes[1].Terminate()
	r.processes[1].Stdout.Expect(`\{"kind":"stop-failed","error":"the command has processes that cannot be killed.*"\}`)
	r.expect("node1 start a", "node1 stop a", "node1 stop a") // The command could have undone the first stop.
	assert.NotContains(t, r.lines("log"), "node2 start a")
	thaw()
	r.processes[1].RequireExit(0)
	r.awaitRunning(2)
}

func anUnkillableCheckFails(_ *testing.T, r *rig) {
	r.with("-action-timeout=5s", "-max-failures=1", "-monitor-every=300ms", "-monitor", r.shell("test ! -e sick.$node || { "+unkillable+"; }"), "sleep", "300")
	r.start(1, 2)
	r.awaitRunning(1)
	r.write("sick.node1", "")
	r.awaitFrozen()
	r.awaitRunning(2)
}

func aStartFailsDuringAMove(_ *testing.T, r *rig) {
	r.write("hang.node1.a.start", "")
	r.write("fail.node1.a.start", "1\n")
	r.withAgents("a").start(1, 2)
	r.awaitPID("hanging", 0)
	r.subcommand(3, "move", "-to=2", "-timeout=1s").Wait()
	r.remove("hang.node1.a.start")
	r.processes[1].Stdout.Expect(`\{"kind":"failed","error":"ocf:test:Fake start has failed: .*`)
	r.awaitRunning(2)
}

func groupSignalsMissTheStops(t *testing.T, r *rig) {
	r.withAgents("a", "b", "c").start(1)
	r.awaitRunning(1)
	p := r.processes[1]
	await.Until(t, "it ends, or a stop fails", func() bool {
		for range 10 { // as when Ctrl-C is held down
			_ = syscall.Kill(-p.PID(), syscall.SIGTERM) // It may have ended.
			time.Sleep(time.Millisecond)
		}
		return !clitest.Alive(p.PID()) || strings.Contains(p.Stdout.String(), "stop-failed")
	})
	require.NotContains(t, p.Stdout.String(), "stop-failed")
	r.expect("node1 start a", "node1 start b", "node1 start c", "node1 stop c", "node1 stop b", "node1 stop a")
}
