// Package clitest runs a command's test binary as the command itself.
package clitest

import (
	"context"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/ipc/ipctest"
)

const (
	asCommand = "GO_COROSYNC_TEST_AS_COMMAND"
	patience  = 2 * time.Minute
)

// Main is the TestMain of a command.
func Main(m *testing.M, main func()) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	m.Run()
}

// A Process is a running command. It is killed when the test ends.
type Process struct {
	Stdout, Stderr *Output

	tb     testing.TB
	cmd    *exec.Cmd
	exited chan struct{}
}

// Command prepares the command on a node, for a test that minds the process itself.
func Command(ctx context.Context, tb testing.TB, node *ipctest.Node, args ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(tb, err)
	cmd := node.Command(ctx, self, args...)
	cmd.Env = append(os.Environ(), asCommand+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

// Start runs the command on a node. stdin may be nil.
func Start(tb testing.TB, node *ipctest.Node, stdin io.Reader, args ...string) *Process {
	tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	p := &Process{tb: tb, cmd: Command(ctx, tb, node, args...), exited: make(chan struct{})}
	p.Stdout, p.Stderr = &Output{p: p}, &Output{p: p}
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = stdin, p.Stdout, p.Stderr
	tb.Cleanup(cancel)
	require.NoError(tb, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // the status is in ProcessState
		close(p.exited)
	}()
	tb.Cleanup(func() {
		cancel()
		<-p.exited
	})
	return p
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Wait waits for the exit, and returns its status.
func (p *Process) Wait() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// RequireExit waits for the exit, and fails the test on another status.
func (p *Process) RequireExit(status int) {
	p.tb.Helper()
	require.Equal(p.tb, status, p.Wait(), "%q wrote: %s", p.cmd.Args, p.Stderr)
}

// Terminate sends SIGTERM.
func (p *Process) Terminate() { require.NoError(p.tb, p.cmd.Process.Signal(syscall.SIGTERM)) }

// Output is what a process has written to one of its files.
type Output struct {
	p *Process

	mu   sync.Mutex
	text strings.Builder
	seen int // by Expect
}

func (o *Output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(data)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// Expect reads on to the next whole line that matches the pattern.
func (o *Output) Expect(pattern string) {
	o.p.tb.Helper()
	line := regexp.MustCompile("(?m)^(?:" + pattern + ")\n")
	for exited := false; ; {
		unseen := o.String()[o.seen:]
		if at := line.FindStringIndex(unseen); at != nil {
			o.seen += at[1]
			return
		}
		require.False(o.p.tb, exited, "no line matches %s in:\n%s\nstderr:\n%s", pattern, unseen, o.p.Stderr)
		select {
		case <-o.p.exited:
			exited = true
		case <-time.After(5 * time.Millisecond):
		}
	}
}
