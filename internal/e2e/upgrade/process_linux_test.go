//go:build upgrade

package upgrade

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const moduleRoot = "../../.."

// A build is a directory with the commands lockd and failover.
type build string

// buildFrom builds the commands of a source tree.
func buildFrom(t *testing.T, source string) build {
	dir := t.TempDir()
	require.NoError(t, testenv.Build(source, dir, runtime.GOARCH, "./examples/lockd", "./examples/failover"))
	return build(dir)
}

func (b build) path(command string) string { return filepath.Join(string(b), command) }

// readFile returns a file's content, which is empty if the file does not exist yet.
func readFile(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	if !os.IsNotExist(err) {
		require.NoError(t, err)
	}
	return string(data)
}

// start runs a program on a node, or on the host if that is nil.
func start(t *testing.T, node *ipctest.Node, program string, args ...string) *testenv.Process {
	command := exec.CommandContext
	if node != nil {
		command = node.Command
	}
	return testenv.Start(t, nil, func(ctx context.Context) *exec.Cmd { return testenv.Isolate(command(ctx, program, args...)) })
}

// stop makes a planned stop of a daemon, which must succeed.
func (r *rollout) stop(i int) {
	r.daemons[i].Terminate()
	r.daemons[i].RequireExit(0)
}
