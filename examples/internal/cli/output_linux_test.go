package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyTheJournalGetsPriorities(t *testing.T) {
	defer func(stderr *os.File) { os.Stderr = stderr }(os.Stderr)
	for offset, want := range []string{"x: note\n<4>x: warning\n<3>x: failure\n", "x: note\nx: warning\nx: failure\n"} {
		var err error
		os.Stderr, err = os.Create(t.TempDir() + "/log")
		require.NoError(t, err)
		var stat syscall.Stat_t // The journal is known by the process's own descriptor.
		require.NoError(t, syscall.Fstat(syscall.Stderr, &stat))
		t.Setenv("JOURNAL_STREAM", fmt.Sprint(stat.Dev, ":", stat.Ino+uint64(offset)))
		assert.Equal(t, 1, Command{Name: "x", Run: func(_ context.Context, env *Env, _ []string) error {
			env.Log.Info("note")
			env.Log.Warn("warning")
			return errors.New("failure")
		}}.run(nil))
		got, err := os.ReadFile(os.Stderr.Name())
		require.NoError(t, errors.Join(err, os.Stderr.Close()))
		assert.Equal(t, want, string(got))
	}
}
