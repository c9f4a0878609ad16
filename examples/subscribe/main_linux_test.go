package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestMain(m *testing.M) { clitest.Main(m, main) }

func TestItPrintsEachEventOutlivesTheDaemonAndLeavesOnASignal(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, &ipctest.Config{Down: []ipc.NodeID{1}}).Node(1)
	ctx := await.Context(t)
	json := clitest.Start(t, node, nil, "-json", "-nul", "news")
	json.Stderr.Expect(`subscribe: waiting for corosync.*: nothing listens on .*`)
	require.NoError(t, node.Restart())
	self, peer := fmt.Sprintf(`"node":1,"pid":%d`, json.PID()), fmt.Sprintf(`"node":1,"pid":%d`, os.Getpid())
	json.Stdout.Expect(`{"kind":"connected","epoch":1,` + self + `}`)
	json.Stdout.Expect(`{"kind":"members","epoch":1,"members":\[{` + self + `}\],"joined":\[{` + self + `,"reason":"join"}\],"left":\[\]}`)
	json.Stdout.Expect(`{"kind":"ring","epoch":1,"ring":{"node":1,"seq":\d+},"nodes":\[1\]}`)
	text := clitest.Start(t, node, nil, "-nul", "news")
	text.Stdout.Expect(`connected +as (node)?1/\d+, epoch 1`)

	g, err := cpg.Join(ctx, "news\x00", &cpg.Config{IPC: *node.IPC()})
	require.NoError(t, err)
	defer g.Close()
	_, err = g.SendBatch(ctx, [][]byte{[]byte("hi"), {}, []byte("é\"\x1b[2J\n\xff")})
	require.NoError(t, err)
	json.Stdout.Expect(`{"kind":"message","epoch":1,` + peer + `,"size":2,"data":"aGk="}`)
	json.Stdout.Expect(`{"kind":"message","epoch":1,` + peer + `,"size":0,"data":""}`)
	text.Stdout.Expect(`message +(node)?1/\d+: é"\\x1b\[2J\\n\\xff`)

	text.Terminate()
	text.RequireExit(0)
	json.Stdout.Expect(fmt.Sprintf(`.*"joined":\[\],"left":\[{"node":1,"pid":%d,"reason":"leave"}\]}`, text.PID()))

	require.NoError(t, node.Stop())
	json.Stdout.Expect(`{"kind":"stalled","epoch":1}`)
	require.NoError(t, node.Continue())
	json.Stdout.Expect(`{"kind":"resumed","epoch":1}`)
	require.NoError(t, node.Restart())
	json.Stdout.Expect(`{"kind":"disconnected","epoch":1,"error":".*hung up.*"}`)
	json.Stdout.Expect(`{"kind":"connected","epoch":2,` + self + `}`)

	require.NoError(t, node.Stop())
	json.Terminate()
	json.RequireExit(0)
	assert.Contains(t, json.Stderr.String(), "could not leave cleanly")
}

func TestExitCodes(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, &ipctest.Config{Down: []ipc.NodeID{1}}).Node(1)
	for _, c := range []struct {
		args   []string
		status int
		says   string
	}{
		{[]string{"-h"}, 0, "usage: subscribe"},
		{[]string{"-version"}, 0, "subscribe "},
		{nil, 2, "GROUP is missing"},
		{[]string{""}, 2, "has 0 bytes"},
		{[]string{"-nul", strings.Repeat("x", 128)}, 2, "has 129 bytes"},
		{[]string{"-give-up", "100ms", "-passive", "crmd"}, 1, `Pacemaker, which is crmd\x00; add -nul`},
		{[]string{"group", "-json"}, 2, "after the flags"},
		{[]string{"-give-up", "5", "group"}, 2, "-give-up"},
		{[]string{"-give-up", "-1s", "group"}, 2, "must not be negative"},
		{[]string{"-give-up", "100ms", "group"}, 1, "gave up on corosync after 100ms"},
		{[]string{"-give-up", "100ms", "-passive", "group"}, 1, "gave up on corosync after 100ms"},
	} {
		p := clitest.Start(t, node, nil, c.args...)
		p.RequireExit(c.status)
		assert.Contains(t, p.Stdout.String()+p.Stderr.String(), c.says)
	}

	refused := clitest.Start(t, node, nil, "-nul", "crmd")
	refused.RequireExit(2)
	assert.Regexp(t, `^.*-passive -nul shows the members without joining, and -force joins all the same\n?$`, refused.Stderr.String())

	waiting := clitest.Start(t, node, nil, "group")
	waiting.Stderr.Expect(`.*waiting for corosync.*`)
	waiting.Terminate()
	waiting.RequireExit(0)
}
