package main

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// asCommand makes the test binary run as quorumwatch.
const asCommand = "QUORUMWATCH_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	m.Run()
}

func quorumwatch(t *testing.T, n *ipctest.Node, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := n.Command(ctx, self, args...)
	cmd.Env = append(os.Environ(), asCommand+"=1")
	return cmd
}

// start returns a function that reads on to the first line that matches.
func start(t *testing.T, cmd *exec.Cmd) (expect func(pattern string)) {
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	lines := bufio.NewScanner(stdout)
	return func(pattern string) {
		t.Helper()
		var seen []string
		for lines.Scan() {
			if seen = append(seen, lines.Text()); regexp.MustCompile("^" + pattern + "$").MatchString(lines.Text()) {
				return
			}
		}
		require.Failf(t, "the output has ended", "want %s in %q", pattern, seen)
	}
}

func TestItPrintsEachStateAndOutlivesTheDaemon(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, &ipctest.Config{Nodes: 2})
	node := cluster.Node(1)
	forPrograms, forPeople := quorumwatch(t, node, "-json"), quorumwatch(t, node)
	json, text := start(t, forPrograms), start(t, forPeople)
	json(`{"status":"quorate","epoch":1,"ring":{"node":1,"seq":\d+},"members":\[1,2\]}`)
	text(`quorate: ring 1\.\w+; members (node)?1, (node)?2`)

	require.NoError(t, cluster.Node(2).Kill())
	json(`{"status":"inquorate","epoch":1,"ring":{"node":1,"seq":\d+},"members":\[1\],"left":\[2\]}`)
	text(`inquorate: ring 1\.\w+; members node1; left node2`)

	require.NoError(t, node.Restart())
	json(`{"status":"unknown","epoch":1,"members":\[\],"error":".*hung up.*"}`)
	text(`unknown: .*hung up.*`)
	json(`{"status":"inquorate","epoch":2,.*`)

	for _, cmd := range []*exec.Cmd{forPrograms, forPeople} {
		require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		require.NoError(t, cmd.Wait())
	}
}

func TestWaitExitsOnceQuorate(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, &ipctest.Config{Nodes: 2, Down: []ipc.NodeID{1, 2}})
	cmd := quorumwatch(t, cluster.Node(1), "-wait")
	expect := start(t, cmd)
	require.NoError(t, cluster.Node(1).Restart())
	expect(`inquorate: .*`)
	require.NoError(t, cluster.Node(2).Restart())
	expect(`quorate: .*; joined (node)?2`)
	require.NoError(t, cmd.Wait())
}

func TestExitCodes(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, &ipctest.Config{Nodes: 2, Down: []ipc.NodeID{2}, Settings: map[string]string{"quorum": ""}})
	for _, tc := range []struct {
		node ipc.NodeID
		args []string
		code int
		says string
	}{
		{1, []string{"-wait"}, 1, "no quorum provider"},
		{1, []string{"-wait", "-allow-no-provider"}, 0, "quorate: ring"},
		{1, []string{"now"}, 2, "usage: quorumwatch"},
		{2, []string{"-give-up", "100ms"}, 1, "gave up"},
	} {
		cmd := quorumwatch(t, cluster.Node(tc.node), tc.args...)
		out, _ := cmd.CombinedOutput()
		require.Equal(t, tc.code, cmd.ProcessState.ExitCode(), "%v: %s", tc.args, out)
		require.Contains(t, string(out), tc.says)
	}
}
