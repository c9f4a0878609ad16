package main

import (
	"errors"
	"io"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func runPassesOnTheStatus(t *testing.T, c *ipctest.Cluster) {
	d := startDaemon(t, c.Node(1))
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
	}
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
	for sig, status := range map[syscall.Signal]int{syscall.SIGKILL: -1, syscall.SIGTERM: 128 + int(syscall.SIGTERM)} {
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

func runReportsALateLoss(t *testing.T, c *ipctest.Cluster) {
	d := startDaemon(t, c.Node(1))
	d.await("granting", 1)
	h := d.hold("x")
	h.Signal(syscall.SIGSTOP)
	d.Signal(syscall.SIGKILL)
	d.Wait()
	require.NoError(t, syscall.Kill(h.child, syscall.SIGKILL))
	await.Until(t, "the command has succeeded", func() bool { return !h.alive() })
	h.Signal(syscall.SIGCONT)
	h.RequireExit(1)
}

func TestALossCountsIfItCameBeforeTheUnlock(t *testing.T) {
	for _, test := range []struct {
		outcome      error
		hungUp, lost bool
	}{{nil, false, false}, {lostError("inquorate"), false, true}, {io.EOF, false, false}, {io.EOF, true, true}} {
		path := filepath.Join(clitest.TempDir(t), "s")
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
	dir := clitest.TempDir(t)
	for _, test := range []struct {
		status     int
		args, says string
	}{
		{0, "-h", "status  Lists"},
		{0, "-version", "lockd "},
		{0, "run -h", "usage: lockd run [flags] NAME CMD..."},
		{2, "", "COMMAND is missing"},
		{2, "steal", `no command "steal"`},
		{2, "-json status", "must come first"},
		{2, "serve", "-listen must be"},
		{2, "serve -listen DIR/s -mode 9", "-mode must be"},
		{2, "serve -listen DIR/s -fence=", "the command is empty"},
		{2, "run -connect DIR/s x -shared true", "flags come before NAME"},
		{2, "run x true", "-connect is required"},
		{2, "run -connect DIR/s x", "NAME and CMD"},
		{2, "run -connect DIR/s -timeout -1s x true", "must be a duration"},
		{1, "run -connect DIR/s x no-such-program", "not found"},
		{2, "confirm-fenced -connect DIR/s", "takes one NODE"},
		{1, "serve -listen DIR/s -state-dir /dev/null/x", "not a directory"},
		{1, "status -connect DIR/s", "no lockd serve is listening"},
		{1, "serve -listen DIR/s -socket-dir DIR -give-up 50ms", "gave up on corosync"},
	} {
		p := clitest.Start(t, c.Node(1), nil, strings.Fields(strings.ReplaceAll(test.args, "DIR", dir))...)
		p.RequireExit(test.status)
		assert.Contains(t, p.Stdout.String()+p.Stderr.String(), test.says, test.args)
	}
}
