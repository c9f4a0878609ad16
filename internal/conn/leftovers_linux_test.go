package conn_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
)

func TestACrashInAHandshakeRemovesOrphansButNotAnOpenConnectionsFiles(t *testing.T) {
	ctx := await.Context(t)
	node := testcluster.Start(t, nil).Node(1)
	opts := conn.Options{SocketDir: node.IPC().SocketDir}
	open, err := conn.Dial(ctx, "cfg", opts)
	require.NoError(t, err)
	defer open.Close()
	orphan := fmt.Sprintf("/dev/shm/qb-%d-%d-99-orphan", node.PID(), os.Getpid())
	require.NoError(t, os.Mkdir(orphan, 0o700))
	// Up to 1.0.3, libqb makes no directories. The second file is another daemon's.
	flat := fmt.Sprintf("/dev/shm/qb-cfg-request-%d-%d-98-header", node.PID(), os.Getpid())
	foreign := fmt.Sprintf("/dev/shm/qb-cfg-request-99999999%d-%d-98-header", node.PID(), os.Getpid())
	for _, file := range []string{flat, foreign} {
		require.NoError(t, os.WriteFile(file, nil, 0o600))
		t.Cleanup(func() { _ = os.Remove(file) })
	}

	require.NoError(t, node.Stop())
	var log await.Log
	opts.Logger = log.Logger()
	pinged := make(chan error, 1)
	go func() { pinged <- conn.Ping(ctx, "cfg", opts) }()
	log.Await(t, "waiting for the daemon's handshake")
	require.NoError(t, node.Kill())

	require.ErrorContains(t, await.Recv(t, pinged), "during the handshake")
	assert.NoDirExists(t, orphan)
	assert.NoFileExists(t, flat)
	assert.FileExists(t, foreign)
	assert.False(t, open.FilesRemoved(), "a crash looks like an orderly stop")
}
