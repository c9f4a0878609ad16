package testcluster

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const (
	// childEnv turns the test binary into the child of socketFromChild.
	childEnv = "COROSYNC_TEST_SOCKET_CHILD"
	// childFD is where the child sends its socket: the first extra file.
	childFD = 3
)

// nodes holds each *ipctest.Node as a key. A node's socket directory changes
// when it is powered off, so that cannot be the key.
var nodes sync.Map

// localSocket makes a socket in the caller's network namespace.
var localSocket = conn.DatagramSocket

func init() {
	conn.DatagramSocket = datagramSocket
	if os.Getenv(childEnv) == "" {
		return
	}
	fd, err := localSocket("")
	if err == nil {
		err = unix.Sendmsg(childFD, []byte{0}, unix.UnixRights(fd), nil, 0)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	unix.Exit(0) // under the race detector, os.Exit(0) lingers for a second
}

func register(c *ipctest.Cluster) {
	for _, n := range c.Nodes() {
		nodes.Store(n, nil)
	}
}

// findNode returns the node that has a socket directory, or nil.
func findNode(socketDir string) *ipctest.Node {
	for key := range nodes.Range {
		if n := key.(*ipctest.Node); n.IPC().SocketDir == socketDir {
			return n
		}
	}
	return nil
}

// datagramSocket returns an unbound, non-blocking unix datagram socket in the
// network namespace of the node that has the socket directory, or in the
// caller's if no node has.
//
// The socket transport's names are abstract, also where the daemon listens on
// files. The kernel looks them up where the socket was made, so with such
// sockets one process can use that transport on every node.
func datagramSocket(socketDir string) (int, error) {
	node := findNode(socketDir)
	if node == nil {
		return localSocket(socketDir)
	}
	if fd, err := socketFromThread(node); err == nil {
		return fd, nil
	}
	return socketFromChild(node)
}

// socketFromThread enters the daemon's network namespace for a moment, which only root may do.
func socketFromThread(node *ipctest.Node) (int, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return -1, err
	}
	defer own.Close()
	theirs, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", node.PID()))
	if err != nil {
		return -1, err
	}
	defer theirs.Close()
	if err := unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET); err != nil {
		return -1, err
	}
	fd, err := localSocket("")
	if err := unix.Setns(int(own.Fd()), unix.CLONE_NEWNET); err != nil {
		panic(err) // No other goroutine may run on this thread.
	}
	return fd, err
}

// socketFromChild works for any user, but starts the test's binary once more.
func socketFromChild(node *ipctest.Node) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return -1, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(pair[0])
	theirs := os.NewFile(uintptr(pair[1]), "socket to the parent")
	defer theirs.Close()

	ctx, cancel := context.WithTimeout(context.Background(), await.Timeout)
	defer cancel()
	cmd := node.Command(ctx, self)
	if emulator := Emulator(); emulator != "" {
		cmd = node.Command(ctx, emulator, self)
	}
	cmd.Env = append(os.Environ(), childEnv+"=1")
	cmd.ExtraFiles = []*os.File{theirs}
	if out, err := cmd.CombinedOutput(); err != nil {
		return -1, fmt.Errorf("make a socket on the node: %w: %s", err, bytes.TrimSpace(out))
	}
	return receiveFD(pair[0])
}

func receiveFD(from int) (int, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, n, flags, _, err := unix.Recvmsg(from, make([]byte, 1), control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return -1, err
	}
	if flags&unix.MSG_CTRUNC != 0 {
		return -1, unix.EMFILE // the kernel found no free descriptor for it
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	if err != nil {
		return -1, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return -1, err
	}
	return fds[0], nil
}
