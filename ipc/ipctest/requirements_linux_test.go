package ipctest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
)

func TestMissingPackagesAreNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	defer func(dirs []string) { systemDirs = dirs }(systemDirs)
	systemDirs = nil

	_, err := New(await.Context(t), nil)
	assert.ErrorContains(t, err, "install the package corosync")
	assert.ErrorContains(t, err, "install the package iproute2")
}

func TestRefusedNamespacesAreExplained(t *testing.T) {
	dir := t.TempDir()
	refusal := "#!/bin/sh\necho 'unshare failed: Operation not permitted' >&2; exit 1\n"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "unshare"), []byte(refusal), 0o755))
	t.Setenv("PATH", dir)

	_, err := New(await.Context(t), nil)
	assert.ErrorContains(t, err, "Operation not permitted")
	assert.ErrorContains(t, err, "use sudo")
}
