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
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const group = "deploy"

// A launcher prepares one of the commands to run somewhere.
type launcher func(ctx context.Context, name string, args ...string) *exec.Cmd

// on launches commands on the node itself.
func on(n *ipctest.Node) launcher {
	return func(ctx context.Context, name string, args ...string) *exec.Cmd {
		return n.Command(ctx, native(name), args...)
	}
}

// A client is a running command.
type client struct {
	*testenv.Process
	t     *testing.T
	taken int // of stdout
}

// run starts a command. It gives up on the daemon by itself, in case the test
// process is killed, but only after the test would have.
func (p launcher) run(t *testing.T, stdin []byte, name string, args ...string) *client {
	t.Helper()
	args = slices.Concat([]string{"-json", "-give-up", (2 * await.Timeout).String()}, args, []string{group})
	prepare := func(ctx context.Context) *exec.Cmd { return testenv.Isolate(p(ctx, name, args...)) }
	return &client{Process: testenv.Start(t, bytes.NewReader(stdin), prepare).LogOnFailure(), t: t}
}

func (p launcher) subscribe(t *testing.T, flags ...string) *client {
	t.Helper()
	return p.run(t, nil, "subscribe", flags...)
}

// publish sends one message, and waits until it was delivered back.
func (p launcher) publish(t *testing.T, data []byte) {
	t.Helper()
	p.run(t, data, "publish", "-file", "-").RequireExit(0)
}

// fails expects the command to end by itself, without having waited in vain.
func (c *client) fails(texts ...string) {
	c.t.Helper()
	c.RequireExit(1)
	assert.NotContains(c.t, c.Stderr.String(), "waiting for corosync")
	c.logs(texts...)
}

// logs waits for a line on stderr that has all the texts.
func (c *client) logs(texts ...string) {
	c.t.Helper()
	await.Until(c.t, fmt.Sprintf("a line has %q", texts), func() bool {
		for line := range strings.Lines(c.Stderr.String()) {
			if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(line, text) }) {
				c.t.Log(strings.TrimSpace(line))
				return true
			}
		}
		return false
	})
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
	await.Until(c.t, "the event "+kind+" comes", func() bool {
		for line := range strings.Lines(c.Stdout.String()[c.taken:]) {
			if !strings.HasSuffix(line, "\n") {
				break
			}
			c.taken, e = c.taken+len(line), event{}
			if assert.NoError(c.t, json.Unmarshal([]byte(line), &e)) && e.Kind == kind {
				return true
			}
		}
		return false
	})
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
	pattern := fmt.Sprintf("/dev/shm/qb-%d-%d-*", n.PID(), c.PID())
	files := func() []string {
		found, _ := filepath.Glob(pattern) // fails only for a bad pattern
		return found
	}
	require.NotEmpty(c.t, files())
	require.NoError(c.t, n.Kill())
	assert.Contains(c.t, c.next("disconnected").Error, "the daemon hung up")
	assert.EventuallyWithT(c.t, func(t *assert.CollectT) { assert.Empty(t, files()) }, await.Timeout, await.Tick)

	require.NoError(c.t, n.Restart())
	assert.EqualValues(c.t, 2, c.next("connected").Epoch)
	c.receivesFrom(on(n))
}
