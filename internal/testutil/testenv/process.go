package testenv

import (
	"context"
	"io"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
)

// A Process is a running command. It is killed when the test ends.
type Process struct {
	Stdout, Stderr *Output

	tb     testing.TB
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts the command that prepare makes with the given context. stdin may be nil.
func Start(tb testing.TB, stdin io.Reader, prepare func(context.Context) *exec.Cmd) *Process {
	tb.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	p := &Process{tb: tb, cmd: prepare(ctx), exited: make(chan struct{})}
	p.Stdout, p.Stderr = newOutput(p), newOutput(p)
	p.cmd.Stdout, p.cmd.Stderr = p.Stdout, p.Stderr
	if stdin != nil {
		p.cmd.Stdin = stdin
	}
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

// LogOnFailure shows what the process has written if the test fails, and returns p.
func (p *Process) LogOnFailure() *Process {
	p.tb.Cleanup(func() {
		if p.tb.Failed() {
			p.tb.Logf("%q wrote:\n%.20000s\nstderr:\n%s", p.cmd.Args, p.Stdout, p.Stderr)
		}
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

// Kill sends SIGKILL, and waits until the process has died of it.
func (p *Process) Kill() {
	p.tb.Helper()
	p.Signal(syscall.SIGKILL)
	p.RequireExit(-1)
}

// Terminate sends SIGTERM.
func (p *Process) Terminate() { p.Signal(syscall.SIGTERM) }
