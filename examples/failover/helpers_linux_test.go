package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

var buildDir string

// build returns the command without the race detector, under which each of the many
// processes that it starts would cost ten times as much.
var build = sync.OnceValues(func() (path string, err error) {
	if buildDir, err = os.MkdirTemp("", "failover"); err != nil {
		return "", err
	}
	path = filepath.Join(buildDir, "failover")
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", path)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return path, nil
})

// A rig is one service on a cluster, which it may share with others. Its agents and
// commands keep their files in dir.
type rig struct {
	*ipctest.Cluster
	tb        testing.TB
	name, dir string
	args      []string
	processes map[ipc.NodeID]*clitest.Process
	seen      int // lines of the log
	ocfRoot   string
	// ownBinary runs the service from the test binary, with the race detector if that has it.
	ownBinary bool
}

func newRig(tb testing.TB, c *ipctest.Cluster) *rig {
	dir := clitest.TempDir(tb)
	r := &rig{Cluster: c, tb: tb, name: filepath.Base(dir), dir: dir, processes: map[ipc.NodeID]*clitest.Process{}}
	r.args, r.ocfRoot = []string{"-delay=0"}, r.path("ocf")
	require.NoError(tb, os.CopyFS(r.ocfRoot, os.DirFS("testdata")))
	_, err := build()
	require.NoError(tb, err)
	tb.Cleanup(func() {
		for id, p := range r.processes {
			if assert.NotContains(tb, p.Stderr.String(), "DATA RACE"); tb.Failed() {
				tb.Logf("the failover on node %d wrote:\n%s%s", id, p.Stdout, p.Stderr)
			}
		}
	})
	return r
}

func (r *rig) with(args ...string) *rig {
	r.args = append(r.args, args...)
	return r
}

// withAgents adds a fake resource for each id.
func (r *rig) withAgents(ids ...string) *rig {
	for _, id := range ids {
		r.with("-resource", "ocf:test:Fake", "-param", "dir="+r.dir, "-param", "id="+id)
	}
	return r
}

// shell returns a script that runs in dir, with the node's name in $node.
func (r *rig) shell(script string) string {
	return fmt.Sprintf("cd %s; read node </proc/sys/kernel/hostname; %s", r.dir, script)
}

func (r *rig) path(file string) string { return filepath.Join(r.dir, file) }

// write makes a file appear with its whole content.
func (r *rig) write(file, content string) {
	require.NoError(r.tb, os.WriteFile(r.path("new"), []byte(content), 0o600))
	require.NoError(r.tb, os.Rename(r.path("new"), r.path(file)))
}

func (r *rig) remove(file string) { require.NoError(r.tb, os.Remove(r.path(file))) }

// lines returns the whole lines of a file, which need not exist.
func (r *rig) lines(file string) []string {
	text, _ := os.ReadFile(r.path(file))
	lines := strings.Split(string(text), "\n")
	return lines[:len(lines)-1]
}

// awaitPID waits for a line of a file, counted from 0, that holds a process id.
func (r *rig) awaitPID(file string, line int) (pid int) {
	r.tb.Helper()
	await.Until(r.tb, "a process is noted in "+file, func() bool { return len(r.lines(file)) > line })
	_, err := fmt.Sscan(r.lines(file)[line], &pid)
	require.NoError(r.tb, err)
	return pid
}

// expect waits for the next lines of the log.
func (r *rig) expect(want ...string) {
	r.tb.Helper()
	await.Until(r.tb, fmt.Sprintf("the log has %q", want), func() bool { return len(r.lines("log")) >= r.seen+len(want) })
	require.Equal(r.tb, want, r.lines("log")[r.seen:][:len(want)])
	r.seen += len(want)
}

func (r *rig) launch(id ipc.NodeID, flags ...string) *clitest.Process {
	r.processes[id] = r.run(id, r.ownBinary, slices.Concat([]string{"-name", r.name, "-json"}, flags, r.args))
	return r.processes[id]
}

func (r *rig) run(id ipc.NodeID, ownBinary bool, args []string) *clitest.Process {
	return clitest.StartCommand(r.tb, nil, func(ctx context.Context) *exec.Cmd {
		path, _ := build()
		cmd := testenv.Isolate(r.Node(id).Command(ctx, path, args...))
		if ownBinary {
			cmd = clitest.Command(ctx, r.tb, r.Node(id), args...)
		}
		cmd.Env = append(cmd.Env, "OCF_ROOT="+r.ocfRoot, "PATH="+r.dir+":"+os.Getenv("PATH"))
		return cmd
	})
}

// start starts failover on nodes, each after the last has queued.
func (r *rig) start(ids ...ipc.NodeID) {
	r.tb.Helper()
	for _, id := range ids {
		r.launch(id).Stdout.Expect(`\{"kind":"view","view":\d+,"quorate":true,.*`)
		r.awaitStatus(id, "the node queues", func(s status) bool {
			return s.Node == id || slices.Contains(s.Standby, id) || slices.Contains(s.Blocked, id)
		})
	}
}

// subcommand starts a subcommand for this service.
func (r *rig) subcommand(id ipc.NodeID, name string, args ...string) *clitest.Process {
	return r.run(id, false, append([]string{name, "-name", r.name}, args...))
}

// awaitStatus asks on a node until the status satisfies a condition.
func (r *rig) awaitStatus(id ipc.NodeID, what string, holds func(status) bool) (s status) {
	r.tb.Helper()
	await.Until(r.tb, what, func() bool {
		s = status{}
		p := r.subcommand(id, "status", "-json")
		if p.Wait() == 0 && assert.NoError(r.tb, json.Unmarshal([]byte(p.Stdout.String()), &s)) && holds(s) {
			return true
		}
		time.Sleep(100 * time.Millisecond) // This only saves processor time.
		return false
	})
	return s
}

func (r *rig) awaitRunning(id ipc.NodeID) status {
	r.tb.Helper()
	return r.awaitStatus(id, fmt.Sprint("the service runs on node ", id), func(s status) bool { return s.State == "running" && s.Node == id })
}

func requireFailure(tb testing.TB, p *clitest.Process, status int, says string) {
	tb.Helper()
	p.RequireExit(status)
	require.Contains(tb, p.Stderr.String(), says)
}
