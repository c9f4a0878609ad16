package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const terminated = 128 + int(syscall.SIGTERM)

func runPassesOnTheStatus(t *testing.T, c *ipctest.Cluster) {
	d := startGranting(t, c.Node(1))
	p := clitest.Start(t, d.node, strings.NewReader("in\n"), "run", "-connect", d.socket, "-give-up", "1m", "x", "sh", "-c", `read a; echo $a $LOCKD_TOKEN; exit 42`)
	p.RequireExit(42)
	assert.Regexp(t, `^in \d+\n$`, p.Stdout.String())
	assert.Empty(t, p.Stderr.String())
	d.command("run", "-try", "x", "--", "sh", "-c", `kill -USR1 $$`).RequireExit(128 + int(syscall.SIGUSR1))

	d.connect().call(shared(1, "x"), eventGranted)
	d.command("run", "-shared", "x", "sh", "-c", `test -z "$LOCKD_TOKEN"`).RequireExit(0)
	for flag, why := range map[string]string{"-try": "it is taken", "-timeout=0": "it is taken", "-timeout=30ms": "timed out after 30ms"} {
		p := d.command("run", flag, "x", "echo", "ran")
		p.RequireExit(1)
		assert.Empty(t, p.Stdout.String())
		assert.Contains(t, p.Stderr.String(), why)
		d.command("run", flag, "-conflict-exit-code", "75", "x", "true").RequireExit(75)
	}
	d.command("run", "-try", "-conflict-exit-code", "0", "x", "false").RequireExit(0)

	p = d.command("run", "y", "sh", "-c", `setsid sleep 300 & echo $!; exit 3`)
	p.RequireExit(3)
	assert.Contains(t, p.Stderr.String(), "must stay in the foreground")
	daemonized, err := strconv.Atoi(strings.TrimSpace(p.Stdout.String()))
	require.NoError(t, err)
	assert.False(t, testenv.Alive(daemonized))
}

func runsCommandDoesNotOutliveALock(t *testing.T, c *ipctest.Cluster) {
	d := startDaemon(t, c.Node(1))
	waiter := d.connect()
	var token uint64
	hold := func() *holder {
		d.await("granting", 1)
		h := d.hold("x")
		assert.Greater(t, h.token, token)
		token = h.token
		return h
	}
	for sig, status := range map[syscall.Signal]int{
		syscall.SIGKILL: -1, syscall.SIGTERM: terminated, syscall.SIGINT: terminated, syscall.SIGHUP: terminated,
	} {
		h := hold()
		waiter.queue(exclusive(1, "x"), 1)
		h.Signal(sig)
		waiter.expect(1, eventGranted)
		assert.False(t, h.alive(), "after %v", sig)
		h.RequireExit(status)
		waiter.call(unlock(1), eventReleased)
	}
	// Tokens rest on the clock here, since the only daemon is restarted.
	for sig, why := range map[syscall.Signal]string{syscall.SIGKILL: "has hung up", syscall.SIGTERM: "is stopping"} {
		h := hold()
		d.Signal(sig)
		h.RequireExit(1)
		assert.False(t, h.alive(), "after %v", sig)
		assert.Contains(t, h.Stderr.String(), why)
		d.Wait()
		d.start()
	}
	hold()
}

// suspend stops a process, as Ctrl-Z does.
func suspend(t *testing.T, p *testenv.Process) {
	p.Signal(syscall.SIGSTOP)
	await.Until(t, "it has stopped", func() bool { return testenv.Stopped(p.PID()) })
}

func aStoppedRunHarmsNoOtherHolder(t *testing.T, c *ipctest.Cluster) {
	d := startGranting(t, c.Node(1))
	p := d.connect()
	p.call(exclusive(1, "y"), eventGranted)
	h, waiter := d.hold("x"), d.command("run", "y", "echo", "ran")
	p.awaitWaiters("y", 1)
	suspend(t, h.Process)
	suspend(t, waiter)
	p.call(unlock(1), eventReleased)
	p.awaitWaiters("y", 0)
	assert.True(t, h.alive())

	d.Signal(syscall.SIGKILL)
	d.Wait()
	await.Until(t, "the command is killed", func() bool { return !h.alive() })
	for _, run := range []*testenv.Process{h.Process, waiter} {
		run.Signal(syscall.SIGCONT)
		run.RequireExit(1)
	}
	assert.Contains(t, waiter.Stderr.String(), "before the command had started")
}

func aSignalEndsAWaitWithAFailure(t *testing.T, c *ipctest.Cluster) {
	d := startGranting(t, c.Node(1))
	p := d.connect()
	p.call(exclusive(1, "x"), eventGranted)
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		waiter := d.command("run", "-conflict-exit-code", "0", "x", "true")
		p.awaitWaiters("x", 1)
		waiter.Signal(sig)
		waiter.RequireExit(128 + int(sig))
		p.awaitWaiters("x", 0)
	}
}

func runOffersAllModes(t *testing.T, c *ipctest.Cluster) {
	d := startGranting(t, c.Node(1))
	p := d.connect()
	p.call(request{Op: opLock, ID: 1, Name: "x", Mode: "concurrent-write"}, eventGranted)
	for mode, status := range map[string]int{
		"null": 0, "concurrent-read": 0, "concurrent-write": 0, "shared": 1, "protected-write": 1, "exclusive": 1,
	} {
		d.command("run", "-try", "-mode", mode, "x", "true").RequireExit(status)
		d.command("run", "-mode", mode, "y", "/bin/sh", "-c", `"$0" status -connect "$1"`, os.Args[0], d.socket).Stdout.Expect(`y +held +` + mode + ` .*`)
	}
}

// startSlowStopper starts a run whose command does something on SIGTERM, and then exits with 7.
func (d *daemon) startSlowStopper(name, onTerm string, flags ...string) *testenv.Process {
	script := `trap 'echo stopping; ` + onTerm + `; echo stopped; exit 7' TERM; echo ready; while :; do sleep 0.05; done`
	p := d.command("run", append(flags, "-give-up", "1m", name, "sh", "-c", script)...)
	p.Stdout.Expect("ready")
	return p
}

func aPlannedStopGivesTheGrace(t *testing.T, c *ipctest.Cluster) {
	stays, leaves := startDaemon(t, c.Node(1)), startDaemon(t, c.Node(1), "-grace=1h")
	stays.await("granting", 2)
	// Each needs longer than the 2 s that a command otherwise has after a signal.
	dir := testenv.TempDir(t)
	runs := map[string]*testenv.Process{
		"x": stays.startSlowStopper("x", "sleep 3; touch "+dir+"/x", "-grace=1h"),
		"y": leaves.startSlowStopper("y", "sleep 3; touch "+dir+"/y", "-grace=1h"),
	}
	var next []*testenv.Process
	for name := range runs {
		next = append(next, stays.command("run", name, "test", "-e", filepath.Join(dir, name)))
	}
	runs["x"].Terminate()
	leaves.Terminate()
	runs["x"].RequireExit(7)
	runs["y"].RequireExit(1)
	assert.Contains(t, runs["y"].Stderr.String(), "whose status was 7: the service on this node is stopping")
	leaves.RequireExit(0)
	assert.Empty(t, await.WithoutDelays(leaves.Stderr.String()), "it has left cleanly")
	for _, p := range next {
		p.RequireExit(0)
	}
}

func theGraceHasAnEnd(t *testing.T, c *ipctest.Cluster) {
	d := startDaemon(t, c.Node(1), "-grace=10ms")
	p := d.startSlowStopper("x", "sleep 300", "-grace=10ms")
	p.Terminate()
	p.RequireExit(128 + int(syscall.SIGKILL))

	// A supervisor that is not scheduled kills late, after the 2 s that other commands have to exit.
	p = d.command("run", "-grace=10ms", "x", "sh", "-c", `trap '' TERM; kill -STOP $PPID; echo ready; sleep 3; kill -CONT $PPID; sleep 300`)
	p.Stdout.Expect("ready")
	p.Terminate()
	p.RequireExit(128 + int(syscall.SIGKILL))

	// The daemon's grace runs out, and then the lock is lost during a stop.
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		p := d.startSlowStopper("x", "sleep 300", "-grace=1h")
		p.Terminate()
		p.Stdout.Expect("stopping")
		d.Signal(sig)
		p.RequireExit(1)
		assert.Contains(t, p.Stderr.String(), "killed the command")
		d.Wait()
		d = startDaemon(t, c.Node(1))
	}
}

func TestALossCountsIfItCameBeforeTheUnlock(t *testing.T) {
	for _, test := range []struct {
		outcome      error
		hungUp, lost bool
	}{{nil, false, false}, {lostError("inquorate"), false, true}, {io.EOF, false, false}, {io.EOF, true, true}} {
		path := filepath.Join(testenv.TempDir(t), "s")
		l, err := listen(path, 0o600)
		require.NoError(t, err)
		c, err := dial(await.Context(t), path, 0)
		require.NoError(t, err)
		if test.hungUp {
			require.NoError(t, c.CloseWrite())
		}
		outcome := make(chan error, 1)
		outcome <- test.outcome
		assert.Equal(t, test.lost, release(c, 1, outcome) != nil, "%+v", test)
		require.NoError(t, errors.Join(c.Close(), l.Close()))
	}
}

func badUsageIsExplained(t *testing.T, c *ipctest.Cluster) {
	dir := testenv.TempDir(t)
	for _, test := range []struct {
		status     int
		args, says string
	}{
		{0, "-h", "status          Lists"},
		{0, "help status", "usage: lockd status"},
		{0, "-version", "lockd "},
		{0, "run -h", "usage: lockd run [flags] NAME CMD..."},
		{2, "", "COMMAND is missing"},
		{2, "steal", `no command "steal"`},
		{2, "-json status", "must come first"},
		{2, "serve -listen=", "-listen must be"},
		{2, "serve -listen DIR/s -grace -1s", "must not be negative"},
		{2, "serve -listen DIR/s -mode 9", "-mode must be"},
		{1, "serve -listen DIR/s -socket-group no-such-group", "-socket-group: group: unknown group"},
		{2, "serve -listen DIR/s -fence=", "the command is empty"},
		{2, "run -connect DIR/s x -shared true", "flags come before NAME"},
		{2, "run -connect= x true", "-connect must be"},
		{2, "run -connect DIR/s -mode big x true", "must be null, "},
		{2, "run -connect DIR/s -shared -mode null x true", "contradicts"},
		{2, "run -connect DIR/s -grace -1s x true", "must not be negative"},
		{2, "run -connect DIR/s -conflict-exit-code 256 x true", "from 0 to 255"},
		{1, "run -connect DIR/s -conflict-exit-code 0 x true", "no lockd serve is listening"},
		{2, "run -connect DIR/s x", "NAME and CMD"},
		{2, "run -connect DIR/s -timeout -1s x true", "must be a duration"},
		{69, "run -connect DIR/s x no-such-program", "not found"},
		{2, "confirm-fenced -connect DIR/s", "takes one NODE"},
		{1, "serve -listen DIR/s -state-dir /dev/null/x", "not a directory"},
		{1, "status -connect DIR/s", "no lockd serve is listening"},
		{1, "serve -listen DIR/s -state-dir DIR/state -socket-dir DIR -give-up 50ms", "gave up on corosync"},
	} {
		p := clitest.Start(t, c.Node(1), nil, strings.Fields(strings.ReplaceAll(test.args, "DIR", dir))...)
		p.RequireExit(test.status)
		assert.Contains(t, p.Stdout.String()+p.Stderr.String(), test.says, test.args)
	}
}
