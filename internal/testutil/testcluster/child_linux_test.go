package testcluster

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/ipc/ipctest"
)

// Root's other tests never get as far as the child.
func TestAChildMakesItsSocketOnTheNode(t *testing.T) {
	c := Start(t, &ipctest.Config{Nodes: 2})
	bind := func(n *ipctest.Node) error {
		fd, err := socketFromChild(n)
		require.NoError(t, err)
		t.Cleanup(func() { _ = unix.Close(fd) })
		return unix.Bind(fd, &unix.SockaddrUnix{Name: "@once on each node"})
	}
	require.NoError(t, bind(c.Node(1)))
	require.NoError(t, bind(c.Node(2)))
	require.ErrorIs(t, bind(c.Node(1)), unix.EADDRINUSE)
}
