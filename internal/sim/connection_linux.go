package sim

import (
	"bytes"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/shm"
	"github.com/go-corosync/corosync/internal/sim/accept"
	"github.com/go-corosync/corosync/internal/sim/model"
)

// A connection is the daemon's side of one client's socket and rings. The
// cluster's mutex guards all but its first four fields. Callers must hold it for
// every method except read.
type connection struct {
	*process
	service model.Service
	socket  *net.UnixConn
	raw     syscall.RawConn

	hello  []byte // the client's, once it is complete
	gone   bool   // the client has hung up, or has broken the protocol
	closed bool

	// These are set by the handshake.
	client *model.Client
	dir    string
	rings  accept.Rings

	outQueue
}

func newConnection(p *process, service model.Service, socket *net.UnixConn) *connection {
	raw, _ := socket.SyscallConn() // fails only for a nil connection
	return &connection{process: p, service: service, socket: socket, raw: raw}
}

// read serves the client each time that it writes. Notifications only wake it: the
// ring's semaphore tells how many requests there are.
func (c *connection) read() {
	hello, notifications := make([]byte, accept.HelloSize), make([]byte, 4096)
	_, err := io.ReadFull(c.socket, hello)
	for {
		c.cluster.mu.Lock()
		c.hello, c.gone = hello, c.gone || err != nil
		c.serve(0)
		c.cluster.mu.Unlock()
		if err != nil {
			return
		}
		_, err = c.socket.Read(notifications)
	}
}

// withSocket calls f with the socket's descriptor, unless that is closed.
func (c *connection) withSocket(f func(fd int)) {
	_ = c.raw.Control(func(fd uintptr) { f(int(fd)) })
}

// checkHangUp notices a hang-up that read has not got to yet.
func (c *connection) checkHangUp() {
	c.withSocket(func(fd int) {
		fds := []unix.PollFd{{Fd: int32(fd)}}
		for {
			if _, err := unix.Poll(fds, 0); !errors.Is(err, unix.EINTR) {
				break
			}
		}
		c.gone = c.gone || fds[0].Revents&unix.POLLHUP != 0
	})
}

// serve does all that is due for the client, if the daemon is scheduled. As with a
// real daemon, a client that hangs up loses the requests that still wait. Beyond the
// posted requests, it takes up to unposted more from the ring.
func (c *connection) serve(unposted int) {
	if c.closed || !c.scheduled() {
		return
	}
	switch {
	case c.gone, c.hello == nil:
	case c.client == nil:
		c.gone = !c.handshake()
	default:
		c.gone = c.takeRequests(unposted) != nil || c.gone
	}
	if c.gone && !c.closed {
		c.drop()
	}
	c.flush()
	c.cluster.apply()
}

// showFlowControl tells the client whether its requests are being held back.
func (c *connection) showFlowControl() (held bool) {
	const off, overloaded = 0, 2
	if held = c.node.FlowControl(c.service); held {
		c.rings.Requests.SetFlowControl(overloaded)
	} else {
		c.rings.Requests.SetFlowControl(off)
	}
	return held
}

// takeRequests serves the requests that are posted now. Later ones come with a
// notification, so one busy client cannot keep the lock. The post of a request that
// was taken early finds the ring empty, which does no harm.
func (c *connection) takeRequests(unposted int) (err error) {
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	if c.showFlowControl() {
		return nil
	}
	for n := c.rings.Requests.Take(math.MaxInt32) + unposted; n > 0 && !c.closed; n-- {
		chunk, err := c.rings.Requests.Peek()
		if chunk == nil {
			return err
		}
		request := bytes.Clone(chunk) // the client can still write to the ring
		c.rings.Requests.Consume(chunk)
		c.client.Request(request)
		c.cluster.dispatch()
	}
	return nil
}

// drop ends the connection of a daemon that lives on.
func (c *connection) drop() {
	c.connections = slices.DeleteFunc(c.connections, func(other *connection) bool { return other == c })
	c.hangUp()
	c.removeFiles()
	if c.client != nil {
		c.client.Disconnect()
	}
}

func (c *connection) hangUp() {
	c.closed = true
	delete(c.cluster.connections, c.client)
	c.cluster.stopTimer(&c.retry)
	// A child between fork and exec shares the socket, so close is not enough.
	c.withSocket(func(fd int) { _ = unix.Shutdown(fd, unix.SHUT_RDWR) })
	_ = c.socket.Close()
	c.rings.Close()
}

func (c *connection) removeFiles() {
	for _, file := range c.rings.Files {
		_ = os.Remove(file) // what stays is removed with the cluster
	}
	if c.dir != "" {
		_ = os.Remove(c.dir)
	}
}
