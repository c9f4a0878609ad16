package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	return strings.Join(strings.Fields(testenv.Run(t, exec.CommandContext(t.Context(), name, args...))), " ")
}

func TestWhatThePackageInstalls(t *testing.T) {
	dir := t.TempDir()
	programs := map[string][]string{"failover": {"serve", "maintenance", "confirm-fenced"}, "lockd": {"run", "confirm-fenced"}, "clusterinfo": nil}
	for name := range programs {
		run(t, "go", "build", "-buildvcs=false", "-o", dir, "../../examples/"+name)
		require.NoError(t, generate(dir, filepath.Join(dir, name)))
	}

	t.Run("a page has all of the help and the version", func(t *testing.T) {
		for name, subcommands := range programs {
			path := filepath.Join(dir, "manual", name+".1")
			assert.Empty(t, run(t, "groff", "-man", "-ww", "-z", path))
			page := run(t, "groff", "-man", "-Tascii", "-P-cbou", "-rLL=1000n", path)
			assert.Regexp(t, name+` v\d+\.\d+\.\d+`, page)
			for _, subcommand := range append(subcommands, "") {
				help, err := exec.Command(filepath.Join(dir, name), strings.Fields(subcommand+" -h")...).Output()
				require.NoError(t, err)
				for line := range strings.Lines(strings.NewReplacer("usage: ", "", "Flags come before arguments:", "").Replace(string(help))) {
					assert.Contains(t, page, strings.Join(strings.Fields(line), " "))
				}
			}
		}
	})

	t.Run("bash completes subcommands, flags and choices", func(t *testing.T) {
		for line, want := range map[string]string{
			"failover re": "restart reload", "failover -na": "-name", "failover move -t": "-timeout -to", "failover maintenance o": "on off",
			"failover -name x re": "", "failover check -config /e": "", "lockd run -sh": "-shared", "clusterinfo -json -k": "-keys",
		} {
			const script = `. "$0/completions/$1"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); "_$1"; echo "${COMPREPLY[@]}"`
			assert.Equal(t, want, run(t, "bash", append([]string{"-ec", script, dir}, strings.Fields(line)...)...), line)
		}
	})

	t.Run("systemd accepts the units", func(t *testing.T) {
		units, err := filepath.Glob("../../examples/*/*.service")
		require.NoError(t, err)
		require.Len(t, units, 4)
		for _, source := range units {
			text, err := os.ReadFile(source)
			require.NoError(t, err)
			path := filepath.Join(dir, filepath.Base(source))
			require.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(string(text), "=/usr/local/bin", "="+dir)), 0o600))
			require.NoError(t, os.Chmod(path, 0o644))
			// A misspelt setting is only a warning.
			assert.NotRegexp(t, regexp.QuoteMeta(dir)+"|failover|lockd|clusterinfo", run(t, "systemd-analyze", "verify", "--man=no", strings.Replace(path, "@.", "@web.", 1)))
		}
	})
}
