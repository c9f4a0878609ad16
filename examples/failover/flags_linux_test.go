package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
)

// fakes returns the flags for a resource of the agent Fake for each id, and then others.
func fakes(ids string, others ...string) (flags []string) {
	for id := range strings.FieldsSeq(ids) {
		flags = append(flags, "-resource", "ocf:test:Fake", "-param", "dir=@dir", "-param", "id="+id)
	}
	return append(flags, others...)
}

// named starts the rig's service from flags.
func (r *rig) named(id ipc.NodeID, args ...string) *testenv.Process {
	return r.launch(id, append([]string{"-json", "-name", r.name}, args...)...)
}

// pair starts the rig's service on node 1, and then has node 2 stand by.
func (r *rig) pair(args ...string) (active, standby *testenv.Process) {
	r.tb.Helper()
	r.awaitLine(r.named(1, args...).Stdout, `^\{"kind":"started",`)
	r.standBy(2, args...)
	return r.daemons[1], r.daemons[2]
}

func (r *rig) standBy(id ipc.NodeID, args ...string) {
	r.tb.Helper()
	r.awaitLine(r.named(id, args...).Stdout, quorateView)
	r.awaitService(id, "it stands by", func(s control.ServiceStatus) bool { return slices.Contains(s.Standby, id) })
}

func TestServicesFromFlags(t *testing.T) {
	t.Parallel()
	r := newRig(t, setup{nodes: 2, token: steadyToken})
	r.name = "first" // With a daemon on each node, no later one waits for a lease.
	r.named(1, "sleep", "300")
	r.named(2, "sleep", "300")
	r.settle()
	room := make(chan struct{}, 4) // Each process that joins costs all others a view.
	for name, test := range map[string]func(*testing.T, *rig){
		"order":       partsStartInOrderAndStopInReverse,
		"sigkill":     theStopsRunAfterSIGKILL,
		"failed-stop": aFailedStopKeepsTheLockAndTheProcess,
		"unkillable":  aCommandThatCannotBeKilledBlocksTheNode,
		"tree":        theTreeEndsAfterItsGraceAndBeforeTheLockMoves,
		"output":      blockedAndBrokenOutputHoldUpNothing,
		"serve":       serveAndFlagsShareAName,
		"upgrade":     theLastReleaseIsAwaitedAndItsTokensCount,
		"differing":   aNodeThatDiffersTakesNothingOver,
		"usage":       badUsageIsRefused,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			room <- struct{}{}
			t.Cleanup(func() { <-room })
			test(t, r.sub(t, name))
		})
	}
}

func partsStartInOrderAndStopInReverse(t *testing.T, r *rig) {
	const text = `a  b'"; $(touch injected) ` + "`touch injected` * \\n"
	args := fakes("a b", "-param", "text="+text, "-param", "typo=1", "-no-fence", "-monitor-every=1s", "-action-timeout=stop=3m",
		"-stop", "@sh; echo $node undo >>log",
		"sh", "-c", "@sh; trap 'echo $node term >>log; exit 5' TERM; echo $LOCKD_TOKEN >token; echo $node run >>log; sleep 300 & wait")
	first := r.named(1, args...)
	r.expect("node1 start a", "node1 start b", "node1 run")
	r.awaitLine(first.Stdout, `^\{"kind":"started","pid":\d+,"token":"`+r.lines("token")[0]+`"\}`)
	r.write("up.node2.b", "")
	second := r.launch(2, append([]string{"-name", r.name}, args...)...)
	r.expect("node2 stop b")
	r.awaitLine(second.Stdout, `^the service stopped: it was found running without its lock$`)
	r.until("the agents are monitored", func() bool {
		return strings.Join(r.lines("env.node1.b.monitor"), "") == r.name+"-Fake-2 100000 1000 "+text
	})

	r.until("it ends", func() bool { // as when Ctrl-C is held down
		for range 10 {
			_ = syscall.Kill(-first.PID(), syscall.SIGINT) // It may have ended.
			time.Sleep(time.Millisecond)
		}
		return !testenv.Alive(first.PID())
	})
	first.RequireExit(0)
	r.expect("node1 term", "node1 undo", "node1 stop b", "node1 stop a", "node2 start a", "node2 start b", "node2 run")
	assert.Regexp(t, `\{"kind":"stopped","pid":\d+,"status":5,"error":"the service on this node is stopping"\}`, first.Stdout.Untimed())
	assert.NotRegexp(t, "stop-failed|disconnected", first.Stdout.String())
	assert.Equal(t, []string{r.name + "-Fake 120000 0 "}, r.lines("env.node1.a.start"), "the agent's advice")
	assert.Equal(t, []string{r.name + "-Fake 180000 0 "}, r.lines("env.node1.a.stop"), "the flag")
	assert.NoFileExists(t, r.path("injected"))
	assert.Contains(t, first.Stderr.String(), `ocf:test:Fake#2 does not declare the parameter "typo"`)

	second.Signal(syscall.SIGTSTP)
	second.Signal(syscall.SIGHUP)
	r.requireExit(second, 0, `started process \d+ with token \d+\n(.*\n)*.* process \d+ stopped with status 5: `)
	for _, output := range []*testenv.Output{first.Stdout, first.Stderr, second.Stdout, second.Stderr} {
		output.RequireTimes()
	}
}

func theStopsRunAfterSIGKILL(t *testing.T, r *rig) {
	args := fakes("a b", "-no-fence", "-stop", "@sh; kill -0 $(cat pid) 2>/dev/null || echo $node undo >>log", "sh", "-c", "@sh; echo $$ >pid; exec sleep 300")
	first := r.named(1, args...)
	r.awaitPID("pid", 0)
	// A second one on the node must leave the running resources alone.
	r.awaitLine(r.named(1, args...).Stderr, `^failover: waiting for another process on this node`)
	r.write("hang.node1.b.start", "")
	require.NoError(t, syscall.Kill(-first.PID(), syscall.SIGKILL))
	r.expect("node1 start a", "node1 start b", "node1 undo", "node1 stop b", "node1 stop a", "node1 start a", "node1 start b")
	r.awaitLine(first.Stderr, `^failover: the service is stopped, since the process that ran it has ended`)

	start := r.awaitPID("hanging", 0)
	r.daemons[1].Signal(syscall.SIGKILL)
	r.expect("node1 stop b")
	assert.False(t, testenv.Alive(start), "a start must not outlast the stops")
	r.expect("node1 stop a")
}

func aFailedStopKeepsTheLockAndTheProcess(t *testing.T, r *rig) {
	p, _ := r.pair(fakes("a b", "-no-fence", "-monitor-every=1s")...)
	r.write("fail.node1.b.stop", "1\n")
	r.fails(2, "move -name @name -to 2", 1, "moving to node2: @name has failed on node1: ocf:test:Fake#2 stop has failed")
	p.Terminate()
	r.awaitLine(p.Stdout, `^\{"kind":"stop-failed","error":"ocf:test:Fake#2 stop has failed: it exited with 1 \(error\): it was told to"\}`)
	r.expect("node1 start a", "node1 start b", "node1 stop b", "node1 stop b", "node1 stop b")
	assert.Regexp(t, `^\{"name":"failed-stop","state":"blocked","node":1,"token":"\d+","standby":\[2\],"fencing":\[\],"blocked":\[1\],.*"unprotected":true\}`,
		r.must(2, "status -json -name @name"))
	r.remove("fail.node1.b.stop")
	r.requireExit(p, 0, "")
	r.awaitRunning(2)
}

func aCommandThatCannotBeKilledBlocksTheNode(t *testing.T, r *rig) {
	p, standby := r.pair("-action-timeout=stop=5s", "-grace=0", "-monitor-every=1s", "sh", "-c", "@sh; echo $$ >>pid; exec sleep 300")
	// A process that is traced stays until its tracer has waited for it, like one that waits for a dead disk.
	pid, traced := r.awaitPID("pid", 0), make(chan error)
	tracing, release := context.WithCancel(t.Context())
	defer release()
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		traced <- unix.PtraceSeize(pid)
		<-tracing.Done()
		_, _ = unix.Wait4(pid, nil, unix.WNOHANG|unix.WALL, nil) // This hands it back to its parent.
	}()
	require.NoError(t, <-traced)
	p.Terminate()
	r.awaitLine(p.Stdout, `^\{"kind":"stop-failed","error":"the command has processes that cannot be killed"\}`)
	assert.NotContains(t, standby.Stdout.String(), "started")
	release()
	r.requireExit(p, 0, "")
	r.awaitRunning(2)
}

func theTreeEndsAfterItsGraceAndBeforeTheLockMoves(_ *testing.T, r *rig) {
	// This takes longer than the time that other commands have after a signal.
	r.write("work", `@sh; @once; trap 'sleep 3; echo $node done >>log; exit' TERM; echo $$ >>workers; while :; do sleep 1; done`)
	r.pair("-grace=2m", "sh", "-c", "@sh; setsid sh work & wait")
	r.awaitPID("workers", 0)
	r.stop(1)
	r.expect("node1 done")
	second := r.awaitPID("workers", 1)
	r.daemons[2].Signal(syscall.SIGKILL)
	r.until("the worker is killed", func() bool { return !testenv.Alive(second) })

	r.name = "daemonizing"
	p := r.named(1, "-grace=100ms", "sh", "-c", `@sh; setsid sh work & until grep -qsx $! workers; do sleep 0.05; done`)
	r.awaitCount(p.Stdout, 3, `^\{"kind":"failed","pid":\d+,"status":0,"error":".*it must stay in the foreground, and not daemonize"\}`)
	r.awaitLine(p.Stdout, `^\{"kind":"handover"\}`)
	r.stop(1)
}

func blockedAndBrokenOutputHoldUpNothing(t *testing.T, r *rig) {
	r.write("status", "#!/bin/sh\n@sh; @once; echo $node $* >>log; exec sleep 300\n") // CMD may have a subcommand's name.
	for id, broken := range map[ipc.NodeID]bool{1: false, 2: true} {
		unread, full, err := os.Pipe()
		require.NoError(t, err)
		t.Cleanup(func() { _, _ = unread.Close(), full.Close() })
		require.NoError(t, full.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
		_, err = full.Write(make([]byte, 2<<20))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		if broken {
			require.NoError(t, unread.Close())
		}
		cmd := r.command(id, false, append([]string{"-name", r.name}, fakes("a", "-param", "warned=1", "-no-fence", "status", "-name", "x")...))
		cmd.Stdout, cmd.Stderr = full, full
		require.NoError(t, cmd.Start())
		node := r.Node(id).Name()
		r.expect(node+" start a", node+" -name x")
		require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		require.NoError(t, await.Result(t, cmd.Wait))
		r.expect(node + " stop a")
	}
}

func serveAndFlagsShareAName(_ *testing.T, r *rig) {
	const script = "@sh; @once; echo $node >>log; exec sleep 300"
	r.configure(`service.@name.resource = [{command = ["sh", "-c", '` + script + `']}]`)
	r.serve(1)
	r.expect("node1")
	served := r.daemons[1]
	r.awaitLine(r.named(1, "sh", "-c", script).Stdout, quorateView)
	r.standBy(2, "sh", "-c", script)
	r.must(2, "move -name @name -to 2")
	r.expect("node2")
	r.must(2, "move -name @name -to 1")
	r.expect("node1")
	served.Terminate()
	r.requireExit(served, 0, "")
	r.awaitService(1, "it runs", func(s control.ServiceStatus) bool { return s.State == "running" })
}

func theLastReleaseIsAwaitedAndItsTokensCount(t *testing.T, r *rig) {
	const mark = 1 << 55
	dir := fmt.Sprintf("state/failover%%2F%s-%.12x", r.name, sha256.Sum256([]byte("failover/"+r.name)))
	require.NoError(t, os.MkdirAll(r.path(dir), 0o700))
	r.write(dir+"/tokens", fmt.Sprintln(1, uint64(mark)))
	old, err := cpg.Join(await.Context(t), "failover/"+r.name, &cpg.Config{IPC: *r.Node(2).IPC()})
	require.NoError(t, err)
	defer old.Close()
	p := r.named(1, "-state-dir", "@dir/state", "sleep", "300")
	r.awaitLine(p.Stdout, quorateView)
	s := r.awaitService(1, "it waits", func(s control.ServiceStatus) bool { return s.State == "incompatible" })
	assert.Equal(t, "an older release of failover has it on node2; stop or upgrade that", s.Error)
	assert.NotContains(t, p.Stdout.String(), "started")
	require.NoError(t, old.Close())
	r.awaitLine(p.Stdout, "started")
	assert.Greater(t, r.awaitRunning(1).Token, uint64(mark))
}

func aNodeThatDiffersTakesNothingOver(t *testing.T, r *rig) {
	says := func(text string) {
		t.Helper()
		r.awaitService(2, "the status says "+text, func(s control.ServiceStatus) bool {
			return len(s.Unable) == 1 && s.Unable[0].Node == 2 && strings.Contains(s.Unable[0].Error, text)
		})
	}
	r.named(1, fakes("a", "-no-fence")...)
	r.expect("node1 start a")
	r.named(2, fakes("a", "-param", "text=other", "-no-fence")...)
	says("its definition differs from that on node1")
	r.daemons[1].Signal(syscall.SIGKILL)
	r.expect("node1 stop a")
	says("which has not stopped the service")
	r.expectNoMore()
	r.must(2, "clear -name @name")
	r.expect("node2 start a")
}

func badUsageIsRefused(_ *testing.T, r *rig) {
	r.write("good", "service.a.resource = [@fake(a)]\nfence.none = true")
	r.write("bad", "watchdog = '@dir/absent'\n[service.a]\nnodes = ['node9', 'node1']\nresource = [{agent = 'ocf:test:Absent'}]\n[fence]\nagent = 'fence_absent'")
	for _, test := range []struct {
		status     int
		line, says string
	}{
		{0, "check -config @dir/good", `^@dir/good is good \(services: 1, protection: none\)$`},
		{0, "check -json -config @dir/good", `^\{"services":1,"protection":"none"\}$`},
		{1, "check -config @dir/bad", `\A(failover check: @dir/bad:.*(node9|no settings for node|the watchdog is missing|fence_absent|Absent is not installed).*\n){6}\z`},
		{1, "serve -config @dir/bad", `@dir/bad:6: the fence agent "fence_absent" is not a program`},
		{1, "serve -config @dir/absent", "no such file"},
		{2, "serve @dir/good", "the file is given as -config FILE"},
		{2, "stauts -name x", `there is no command "stauts"`},
		{2, "-name x", "CMD is missing"},
		{2, "-name x -resource ocf:test:Fake", "-watchdog .* -fence .* -no-fence"},
		{2, "-name x -monitor-every 30 true", "30s"},
		{2, "-name x -no-fence -resource ocf:test:Fake -param ip=X cidr_netmask=24", "-param cidr_netmask=VALUE"},
		{1, "-name x no-such-program", "not found"},
		{1, "-name x move", `\A[^;]*; a subcommand comes before the flags[^;]*\z`},
		{1, "-name x -fence fence_absent true", `the fence command begins with "fence_absent"`},
		{1, "-name x -no-fence -resource ocf:heartbeat:IPaddr2", `requires the parameter "ip"`},
		{1, "-name x -socket-dir @dir -give-up 100ms true", "is corosync running"},
		{1, "status -socket-dir @dir -give-up 100ms", "is corosync running"},
		{2, "status web", "a service is given as -name NAME"},
		{2, "history -timeout 0", "-timeout must be positive"},
		{2, "move -name x", "-to is required"},
		{2, "move -name x node2", "-to NODE"},
		{0, "help status", `-give-up DURATION\n.*default 5s`},
		{2, "restart", "-name is required"},
		{2, "reload now", "takes no arguments"},
		{2, "maintenance maybe", `takes one argument, on\|off`},
		{2, "confirm-fenced -name x", "takes one argument, NODE"},
	} {
		r.fails(1, test.line, test.status, test.says)
	}
	r.awaitLine(r.named(1, "-socket-dir", "@dir", "true").Stderr, "waiting for corosync")
	r.stop(1)
}
