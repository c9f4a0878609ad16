package main

import (
	"log/slog"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

// The demo checks what it shows, and fails if the members disagree.
func TestTheDemoRunsToItsEnd(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, testenv.Build(".", dir, runtime.GOARCH, "../failover"))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	var log await.Log
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(log.Logger())
	require.NoError(t, run(await.Context(t), &cli.Env{JSON: true}, nil))
	require.False(t, log.Has("level="), "the library's warnings have got into the demo's output")
}
