package main

import (
	"log/slog"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/internal/testutil/await"
)

// The demo checks what it shows, and fails if the members disagree.
func TestTheDemoRunsToItsEnd(t *testing.T) {
	dir := t.TempDir()
	out, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", dir, "../failover").CombinedOutput()
	require.NoError(t, err, "%s", out)
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	var log await.Log
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(log.Logger())
	require.NoError(t, run(await.Context(t), &cli.Env{JSON: true}, nil))
	require.False(t, log.Has("level="), "the library's warnings have got into the demo's output")
}
