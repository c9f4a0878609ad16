package clitest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// A Process is a running command. It is killed when the test ends.
type Process struct {
	Stdout, Stderr *Output

	tb     testing.TB
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start runs the command on a node. stdin may be nil.
func Start(tb testing.TB, node *ipctest.Node, stdin io.Reader, args ...string) *Process {
	tb.Helper()
	return StartCommand(tb, stdin, func(ctx context.Context) *exec.Cmd { return Command(ctx, tb, node, args...) })
}

// StartCommand is [Start] for a command that the test prepares itself.
func StartCommand(tb testing.TB, stdin io.Reader, prepare func(context.Context) *exec.Cmd) *Process {
	tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), await.Timeout)
	p := &Process{tb: tb, cmd: prepare(ctx), exited: make(chan struct{})}
	p.Stdout, p.Stderr = newOutput(p), newOutput(p)
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = stdin, p.Stdout, p.Stderr
	tb.Cleanup(cancel)
	require.NoError(tb, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // the status is in ProcessState
		close(p.exited)
	}()
	tb.Cleanup(func() {
		cancel()
		await.Recv(tb, p.exited)
	})
	return p
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Wait waits for the exit, and returns its status.
func (p *Process) Wait() int {
	p.tb.Helper()
	await.Recv(p.tb, p.exited)
	return p.cmd.ProcessState.ExitCode()
}

// RequireExit waits for the exit, and fails the test on another status.
func (p *Process) RequireExit(status int) {
	p.tb.Helper()
	require.Equal(p.tb, status, p.Wait(), "%q wrote: %s", p.cmd.Args, p.Stderr)
}

// Signal sends a signal to the process.
func (p *Process) Signal(sig syscall.Signal) { require.NoError(p.tb, p.cmd.Process.Signal(sig)) }

// Terminate sends SIGTERM.
func (p *Process) Terminate() { p.Signal(syscall.SIGTERM) }

// Alive reports whether a process exists and is no zombie.
func Alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !bytes.Contains(stat, []byte(") Z "))
}
