package main

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const (
	patience = time.Minute
	tick     = 50 * time.Millisecond
	// commandEnv turns the test binary into the command.
	commandEnv = "CLUSTERINFO_TEST_COMMAND"
)

func TestMain(m *testing.M) {
	if os.Getenv(commandEnv) != "" {
		main()
	}
	os.Exit(m.Run())
}

func start(t *testing.T, config *ipctest.Config) (context.Context, *ipctest.Cluster) {
	t.Parallel()
	cluster := testcluster.Start(t, config)
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	t.Cleanup(cancel)
	return ctx, cluster
}

type result struct {
	stdout, stderr string
	status         int
}

func run(ctx context.Context, t require.TestingT, node *ipctest.Node, args ...string) result {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := node.Command(ctx, self, args...)
	cmd.Env = append(os.Environ(), commandEnv+"=1", "GORACE=atexit_sleep_ms=0")
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		require.NoError(t, err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// output returns what a run prints that is given all the time it needs.
func output(ctx context.Context, t require.TestingT, node *ipctest.Node, args ...string) string {
	r := run(ctx, t, node, append([]string{"-give-up", patience.String()}, args...)...)
	require.Equal(t, result{stdout: r.stdout}, r)
	return r.stdout
}

func parse(t require.TestingT, line string) (r report) {
	require.NoError(t, json.Unmarshal([]byte(line), &r), line)
	return r
}
