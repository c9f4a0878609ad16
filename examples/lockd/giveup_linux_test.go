package main

import (
	"net"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

// To a client, a frozen daemon is a socket on which nobody accepts.
func TestRunGivesUpOnAFrozenDaemon(t *testing.T) {
	t.Parallel()
	path := filepath.Join(testenv.TempDir(t), "lockd")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	defer listener.Close()
	run := func() error {
		j := job{want: exclusive(1, "x"), args: []string{"true"}}
		return j.run(await.Context(t), path, 50*time.Millisecond)
	}
	assert.ErrorIs(t, run(), errSilent)

	raw, err := listener.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { require.NoError(t, syscall.Listen(int(fd), 0)) }))
	_, err = net.Dial("unix", path)
	require.ErrorIs(t, err, syscall.EAGAIN, "the backlog must be full")
	assert.ErrorIs(t, run(), errSilent)
}
