package deploy_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const (
	group = "deploy"
	tick  = 10 * time.Millisecond
)

// A launcher prepares one of the commands to run somewhere.
type launcher func(name string, args ...string) *exec.Cmd

// commandContext bounds the life of a command, which can last through many waits.
func commandContext(t *testing.T) context.Context { return await.Within(t, 2*await.Timeout) }

// on launches commands on the node itself.
func on(t *testing.T, n *ipctest.Node) launcher {
	return func(name string, args ...string) *exec.Cmd {
		return n.Command(commandContext(t), native(name), args...)
	}
}

// An output is what a running program has written so far.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// A client is a running command.
type client struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output
	taken          int // of stdout
	exited         chan struct{}
}

// run starts a command. It gives up on the daemon by itself, in case the test
// process is killed, but only after the test would have.
func (p launcher) run(t *testing.T, stdin []byte, name string, args ...string) *client {
	t.Helper()
	args = slices.Concat([]string{"-json", "-give-up", (2 * await.Timeout).String()}, args, []string{group})
	c := &client{t: t, cmd: testenv.Isolate(p(name, args...)), exited: make(chan struct{})}
	c.cmd.Stdin, c.cmd.Stdout, c.cmd.Stderr = bytes.NewReader(stdin), &c.stdout, &c.stderr
	require.NoError(t, c.cmd.Start())
	go func() {
		defer close(c.exited)
		_ = c.cmd.Wait() // the status is in ProcessState
	}()
	t.Cleanup(func() {
		_ = c.cmd.Process.Kill() // fails only if it has exited
		await.Recv(t, c.exited)
		if t.Failed() {
			t.Logf("%s has logged:\n%s", name, &c.stderr)
		}
	})
	return c
}

func (p launcher) subscribe(t *testing.T, flags ...string) *client {
	t.Helper()
	return p.run(t, nil, "subscribe", flags...)
}

// publish sends one message, and waits until it was delivered back.
func (p launcher) publish(t *testing.T, data []byte) {
	t.Helper()
	require.Zero(t, p.run(t, data, "publish", "-file", "-").status())
}

func (c *client) status() int {
	c.t.Helper()
	await.Recv(c.t, c.exited)
	return c.cmd.ProcessState.ExitCode()
}

// fails expects the command to end by itself, without having waited in vain.
func (c *client) fails(texts ...string) {
	c.t.Helper()
	assert.Equal(c.t, 1, c.status())
	assert.NotContains(c.t, c.stderr.String(), "waiting for corosync")
	c.logs(texts...)
}

// logs waits for a line on stderr that has all the texts.
func (c *client) logs(texts ...string) {
	c.t.Helper()
	require.Eventually(c.t, func() bool {
		for line := range strings.Lines(c.stderr.String()) {
			if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) }) {
				c.t.Log(strings.TrimSpace(line))
				return true
			}
		}
		return false
	}, await.Timeout, tick, "no line has %q", texts)
}

// An event is a line of subscribe.
type event struct {
	Kind  string
	Epoch ipc.Epoch
	PID   int
	Data  []byte
	Error string
}

// next returns the next event of a kind.
func (c *client) next(kind string) (e event) {
	c.t.Helper()
	require.Eventually(c.t, func() bool {
		for line := range strings.Lines(c.stdout.String()[c.taken:]) {
			if !strings.HasSuffix(line, "\n") {
				break
			}
			c.taken, e = c.taken+len(line), event{}
			if assert.NoError(c.t, json.Unmarshal([]byte(line), &e)) && e.Kind == kind {
				return true
			}
		}
		return false
	}, await.Timeout, tick, "no %s event", kind)
	return e
}

// receivesFrom expects the next message to be one that is published through the
// launcher.
func (c *client) receivesFrom(from launcher) {
	c.t.Helper()
	data := []byte(time.Now().String())
	from.publish(c.t, data)
	assert.Equal(c.t, data, c.next("message").Data)
}

// survivesCrash expects a subscriber in its first epoch to clear up after a
// killed daemon, and to find the next one.
func (c *client) survivesCrash(n *ipctest.Node) {
	c.t.Helper()
	pattern := fmt.Sprintf("/dev/shm/qb-%d-%d-*", n.PID(), c.cmd.Process.Pid)
	files := func() []string {
		found, _ := filepath.Glob(pattern) // fails only for a bad pattern
		return found
	}
	require.NotEmpty(c.t, files())
	require.NoError(c.t, n.Kill())
	assert.Contains(c.t, c.next("disconnected").Error, "the daemon hung up")
	assert.EventuallyWithT(c.t, func(t *assert.CollectT) { assert.Empty(t, files()) }, await.Timeout, tick)

	require.NoError(c.t, n.Restart())
	assert.EqualValues(c.t, 2, c.next("connected").Epoch)
	c.receivesFrom(on(c.t, n))
}
