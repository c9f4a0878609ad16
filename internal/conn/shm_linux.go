package conn

import (
	"bytes"
	"context"
	"runtime/debug"
	"time"

	"github.com/go-corosync/corosync/internal/shm"
)

// shmTransport is the shared-memory transport. It has three rings, and the setup
// socket carries the notifications in both directions.
type shmTransport struct {
	*setup
	alive                    context.Context
	request, response, event *shm.Ring
	maxMessage               int

	// These belong to the request side.
	unposted   int // requests in the ring that the daemon does not know of
	unnotified int // bytes owed for posted requests
	credit     int // writes left until the next check for room
}

func startShm(c *Conn, s *setup, h handshakeReply) error {
	var rings []*shm.Ring
	for _, path := range []string{h.request, h.response, h.event} {
		r, err := shm.Open(path)
		if err != nil {
			for _, opened := range rings {
				opened.Close()
			}
			return err
		}
		rings = append(rings, r)
	}
	c.t = &shmTransport{
		setup:      s,
		alive:      c.ctx,
		request:    rings[0],
		response:   rings[1],
		event:      rings[2],
		maxMessage: min(h.maxMessage, rings[0].MaxChunk()),
	}
	return nil
}

func (t *shmTransport) maxRequest() int { return t.maxMessage }

func (t *shmTransport) send(head, body []byte) (ok bool, err error) {
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	if ok, err = t.request.Write(head, body); ok {
		t.unposted++
	}
	return ok, err
}

func (t *shmTransport) flowControl() (held bool, err error) {
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	return t.request.FlowControl(), nil
}

func (t *shmTransport) unread() (unread bool, err error) {
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	return !t.request.Empty(), nil
}

func (t *shmTransport) reply() (reply []byte, err error) {
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	if t.response.Take(1) == 0 {
		return nil, nil
	}
	chunk, err := t.response.Peek()
	if chunk != nil {
		reply = bytes.Clone(chunk)
		t.response.Consume(chunk)
	}
	return reply, err
}

func (t *shmTransport) awaitReply(limit time.Duration) (err error) {
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	t.response.Sleep(limit)
	return nil
}

func (t *shmTransport) wakeReply() { t.response.Wake() }

func (t *shmTransport) events(limit int, f func(msg []byte) error) (n int, err error) {
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	// A daemon can die between writing a chunk and posting it. While it lives
	// each chunk needs its post taken, or it takes the empty ring for full.
	if t.alive.Err() == nil {
		limit = t.event.Take(limit)
	}
	for ; n < limit; n++ {
		chunk, err := t.event.Peek()
		if chunk == nil {
			return n, err
		}
		if err := checkHeader(chunk); err != nil {
			return n, err
		}
		if err := f(chunk); err != nil {
			return n, err
		}
		t.event.Consume(chunk)
	}
	return n, nil
}

func (t *shmTransport) newPoller() (poller, error) { return newEpollSet(t.fd, "events") }

func (t *shmTransport) close() {
	t.setup.close()
	t.request.Close()
	t.response.Close()
	t.event.Close()
}
