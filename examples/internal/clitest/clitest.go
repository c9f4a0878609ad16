// Package clitest runs a command's test binary as the command itself.
package clitest

import (
	"context"
	"io"
	"os"
	"os/exec"
	"testing"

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

// Start runs the command on a node. stdin may be nil.
func Start(tb testing.TB, node *ipctest.Node, stdin io.Reader, args ...string) *testenv.Process {
	tb.Helper()
	return testenv.Start(tb, stdin, func(ctx context.Context) *exec.Cmd { return Command(ctx, tb, node, args...) })
}

// Command prepares the command on a node, for a test that starts and waits for the
// process itself.
func Command(ctx context.Context, tb testing.TB, node *ipctest.Node, args ...string) *exec.Cmd {
	return isolate(node.Command(ctx, testenv.Self(tb), args...))
}

// Shell prepares a bash script on the host, in which $0 is the command.
func Shell(ctx context.Context, tb testing.TB, script string) *exec.Cmd {
	return isolate(exec.CommandContext(ctx, "bash", "-c", script, testenv.Self(tb)))
}

func isolate(cmd *exec.Cmd) *exec.Cmd {
	return testenv.Isolate(cmd, asCommand+"=1", "GORACE=atexit_sleep_ms=0")
}
