package testcluster_test

import (
	"encoding/binary"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const (
	socketType = 0
	shmType    = 1
)

var order = binary.NativeEndian

func request(id int32, size int) []byte {
	b := make([]byte, size)
	order.PutUint32(b, uint32(id))
	order.PutUint32(b[8:], uint32(size))
	return b
}

// handshake connects to cpg, and returns the transport and the base of the
// datagram sockets' names.
func handshake(t *testing.T, n *ipctest.Node) (transport int, base string) {
	t.Helper()
	setup, err := net.Dial("unix", filepath.Join(n.IPC().SocketDir, "cpg"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, setup.Close()) })
	require.NoError(t, setup.SetDeadline(time.Now().Add(time.Minute)))

	hello := request(-1, 24)
	order.PutUint32(hello[16:], 1<<20)
	_, err = setup.Write(hello)
	require.NoError(t, err)
	reply := make([]byte, 12328)
	_, err = io.ReadFull(setup, reply)
	require.NoError(t, err)
	require.Zero(t, order.Uint32(reply[16:]), "the daemon's errno")
	return int(order.Uint32(reply[24:])), unix.ByteSliceToString(reply[4136:])
}

// abstract pads a name to all 108 bytes, which package unix would refuse.
func abstract(name string) *syscall.SockaddrUnix {
	return &syscall.SockaddrUnix{Name: "@" + name + strings.Repeat("\x00", 107-len(name))}
}

func TestSocketTransportReachesEveryNode(t *testing.T) {
	t.Setenv("COROSYNC_TEST_TRANSPORT", "socket")
	require.True(t, testcluster.SocketTransport())

	for _, n := range testcluster.Start(t, &ipctest.Config{Nodes: 2}).Nodes() {
		transport, base := handshake(t, n)
		require.Equal(t, socketType, transport)

		ordinary, err := conn.DatagramSocket("")
		require.NoError(t, err)
		assert.ErrorIs(t, syscall.Connect(ordinary, abstract(base+"-request")), unix.ECONNREFUSED)
		assert.ErrorIs(t, syscall.Connect(ordinary, &syscall.SockaddrUnix{Name: base + "-request"}), unix.ENOENT)
		require.NoError(t, unix.Close(ordinary))

		fd, err := conn.DatagramSocket(n.IPC().SocketDir)
		require.NoError(t, err)
		require.NoError(t, syscall.Bind(fd, abstract(base+"-response")))
		require.NoError(t, syscall.Connect(fd, abstract(base+"-request")))
		socket := os.NewFile(uintptr(fd), "requests")
		defer socket.Close()
		require.NoError(t, socket.SetDeadline(time.Now().Add(time.Minute)))

		const localGet = 4
		_, err = socket.Write(request(localGet, 16))
		require.NoError(t, err)
		reply := make([]byte, 64)
		_, err = socket.Read(reply)
		require.NoError(t, err)
		assert.EqualValues(t, n.ID(), order.Uint32(reply[24:]))
	}
}

func TestOwnChoiceOfTransportStands(t *testing.T) {
	t.Setenv("COROSYNC_TEST_TRANSPORT", "socket")
	c := testcluster.Start(t, &ipctest.Config{Settings: map[string]string{"system.qb_ipc_type": "shm"}})
	transport, _ := handshake(t, c.Node(1))
	assert.Equal(t, shmType, transport)
}

func TestUnknownTransportIsRefused(t *testing.T) {
	t.Setenv("COROSYNC_TEST_TRANSPORT", "sockets")
	_, err := testcluster.New(t.Context(), nil)
	assert.ErrorContains(t, err, "want shm or socket")
}
