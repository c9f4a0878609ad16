package conn

import (
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/shm"
)

// writesPerCheck is how many writes surely fit into a socket that polls as
// writable, which means that three quarters of its buffer are free.
const writesPerCheck = 32

var notifications [32 << 10]byte // A ring holds fewer requests than this.

// flush tells the daemon of the requests in the ring. Each needs a post on the
// ring's semaphore and one byte on the setup socket. The daemon blocks its whole
// main loop until the byte of a posted request arrives, so requests are posted
// only when the socket has room. Until then they gather in the ring.
func (t *shmTransport) flush() (done bool, err error) {
	defer shm.Guard(debug.SetPanicOnFault(true), &err)
	for t.unposted+t.unnotified > 0 {
		if t.credit == 0 {
			if t.poll(unix.POLLOUT) == 0 {
				return false, nil
			}
			t.credit = writesPerCheck
		}
		if t.unposted > 0 {
			t.request.Post(t.unposted)
			t.unposted, t.unnotified = 0, t.unnotified+t.unposted
		}
		t.credit--
		n, err := shm.Send(t.fd, notifications[:min(t.unnotified, len(notifications))])
		switch {
		case err == nil:
			t.unnotified -= n
		case notNow(err):
			t.credit = 0
		default:
			return false, failure("send", err)
		}
	}
	return true, nil
}

// drainNotifications reads the socket until it is empty. Bytes that stayed in it
// would wake nobody, and would hide a hang-up behind them.
func (t *shmTransport) drainNotifications() error {
	var discarded [4096]byte
	for {
		switch n, err := shm.Read(t.fd, discarded[:]); {
		case n > 0:
		case err == nil:
			return errHangUp
		case notNow(err):
			return nil
		default:
			return failure("read", err)
		}
	}
}
