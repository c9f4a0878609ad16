package conn

import (
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/shm"
)

// writesPerCheck is how many writes surely fit into a socket that polls as
// writable, which means that three quarters of its buffer are free.
const writesPerCheck = 32

var notifications [32 << 10]byte // more than a ring holds requests

// A notifier tells the daemon of requests: a post on the ring's semaphore and
// one byte on the setup socket for each. The daemon blocks its whole main loop
// until the byte of a posted request arrives, so requests are posted only when
// the socket has room. Until then they gather in the ring, and go as one batch.
type notifier struct {
	eventReader
	request *shm.Ring

	// These belong to the request side of the transport.
	unposted   int // requests in the ring that the daemon does not know of
	unnotified int // bytes owed for posted requests
	credit     int // writes left until the next check for room
}

func (d *notifier) flush() error {
	if d.writeBlocked.Load() {
		return nil
	}
	done, err := d.ring()
	if done || err != nil {
		return err
	}
	d.setInterest(&d.writeBlocked, true)
	if done, err = d.ring(); done { // room may have come meanwhile
		d.setInterest(&d.writeBlocked, false)
	}
	return err
}

// ring posts and rings for all requests, or reports that the socket is full.
func (d *notifier) ring() (done bool, err error) {
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	for d.unposted+d.unnotified > 0 {
		if d.credit == 0 {
			if d.setup.poll(unix.POLLOUT, 0) == 0 {
				return false, nil
			}
			d.credit = writesPerCheck
		}
		if d.unposted > 0 {
			d.request.Post(d.unposted)
			d.unposted, d.unnotified = 0, d.unnotified+d.unposted
		}
		d.credit--
		n, err := unix.SendmsgN(d.setup.fd, notifications[:min(d.unnotified, len(notifications))], nil, nil, unix.MSG_NOSIGNAL)
		switch {
		case err == nil:
			d.unnotified -= n
		case notNow(err):
			d.credit = 0
		default:
			return false, failure("send", err)
		}
	}
	return true, nil
}

// resumeWrite finishes a flush that found the socket full, whatever has become of its
// caller.
func (d *notifier) resumeWrite() {
	c := d.conn
	c.requestMu.Lock()
	defer c.requestMu.Unlock()
	if done, err := d.ring(); c.Fail(err) == nil && done {
		d.setInterest(&d.writeBlocked, false)
	}
}
