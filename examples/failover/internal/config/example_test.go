package config

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestThePackagesFileHasNoServiceUntilItIsUncommented(t *testing.T) {
	const example = "../../../../packaging/failover.toml"
	c, err := Load(example)
	require.NoError(t, err)
	assert.Empty(t, c.Services)
	assert.Empty(t, c.Watchdog)

	text, err := os.ReadFile(example)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "failover.toml")
	require.NoError(t, os.WriteFile(path, regexp.MustCompile(`(?m)^#`).ReplaceAll(text, nil), 0o600))
	c, err = Load(path)
	require.NoError(t, err)
	assert.Len(t, c.Services, 2)
	assert.Len(t, c.Fence.Nodes, 2)
}
