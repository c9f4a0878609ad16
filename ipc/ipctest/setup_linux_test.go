package ipctest_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func run(t *testing.T, n *ipctest.Node, name string, args ...string) string {
	t.Helper()
	return strings.TrimSpace(testenv.Run(t, n.Command(await.Context(t), name, args...)))
}

func runOnHost(t *testing.T, name string, args ...string) string {
	t.Helper()
	return strings.TrimSpace(testenv.Run(t, exec.CommandContext(await.Context(t), name, args...)))
}

// key returns a value from the daemon's configuration map.
func key(t *testing.T, n *ipctest.Node, name string) string {
	t.Helper()
	_, value, _ := strings.Cut(run(t, n, "corosync-cmapctl", "-g", name), " = ")
	return value
}

// requireMembers waits for a membership, and has each daemon confirm it.
func requireMembers(t *testing.T, c *ipctest.Cluster, ids ...ipc.NodeID) {
	t.Helper()
	require.NoError(t, c.WaitMembers(await.Context(t), ids...))
	var want []string
	for _, id := range ids {
		want = append(want, fmt.Sprint(id))
	}
	joined := regexp.MustCompile(`(\d+)\.status \(str\) = joined`)
	for _, id := range ids {
		var got []string
		for _, m := range joined.FindAllStringSubmatch(run(t, c.Node(id), "corosync-cmapctl", "runtime.members."), -1) {
			got = append(got, m[1])
		}
		require.ElementsMatch(t, want, got, "the members on node %d", id)
	}
}

func shmFiles(daemon int) []string {
	paths, _ := filepath.Glob(fmt.Sprintf("/dev/shm/qb-%d-*", daemon))
	return paths
}

// nobody is a user who is not root.
const nobody = 65534
