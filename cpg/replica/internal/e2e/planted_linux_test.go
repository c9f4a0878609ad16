//go:build soak

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

func TestSoakFindsPlantedBugs(t *testing.T) {
	for name, bug := range map[string]struct{ file, old, replacement string }{
		"a missing sync":              {"../store/log.go", "\treturn w.file.Sync()\n}\n\n// isIn", "\treturn nil\n}\n\n// isIn"},
		"a reused id":                 {"../core/core.go", "ID: c.newID()", "ID: uint64(cfg.Node)"},
		"a snapshot without sessions": {"../apply/apply.go", "a.sessions.encode()", "sessions(nil).encode()"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := soakOf(buildWith(t, bug.file, bug.old, bug.replacement), 3)
			err := s.Round(t, faults.Seed(t), s.RoundFaults, map[string]int{})
			require.Error(t, err)
			require.NotContains(t, err.Error(), "faults:", "the driver has failed, and not the check")
			t.Log(err)
		})
	}
}

// buildWith builds this test program with one piece of the library's source replaced.
func buildWith(t *testing.T, file, old, replacement string) string {
	file, err := filepath.Abs(file)
	require.NoError(t, err)
	source, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(source), old), "the code to replace in %s", file)
	dir := t.TempDir()
	changed, overlay, program := filepath.Join(dir, "changed.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "member")
	require.NoError(t, os.WriteFile(changed, []byte(strings.Replace(string(source), old, replacement, 1)), 0o600))
	list, err := json.Marshal(map[string]map[string]string{"Replace": {file: changed}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, list, 0o600))
	testenv.Run(t, exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", program))
	return program
}
