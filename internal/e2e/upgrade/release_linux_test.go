//go:build upgrade

package upgrade

import (
	"flag"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

var releaseCommit = flag.String("release", "", "the `commit` of the release")

// buildRelease builds the release's commands from the repository's history.
func buildRelease(t *testing.T) build {
	require.NotEmpty(t, *releaseCommit, "-release is required")
	source, archive := t.TempDir(), filepath.Join(t.TempDir(), "release.tar")
	for _, args := range [][]string{
		{"git", "-C", moduleRoot, "archive", "-o", archive, *releaseCommit},
		{"tar", "-C", source, "-xf", archive},
	} {
		testenv.Run(t, exec.CommandContext(await.Context(t), args[0], args[1:]...))
	}
	return buildFrom(t, source)
}
