package policy

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the logs in testdata")

// TestScenarios runs testdata/*.txt, where an empty line separates two scenarios. Each has a
// sentence after "#", a file, further files after "--- NAME", and commands after ">". The lines
// that are indented are the log, with the times since the last command.
func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			scenarios := strings.Split(strings.TrimSpace(string(data)), "\n\n")
			for i, want := range scenarios {
				title, _, _ := strings.Cut(strings.TrimPrefix(want, "# "), "\n")
				t.Run(title, func(t *testing.T) {
					if scenarios[i] = play(t, want); !*update {
						require.Equal(t, want, scenarios[i], "if the new log is right, run the test with -update")
					}
				})
			}
			if *update {
				require.NoError(t, os.WriteFile(path, []byte(strings.Join(scenarios, "\n\n")+"\n"), 0o600))
			}
		})
	}
}

// play returns a scenario with its actual log.
func play(t *testing.T, scenario string) string {
	head, script, _ := strings.Cut(scenario, "\n> ")
	c, dir := newCluster(t, 3), t.TempDir()
	for file := range strings.SplitSeq("\n"+head, "\n--- ") {
		name, text, _ := strings.Cut(file, "\n")
		require.NoError(t, c.addFile(dir, name, text))
	}
	for line := range strings.SplitSeq("> "+script, "\n") {
		if commands, ok := strings.CutPrefix(line, "> "); ok {
			c.do(commands)
		}
	}
	return head + "\n" + strings.Join(c.log, "\n")
}
