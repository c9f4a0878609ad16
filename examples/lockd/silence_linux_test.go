package main

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
)

func TestATryWaitsForADaemonThatAnswersAndGivesUpOnASilentOne(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "lockd")
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "socket")
	listener, err := net.Listen("unix", path)
	require.NoError(t, err)
	defer listener.Close()
	ctx, cancel := context.WithCancel(await.Context(t))
	defer cancel()
	result := await.Background(func() error { return awaitSilence(ctx, path, 0, answerSlack) })

	answering, err := listener.Accept()
	require.NoError(t, err)
	defer answering.Close()
	require.NoError(t, json.NewEncoder(answering).Encode(reply{Event: eventStatus}))
	silent := await.Result(t, func() net.Conn { c, _ := listener.Accept(); return c })
	defer silent.Close()
	assert.ErrorIs(t, result(), errSilent)
}
