package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
)

func statusAndMove(t *testing.T, r *rig) {
	r.ownBinary = true
	r.withAgents("a").with("-fence", r.shell("echo $LOCKD_NODE >>fenced"))
	r.start(2, 1)
	r.with("-delay=1h").start(3) // A move must not wait for that.
	before := r.awaitRunning(2)
	r.subcommand(3, "status", "-json").Stdout.Expect(fmt.Sprintf(
		`\{"name":"%s","state":"running","node":2,"token":"%d","standby":\[1,3\],"fencing":\[\]\}`, r.name, before.Token))
	r.subcommand(1, "status").Stdout.Expect(`state:   running\nnode:    node2\ntoken:   \d+\nstandby: node1 node3`)

	// This asker is frozen and then killed while the move that it has begun is under way.
	r.processes[2].Stdout.Expect(`\{"kind":"view",.*"node":3,.*`)
	views := strings.Count(r.processes[2].Stdout.String(), `"kind":"view"`)
	r.write("hang.node2.a.stop", "")
	asker := r.subcommand(1, "move", "-to", "node3")
	r.awaitPID("hanging", 0)
	asker.Signal(syscall.SIGSTOP)
	r.awaitStatus(1, "the service stops", func(s status) bool { return s.State == "stopping" })
	asker.Signal(syscall.SIGKILL)
	asker.Wait()
	r.remove("hang.node2.a.stop")
	assert.Greater(t, r.awaitRunning(3).Token, before.Token)

	for range 2 { // The second finds it there.
		p := r.subcommand(2, "move", "-json", "-to", "2")
		p.RequireExit(0)
		assert.FileExists(t, r.path("up.node2.a"))
		p.Stdout.Expect(`\{"name":".*","state":"running","node":2,.*`)
	}
	r.expect("node2 start a", "node2 stop a", "node3 start a", "node3 stop a", "node2 start a")
	assert.Len(t, r.lines("log"), r.seen)
	assert.Equal(t, views, strings.Count(r.processes[2].Stdout.String(), `"kind":"view"`))
	assert.Empty(t, r.lines("fenced"))
}

func aMoveSaysWhyItFails(t *testing.T, r *rig) {
	r.withAgents("a")
	r.start(1, 2)
	r.awaitRunning(1)
	requireFailure(t, r.subcommand(1, "move", "-to=node9"), 1, `no configured node is named "node9"`)
	requireFailure(t, r.subcommand(1, "move", "-to=node3"), 1, "moving to node3: no failover stands by there")
	r.processes[2].Signal(syscall.SIGSTOP)
	requireFailure(t, r.subcommand(1, "move", "-to=node2"), 1, "the failover on node2 does not answer")
	assert.Equal(t, []string{"node1 start a"}, r.lines("log"))
}

func TestTheUnitIsValidAndFollowsCorosync(t *testing.T) {
	t.Parallel()
	unit, err := os.ReadFile("failover@.service")
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "failover@.service")
	require.NoError(t, os.WriteFile(path, []byte(strings.Replace(string(unit), "/usr/local/bin/failover", self, 1)), 0o644))
	out, err := exec.CommandContext(await.Context(t), "systemd-analyze", "verify", strings.Replace(path, "@", "@web", 1)).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.NotContains(t, string(out), "failover", "it only warns of settings that it does not understand")
	assert.Regexp(t, `(?m)^Wants=corosync\.service`, string(unit))
	assert.Regexp(t, `(?m)^After=corosync\.service`, string(unit))
}
