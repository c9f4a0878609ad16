package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/internal/testutil/await"
)

// The demo checks what it shows, and fails if the members disagree.
func TestTheDemoRunsToItsEnd(t *testing.T) {
	require.NoError(t, run(await.Context(t), &cli.Env{JSON: true}, nil))
}
