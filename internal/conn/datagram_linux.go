package conn

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/shm"
	"github.com/go-corosync/corosync/internal/wire"
)

const (
	// datagramOverhead is the part of a send buffer that a datagram cannot use.
	datagramOverhead = 32
	// eventGrowth is how much longer an event is than the request that caused
	// it. The daemon silently drops an event that its own socket cannot take.
	eventGrowth = 144
	// messageHead is what the event of a cpg message has in front of its data.
	messageHead = 184
)

// socketTransport is the other transport: one datagram socket for requests and
// replies, one for events, and a few shared counters.
type socketTransport struct {
	socket                   // the one for events
	setup                    *setup
	control                  *shm.Control
	request                  socket
	maxMessage               int
	replyBuffer, eventBuffer []byte
}

func startDatagram(c *Conn, s *setup, h handshakeReply) (err error) {
	t := &socketTransport{setup: s, replyBuffer: make([]byte, h.maxMessage), eventBuffer: make([]byte, h.maxMessage)}
	if t.control, err = shm.OpenControl(h.request); err != nil {
		return err
	}
	var room int
	if t.request, room, err = pair(s.daemon.Dir, h.response+"-response", h.response+"-request", h.maxMessage); err != nil {
		t.control.Close()
		return err
	}
	// Only the setup socket shows the daemon's death, so its hang-up must wake the reader too.
	if t.socket, _, err = pair(s.daemon.Dir, h.response+"-event", h.response+"-event-tx", h.maxMessage, s.fd); err != nil {
		t.request.close()
		t.control.Close()
		return err
	}
	// The daemon sizes its sockets as we do, under the same wmem_max.
	t.maxMessage = min(h.maxMessage, room-eventGrowth)
	if room < h.maxMessage {
		c.log.Warn(fmt.Sprintf("on the socket transport, corosync silently drops messages of over %d bytes that other nodes send; "+
			"set the sysctl net.core.wmem_max to %d or more", room-messageHead, h.maxMessage))
	}
	c.t = t
	return nil
}

// DatagramSocket makes an unbound socket for the daemon whose setup sockets are
// in dir. Our own tests replace it, to reach several network namespaces from
// one process.
var DatagramSocket = func(_ string) (int, error) {
	return unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
}

// pair returns a socket that is bound to one name and connected to another,
// and the length of the longest datagram that it can send.
func pair(dir, local, remote string, want int, hangUps ...int) (socket, int, error) {
	fd, err := DatagramSocket(dir)
	if err != nil {
		return socket{}, 0, os.NewSyscallError("socket", err)
	}
	err = errors.Join(
		os.NewSyscallError("bind", syscall.Bind(fd, abstractName(local))),
		os.NewSyscallError("connect", syscall.Connect(fd, abstractName(remote))),
		os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, want)))
	size, sizeErr := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF)
	var s socket
	if err = errors.Join(err, sizeErr); err == nil {
		s, err = newSocket(fd, local, hangUps...)
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return s, size - datagramOverhead, err
}

func (t *socketTransport) maxRequest() int { return t.maxMessage }

func (t *socketTransport) send(head, body []byte) (ok bool, err error) {
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	if _, err := unix.Writev(t.request.fd, [][]byte{head, body}); notNow(err) || errors.Is(err, unix.ENOBUFS) {
		return false, nil
	} else if err != nil {
		return false, failure("send", err)
	}
	ok = true // even if counting it faults
	t.control.SentRequest()
	return ok, nil
}

func (*socketTransport) flush() (bool, error) { return true, nil }

func (t *socketTransport) flowControl() (held bool, err error) {
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	return t.control.FlowControl(), nil
}

func (t *socketTransport) unread() (unread bool, err error) {
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	return t.control.HasRequests(), nil
}

// receive returns the next datagram in buf, or nil if none has come.
func receive(s socket, buf []byte) ([]byte, error) {
	for {
		n, err := unix.Read(s.fd, buf)
		switch {
		case err == nil && n == 0:
			return nil, wire.Malformed("an empty datagram")
		case err == nil:
			return buf[:n], nil
		case errors.Is(err, unix.EAGAIN):
			return nil, nil
		case !notNow(err):
			return nil, failure("read", err)
		}
	}
}

func (t *socketTransport) reply() (reply []byte, err error) {
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	if reply, err = receive(t.request, t.replyBuffer); reply != nil {
		t.control.TookReply()
	}
	return bytes.Clone(reply), err
}

func (t *socketTransport) awaitReply(limit time.Duration) error {
	_ = t.request.file.SetReadDeadline(time.Now().Add(limit))
	t.request.until(func() bool { return t.request.poll(unix.POLLIN) != 0 })
	return nil
}

func (t *socketTransport) wakeReply() { t.request.interrupt() }

func (t *socketTransport) events(limit int, f func(msg []byte) error) (n int, err error) {
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	for ; n < limit; n++ {
		msg, err := receive(t.socket, t.eventBuffer)
		if msg == nil {
			return n, err
		}
		t.control.TookEvent()
		if err := checkHeader(msg); err != nil {
			return n, err
		}
		if err := f(msg); err != nil {
			return n, err
		}
	}
	return n, nil
}

// drainNotifications only looks for a hang-up. This transport has no notifications,
// since the events themselves wake the reader.
func (t *socketTransport) drainNotifications() error {
	if t.setup.hungUp() {
		return errHangUp
	}
	return nil
}

func (t *socketTransport) newPoller() (poller, error) { return newEpollSet(t.fd, "events", t.setup.fd) }

func (t *socketTransport) close() {
	t.setup.close()
	t.request.close()
	t.socket.close()
	t.control.Close()
}
