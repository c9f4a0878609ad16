package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPrivateCheckoutInstallsReadableFilesAndAllLicences(t *testing.T) {
	checkout, stage := t.TempDir(), t.TempDir()
	run(t, "sh", "-ec", `umask 077; cp -R ../../* "$0"; "$0/packaging/collect" "$1"`, checkout, stage)
	assert.Empty(t, run(t, "find", stage, "-mindepth", "1", "!", "-perm", "-o=r"))
	for _, file := range []string{"github.com/prometheus/client_golang/NOTICE", "github.com/josharian/native/license", "golang.org/x/sys/LICENSE"} {
		assert.FileExists(t, filepath.Join(stage, "doc/licenses", file))
	}
}

func TestOnlyARemovalDisablesWhatThePackageInstalls(t *testing.T) {
	root, bin := t.TempDir(), t.TempDir()
	systemctl, err := exec.LookPath("systemctl")
	require.NoError(t, err)
	wrapper := "#!/bin/sh\n[ $1 = stop ] || exec " + systemctl + " --root " + root + ` "$@"` // It leaves this machine's units alone.
	require.NoError(t, os.WriteFile(filepath.Join(bin, "systemctl"), []byte(wrapper), 0o700))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	run(t, "sh", "-ec", `install -D -m 644 -t "$0/usr/lib/systemd/system" ../../examples/*/*.service`, root)

	for argument, stays := range map[string]bool{"upgrade": true, "1": true, "remove": false, "0": false} {
		run(t, "systemctl", "enable", "failover", "failover@web", "lockd", "clusterinfo")
		run(t, "../stop-units", argument)
		assert.Equal(t, stays, run(t, "find", root, "-type", "l") != "", argument)
	}
}
