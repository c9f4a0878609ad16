package main

import (
	"context"
	"encoding/json"
	"net"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

func TestATryWaitsForADaemonThatAnswersAndGivesUpOnASilentOne(t *testing.T) {
	t.Parallel()
	path := filepath.Join(testenv.TempDir(t), "socket")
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
