// Package testenv builds, runs and looks at the processes of a test. It makes them
// independent of how the test itself was started, such as under nohup or as a shell's
// background job.
package testenv

import (
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
)

// inherited lists the variables that a process gets from the test's environment.
var inherited = []string{"PATH", "TMPDIR", "GOCOVERDIR"}

// Isolate prepares a command that has not been started, and returns it.
//
// The process starts with the default action for every signal. Its environment
// is env, the C locale and the variables in inherited. It leads a process group
// of its own, so that it gets only the signals that the test sends, and none
// from the terminal. Wait does not block for ever on a pipe that one of its
// children has kept open.
func Isolate(cmd *exec.Cmd, env ...string) *exec.Cmd {
	catchIgnoredSignals()
	cmd.Env = []string{"LC_ALL=C"}
	for _, name := range inherited {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	cmd.Env = append(cmd.Env, env...)
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Setpgid = true
	cmd.WaitDelay = await.Timeout
	return cmd
}

// TempDir is a temporary directory whose name is short enough for sockets.
func TempDir(tb testing.TB) string {
	dir, err := os.MkdirTemp("", "test")
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, os.RemoveAll(dir)) })
	return dir
}

// NeedsRoot skips a test that acts as another user, unless root runs it.
func NeedsRoot(tb testing.TB) {
	tb.Helper()
	if os.Geteuid() != 0 {
		tb.Skip("only root can act as another user")
	}
}

// catchIgnoredSignals catches and discards each signal that this process was
// started with ignored. To this process that is the same. But a child inherits
// an ignored signal, while exec resets a caught one to its default action.
var catchIgnoredSignals = sync.OnceFunc(func() {
	discard := make(chan os.Signal, 1)
	for _, sig := range ignoredSignals() {
		signal.Notify(discard, sig)
	}
})
