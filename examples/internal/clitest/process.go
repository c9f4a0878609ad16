package clitest

import (
	"bytes"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Signal sends a signal to the process.
func (p *Process) Signal(sig syscall.Signal) { require.NoError(p.tb, p.cmd.Process.Signal(sig)) }

// Alive reports whether a process exists and is no zombie.
func Alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !bytes.Contains(stat, []byte(") Z "))
}

// Await waits until a condition holds.
func Await(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for start := time.Now(); !holds(); time.Sleep(2 * time.Millisecond) {
		require.Less(tb, time.Since(start), patience, "gave up waiting until %s", what)
	}
}

// TempDir is a temporary directory whose name is short enough for sockets.
func TempDir(tb testing.TB) string {
	dir, err := os.MkdirTemp("", "cli")
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, os.RemoveAll(dir)) })
	return dir
}
