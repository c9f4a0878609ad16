package ipctest_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const tick = 20 * time.Millisecond

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return strings.TrimSpace(string(out))
}

func run(t *testing.T, n *ipctest.Node, name string, args ...string) string {
	t.Helper()
	return output(t, n.Command(await.Context(t), name, args...))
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

// state returns the letter for a process's state, or "" if it has ended.
func state(pid int) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, s, found := strings.Cut(string(status), "State:\t")
	if !found || s[0] == 'Z' {
		return ""
	}
	return s[:1]
}

func shmFiles(daemon int) []string {
	paths, _ := filepath.Glob(fmt.Sprintf("/dev/shm/qb-%d-*", daemon))
	return paths
}

// nobody is a user who is not root.
const nobody = 65534

// requireRoot skips what only root can do: act as another user.
func requireRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can act as another user")
	}
}
