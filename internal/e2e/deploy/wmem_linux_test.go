package deploy_test

import (
	"bytes"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/cpeer"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// usualWmemMax is net.core.wmem_max on most systems. The sysctl is the host's,
// so the test leaves it alone and gives both sides the buffers that it would.
const usualWmemMax = 212992

// capBuffers limits the send buffers to usualWmemMax for the C programs that start
// from here on, and for the connections that are made through
// [ignoringBufferRequests].
func capBuffers(t *testing.T) {
	library := filepath.Join(t.TempDir(), "wmem.so")
	testenv.Run(t, exec.CommandContext(await.Context(t), "gcc", "-shared", "-fPIC", fmt.Sprint("-DWMEM_MAX=", usualWmemMax), "-o", library, "testdata/wmem.c"))
	t.Setenv("LD_PRELOAD", library)

	plain := conn.DatagramSocket
	t.Cleanup(func() { conn.DatagramSocket = plain })
	conn.DatagramSocket = func(dir string) (int, error) {
		// Another goroutine is on another thread, which has no seccomp filter.
		return await.Go(func() (int, error) {
			fd, err := plain(dir)
			if err == nil {
				err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, usualWmemMax)
			}
			return fd, err
		})()
	}
}

// ignoringBufferRequests runs f on a thread where setting SO_SNDBUF succeeds
// without effect. The thread ends with f.
func ignoringBufferRequests(f func() error) error {
	const load, unless = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	option := uint32(32) // the third argument in struct seccomp_data
	if cpu.IsBigEndian {
		option += 4
	}
	filter := []unix.SockFilter{
		{Code: load}, {Code: unless, K: unix.SYS_SETSOCKOPT, Jf: 3},
		{Code: load, K: option}, {Code: unless, K: unix.SO_SNDBUF, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	return await.Background(func() error {
		runtime.LockOSThread()
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return err
		}
		if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(program))); errno != 0 {
			return errno
		}
		return f()
	})()
}

func nextMessage(t *testing.T, g *cpg.Group) []byte {
	t.Helper()
	for {
		e, err := g.Next(await.Context(t))
		require.NoError(t, errors.Join(err, e.Err))
		if e.Kind == cpg.Message {
			return e.Data
		}
	}
}

// It is not parallel, since it changes the environment.
func TestTheUsualWmemMaxLosesNothingThatWeSend(t *testing.T) {
	capBuffers(t)
	c := testcluster.Start(t, &ipctest.Config{Nodes: 2, Settings: transport("socket")})
	var log await.Log
	var groups []*cpg.Group
	for _, n := range c.Nodes() {
		cfg := &cpg.Config{IPC: *n.IPC()}
		cfg.IPC.Logger = log.Logger()
		require.NoError(t, ignoringBufferRequests(func() error {
			g, err := cpg.Join(await.Context(t), group, cfg)
			if err == nil {
				groups = append(groups, g)
				t.Cleanup(func() { _ = g.Close() })
			}
			return err
		}))
	}
	peer := cpeer.Start(t, c.Node(2), group)

	const datagram = 2*usualWmemMax - 32
	assert.Contains(t, log.String(), "set the sysctl net.core.wmem_max to 1048576 or more")
	assert.Contains(t, log.String(), fmt.Sprintf("silently drops messages of over %d bytes", datagram-184))

	// These sizes lie on both sides of the limit for each header: those of a
	// fragment's event, of a message's event, and of their requests.
	sizes := []int{0, usualWmemMax, 2 * (datagram - 200), 1_047_552, 1_047_553, 3 << 20}
	for _, header := range []int{200, 184, 56, 40, 0} {
		sizes = append(sizes, datagram-header, datagram-header+1)
	}
	for seed, size := range sizes {
		require.NoError(t, groups[0].Send(await.Context(t), cpeer.Payload(size, uint32(seed))))
	}
	require.NoError(t, groups[0].Flush(await.Context(t)))
	for seed, size := range sizes {
		data := cpeer.Payload(size, uint32(seed))
		for _, g := range groups {
			require.True(t, bytes.Equal(data, nextMessage(t, g)), "%d bytes", size)
		}
		got, err := peer.NextMessage(await.Context(t))
		require.NoError(t, err)
		require.Equal(t, cpeer.MessageRecord(cpeer.Member(groups[0].Self()), data), got)
	}

	// The size in the log is exact: the daemon drops one byte more.
	for _, size := range []int{datagram - 184, datagram - 183, 1} {
		require.NoError(t, peer.Send(await.Context(t), size, 0))
	}
	assert.Equal(t, []int{datagram - 184, 1}, []int{len(nextMessage(t, groups[0])), len(nextMessage(t, groups[0]))})
}
