//go:build upgrade

package upgrade

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const moduleRoot = "../../.."

// A build is a directory with the commands lockd and failover.
type build string

// buildFrom builds the commands of a source tree.
func buildFrom(t *testing.T, source string) build {
	const limit = 5 * time.Minute // the standard library may have to be compiled too
	dir := tempDir(t)
	cmd := exec.CommandContext(await.Within(t, limit), "go", "build", "-buildvcs=false", "-o", dir+"/", "./examples/lockd", "./examples/failover")
	cmd.Dir, cmd.Env = source, append(os.Environ(), "CGO_ENABLED=0")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return build(dir)
}

func (b build) path(command string) string { return filepath.Join(string(b), command) }

// tempDir returns a directory whose name is short enough for sockets.
func tempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "upgrade")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	return dir
}

// readFile returns a file's content, which is empty if the file does not exist yet.
func readFile(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	if !os.IsNotExist(err) {
		require.NoError(t, err)
	}
	return string(data)
}

// A process is a running command. It is killed when the test ends.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	log    string // the file that has its stdout and stderr
	exited chan struct{}
}

// start runs a program on a node, or on the host if that is nil.
func start(t *testing.T, node *ipctest.Node, program string, args ...string) *process {
	command := exec.CommandContext
	if node != nil {
		command = node.Command
	}
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	p := &process{t, testenv.Isolate(command(ctx, program, args...)), log.Name(), make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = log, log
	require.NoError(t, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // the status is in ProcessState
		close(p.exited)
	}()
	t.Cleanup(func() {
		cancel()
		await.Recv(t, p.exited)
	})
	return p
}

// startDaemon is start for a process whose output explains a failure of the test.
func startDaemon(t *testing.T, node *ipctest.Node, program string, args ...string) *process {
	p := start(t, node, program, args...)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s %q wrote:\n%s", program, args, p.output())
		}
	})
	return p
}

func (p *process) output() string { return readFile(p.t, p.log) }

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// wait returns the exit status.
func (p *process) wait() int {
	p.t.Helper()
	await.Recv(p.t, p.exited)
	return p.cmd.ProcessState.ExitCode()
}

// stop makes a planned stop, which must succeed.
func (p *process) stop() {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(syscall.SIGTERM))
	require.Zero(p.t, p.wait(), "the exit status of %q", p.cmd.Args)
}

func (p *process) kill() {
	require.NoError(p.t, p.cmd.Process.Kill())
	p.wait()
}
