package ipctest_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// resources lists the processes and files of a cluster that could be left behind.
type resources struct {
	PIDs  []int
	Paths []string
}

// createResources gives each of three daemons a client, and then kills one, stops one
// and leaves one running. It also starts a process that leaves its parent.
func createResources(t *testing.T, c *ipctest.Cluster) resources {
	r := resources{Paths: []string{filepath.Dir(c.Node(1).IPC().SocketDir)}}
	for _, n := range c.Nodes() {
		client := n.Command(await.Context(t), "corosync-cmapctl", "-t", "totem.")
		_, err := client.StdinPipe() // it runs until this ends
		require.NoError(t, err)
		require.NoError(t, client.Start())
		t.Cleanup(func() { _ = await.Result(t, client.Wait) })
		await.Until(t, "the client has connected", func() bool { return len(shmFiles(n.PID())) > 0 })
		// A libqb client would remove a dead daemon's files.
		require.NoError(t, client.Process.Signal(syscall.SIGSTOP))
		r.PIDs = append(r.PIDs, n.PID(), client.Process.Pid)
		r.Paths = append(r.Paths, shmFiles(n.PID())...)
	}
	require.NoError(t, c.Node(1).Kill())
	require.NoError(t, c.Node(2).Stop())

	orphan, err := strconv.Atoi(run(t, c.Node(3), "sh", "-c", "setsid unshare --net sleep 600 >/dev/null 2>&1 & echo $!"))
	require.NoError(t, err)
	require.True(t, testenv.Alive(orphan))
	r.PIDs = append(r.PIDs, orphan)

	for _, path := range r.Paths {
		require.DirExists(t, path)
	}
	return r
}

func (r resources) requireGone(t *testing.T) {
	t.Helper()
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		for _, pid := range r.PIDs {
			assert.False(collect, testenv.Alive(pid), "process %d", pid)
		}
		for _, path := range r.Paths {
			assert.NoDirExists(collect, path)
		}
	}, await.Timeout, await.Tick)
}

func TestCloseLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	bystander := ipctest.Start(t, nil).Node(1)
	c := ipctest.Start(t, &ipctest.Config{Nodes: 3})
	kept := filepath.Join(t.TempDir(), "kept") // the nodes will have a link to it
	require.NoError(t, os.WriteFile(kept, nil, 0o600))
	killed := c.Node(1).PID()
	r := createResources(t, c)

	// As if the killed daemon's pid had gone to somebody else's.
	foreign, err := os.MkdirTemp("/dev/shm", fmt.Sprintf("qb-%d-", killed))
	require.NoError(t, err)
	defer os.RemoveAll(foreign)

	require.NoError(t, c.Close())
	for _, path := range r.Paths {
		assert.NoDirExists(t, path)
	}
	r.requireGone(t)
	assert.FileExists(t, kept)
	assert.DirExists(t, foreign)
	assert.Equal(t, "ipctest", key(t, bystander, "totem.cluster_name"))

	n := c.Node(3)
	assert.NoError(t, c.Close())
	assert.Zero(t, n.PID())
	assert.Contains(t, n.Log(), "A new membership")
	for _, err := range []error{n.Restart(), n.Kill(), c.Heal(), c.WaitMembers(await.Context(t)), n.Command(await.Context(t), "true").Run()} {
		assert.ErrorContains(t, err, "the cluster is closed")
	}
}

func TestKilledTestLeavesNothingBehind(t *testing.T) {
	const victimEnv = "IPCTEST_VICTIM"
	if os.Getenv(victimEnv) != "" {
		line, err := json.Marshal(createResources(t, ipctest.Start(t, &ipctest.Config{Nodes: 3})))
		require.NoError(t, err)
		testenv.Report(string(line))
		return
	}
	t.Parallel()

	victim, line := testenv.Rerun(t, victimEnv+"=1")
	var r resources
	require.NoError(t, json.Unmarshal([]byte(line), &r))
	r.PIDs = append(r.PIDs, children(t, victim.PID())...)

	require.NoError(t, syscall.Kill(-victim.PID(), syscall.SIGKILL))
	victim.RequireExit(-1)
	r.requireGone(t)
}

func children(t *testing.T, parent int) []int {
	paths, err := filepath.Glob("/proc/[0-9]*/status")
	require.NoError(t, err)
	var pids []int
	for _, path := range paths {
		if status, _ := os.ReadFile(path); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			require.NoError(t, err)
			pids = append(pids, pid)
		}
	}
	require.NotEmpty(t, pids)
	return pids
}
