package deploy_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestAFullShmIsNamedAndWaitedOut(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct{ name, transport, free string }{
		{"no room at all", "shm", "0"},
		{"room for two rings of three", "shm", "2500K"},
		{"no room for the socket transport's counters", "socket", "0"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			n := oneNode(t, ipctest.Config{ShmSize: 32 << 20, Settings: transport(tt.transport)})
			shell(t, n, "cd /dev/shm; head -c 64M /dev/zero >filler; truncate -s -"+tt.free+" filler")
			c := on(n).subscribe(t)
			c.logs("/dev/shm is full", "3.2 MB")

			shell(t, n, "rm /dev/shm/filler")
			assert.EqualValues(t, 1, c.next("connected").Epoch)
			c.receivesFrom(on(n))
		})
	}
}

// limitDescriptors lowers the limit on a process's descriptors, until restore is
// called.
func limitDescriptors(t *testing.T, pid, limit int) (restore func()) {
	t.Helper()
	var usual unix.Rlimit
	require.NoError(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &usual))
	require.NoError(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(limit), Max: usual.Max}, nil))
	return func() { require.NoError(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &usual, nil)) }
}

func TestALackOfDescriptorsInTheClientIsNamedAndWaitedOut(t *testing.T) {
	t.Parallel()
	n := oneNode(t, ipctest.Config{})
	c := on(n).subscribe(t)
	c.next("connected")

	restore := limitDescriptors(t, c.PID(), 3)
	c.receivesFrom(on(n))
	require.NoError(t, n.Restart())
	c.logs("this process is out of file descriptors", "LimitNOFILE")

	restore()
	assert.EqualValues(t, 2, c.next("connected").Epoch)
	c.receivesFrom(on(n))
}

func TestALackOfDescriptorsInTheDaemonIsNamedAndWaitedOut(t *testing.T) {
	t.Parallel()
	for spare, text := range []string{"has no file descriptor left for a new client", "corosync is out of file descriptors"} {
		t.Run(fmt.Sprint(spare, " to spare"), func(t *testing.T) {
			t.Parallel()
			n := oneNode(t, ipctest.Config{})
			restore := limitDescriptors(t, n.PID(), lowestFree(n.PID())+spare)
			c := on(n).subscribe(t)
			c.logs(text)

			restore()
			assert.EqualValues(t, 1, c.next("connected").Epoch)
			c.receivesFrom(on(n))
		})
	}
}

func lowestFree(pid int) (fd int) {
	for ; ; fd++ {
		if _, err := os.Lstat(fmt.Sprintf("/proc/%d/fd/%d", pid, fd)); err != nil {
			return fd
		}
	}
}
