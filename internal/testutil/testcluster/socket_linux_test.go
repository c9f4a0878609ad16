package testcluster_test

import (
	"encoding/binary"
	"io"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const (
	socketType = 0
	shmType    = 1
)

var order = binary.NativeEndian

// transport returns the type that the daemon names in a handshake.
func transport(t *testing.T, n *ipctest.Node) int {
	t.Helper()
	conn := testutil.Closing(net.Dial("unix", filepath.Join(n.IPC().SocketDir, "cpg")))(t)
	require.NoError(t, conn.SetDeadline(time.Now().Add(await.Timeout)))

	hello := make([]byte, 24)
	order.PutUint32(hello, ^uint32(0))
	order.PutUint32(hello[8:], 24)
	order.PutUint32(hello[16:], 1<<20)
	_, err := conn.Write(hello)
	require.NoError(t, err)
	reply := make([]byte, 12328)
	_, err = io.ReadFull(conn, reply)
	require.NoError(t, err)
	require.Zero(t, order.Uint32(reply[16:]), "the daemon's errno")
	return int(order.Uint32(reply[24:]))
}

func TestSocketTransportReachesEveryNode(t *testing.T) {
	t.Setenv("COROSYNC_TEST_TRANSPORT", "socket")
	require.True(t, testcluster.SocketTransport())
	ctx := await.Context(t)

	for _, n := range testcluster.Start(t, &ipctest.Config{Nodes: 2}).Nodes() {
		require.Equal(t, socketType, transport(t, n))

		c, err := ipc.Dial(ctx, "cpg", n.IPC())
		require.NoError(t, err)
		const localGet = 4
		reply, err := c.Call(ctx, localGet, nil)
		require.NoError(t, err)
		assert.EqualValues(t, n.ID(), order.Uint32(reply.Body))
		require.NoError(t, c.Close())
	}
}

func TestOwnChoiceOfTransportStands(t *testing.T) {
	t.Setenv("COROSYNC_TEST_TRANSPORT", "socket")
	c := testcluster.Start(t, &ipctest.Config{Settings: map[string]string{"system.qb_ipc_type": "shm"}})
	assert.Equal(t, shmType, transport(t, c.Node(1)))
}

func TestUnknownTransportIsRefused(t *testing.T) {
	t.Setenv("COROSYNC_TEST_TRANSPORT", "sockets")
	_, err := testcluster.New(await.Context(t), nil)
	assert.ErrorContains(t, err, "want shm or socket")
}
