package main

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
)

func TestPassiveShowsTheMembersAndIsNotOneOfThem(t *testing.T) {
	t.Parallel()
	node, ctx := testcluster.Start(t, nil).Node(1), await.Context(t)
	json, text := clitest.Start(t, node, nil, "-passive", "-json", `crmd\x00`), clitest.Start(t, node, nil, "-passive", "-nul", "crmd")
	json.Stdout.Expect(`{"kind":"connected","epoch":1}`)
	json.Stdout.Expect(`{"kind":"members","epoch":1,"members":\[\],"joined":\[\],"left":\[\]}`)
	text.Stdout.Expect(`members +none`)

	g, err := cpg.Join(ctx, "crmd\x00", &cpg.Config{IPC: *node.IPC()})
	require.NoError(t, err)
	defer g.Close()
	only := fmt.Sprintf(`\[{"node":1,"pid":%d}\]`, os.Getpid())
	json.Stdout.Expect(`{"kind":"members","epoch":1,"members":` + only + `,"joined":` + only + `,"left":\[\]}`)
	text.Stdout.Expect(`members +(node)?1/\d+; joined: (node)?1/\d+`)
	require.NoError(t, g.Leave(ctx))
	json.Stdout.Expect(`{"kind":"members","epoch":1,"members":\[\],"joined":\[\],"left":` + only + `}`)

	require.NoError(t, node.Stop())
	json.Stdout.Expect(`{"kind":"stalled","epoch":1}`)
	require.NoError(t, node.Continue())
	json.Stdout.Expect(`{"kind":"resumed","epoch":1}`)
	require.NoError(t, node.Restart())
	json.Stdout.Expect(`{"kind":"disconnected","epoch":1,"error":"disconnected from corosync"}`)
	json.Stdout.Expect(`{"kind":"connected","epoch":2}`)
	json.Stdout.Expect(`{"kind":"members","epoch":2,.*`)
	assert.NotContains(t, json.Stderr.String(), "Pacemaker")

	joining := clitest.Start(t, node, nil, "-force", "-nul", "crmd")
	joining.Stderr.Expect(`subscribe: WARNING: the group name crmd\\x00 belongs to Pacemaker.*`)
	json.Stdout.Expect(fmt.Sprintf(`.*"joined":\[{"node":1,"pid":%d}\].*`, joining.PID()))
	for _, p := range []*testenv.Process{json, text, joining} {
		p.Terminate()
		p.RequireExit(0)
		p.Stdout.RequireTimes()
		assert.NotContains(t, p.Stderr.String(), " WARN ", "a connection has logged to slog.Default")
	}
	joining.Stderr.RequireTimes()
}
