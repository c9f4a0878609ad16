package sim

import (
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/fifo"
	"github.com/go-corosync/corosync/internal/shm"
)

// Nothing signals room in a ring, so a full one is tried again after a pause.
const (
	minRetry = 200 * time.Microsecond
	maxRetry = 50 * time.Millisecond
)

var notifications [4096]byte

// An outQueue holds the events and notifications for which a client has had no
// room. Like a real daemon's, it has no limit.
type outQueue struct {
	backlog    fifo.Queue[[]byte]
	unnotified int // the events in the ring whose notifications are yet to be sent
	retry      *time.Timer
	pause      time.Duration
}

// put writes and posts one message, if the ring has room. If the ring is broken,
// it shuts the socket for reading, and the connection's goroutine then drops the
// client.
func (c *connection) put(r *shm.Ring, msg []byte) (ok bool) {
	var err error
	defer func() {
		if err != nil {
			c.gone = true
			_ = c.socket.CloseRead()
		}
	}()
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	if ok, err = r.Write(msg, nil); ok {
		r.Post(1)
	}
	return ok
}

// reply drops a reply that does not fit, as the real daemon does.
func (c *connection) reply(msg []byte) { c.put(c.rings.Replies, msg) }

// event queues an event. Its notification comes with the next flush.
func (c *connection) event(msg []byte) {
	if c.unnotified == 0 && c.backlog.Len() == 0 {
		c.cluster.toNotify = append(c.cluster.toNotify, c)
	}
	c.backlog.Push(msg)
	c.moveEvents()
}

func (c *connection) moveEvents() {
	for c.backlog.Len() > 0 && c.put(c.rings.Events, *c.backlog.Front()) {
		c.backlog.Pop()
		c.unnotified++
		c.pause = 0
	}
}

// flush sends as many queued events and notifications as fit, and sets a timer to
// try the rest again.
func (c *connection) flush() {
	if c.closed || !c.scheduled() {
		return
	}
	c.moveEvents()
	for sent := 1; c.unnotified > 0 && sent > 0; c.unnotified -= sent {
		sent = c.send(notifications[:min(c.unnotified, len(notifications))])
	}
	if c.retry == nil && c.unnotified+c.backlog.Len() > 0 {
		c.pause = min(max(2*c.pause, minRetry), maxRetry)
		c.cluster.startTimer(&c.retry, c.pause, c.flush)
	}
}

// send writes as much to the socket as it takes at once.
func (c *connection) send(b []byte) (n int) {
	c.withSocket(func(fd int) { n, _ = unix.SendmsgN(fd, b, nil, nil, unix.MSG_NOSIGNAL) })
	return max(n, 0)
}
