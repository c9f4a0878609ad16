// Package clitest runs a command's test binary as the command itself.
package clitest

import (
	"context"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const asCommand = "GO_COROSYNC_TEST_AS_COMMAND"

// Main is the TestMain of a command.
func Main(m *testing.M, main func()) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	m.Run()
}

// Command prepares the command on a node, for a test that starts and waits for the
// process itself.
func Command(ctx context.Context, tb testing.TB, node *ipctest.Node, args ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(tb, err)
	return isolate(node.Command(ctx, self, args...))
}

// Shell prepares a bash script on the host, in which $0 is the command.
func Shell(ctx context.Context, tb testing.TB, script string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(tb, err)
	return isolate(exec.CommandContext(ctx, "bash", "-c", script, self))
}

func isolate(cmd *exec.Cmd) *exec.Cmd {
	return testenv.Isolate(cmd, asCommand+"=1", "GORACE=atexit_sleep_ms=0")
}

// TempDir is a temporary directory whose name is short enough for sockets.
func TempDir(tb testing.TB) string {
	dir, err := os.MkdirTemp("", "cli")
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, os.RemoveAll(dir)) })
	return dir
}
