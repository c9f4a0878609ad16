package main

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const tick = 50 * time.Millisecond

func TestMain(m *testing.M) { clitest.Main(m, main) }

func start(t *testing.T, config *ipctest.Config) (context.Context, *ipctest.Cluster) {
	t.Parallel()
	cluster := testcluster.Start(t, config)
	return await.Context(t), cluster
}

type result struct {
	stdout, stderr string
	status         int
}

func run(t *testing.T, node *ipctest.Node, args ...string) result {
	p := clitest.Start(t, node, nil, args...)
	status := p.Wait()
	return result{p.Stdout.String(), p.Stderr.String(), status}
}

// output runs the command without a limit on its waits, and returns what it prints.
func output(t *testing.T, node *ipctest.Node, args ...string) string {
	r := run(t, node, append([]string{"-give-up", "0"}, args...)...)
	assert.Equal(t, result{stdout: r.stdout}, r)
	return r.stdout
}

func parse(t require.TestingT, line string) (r report) {
	require.NoError(t, json.Unmarshal([]byte(line), &r), line)
	return r
}
