package conn

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/internal/shm"
)

// A socket is a non-blocking descriptor that can be waited for in Go's poller.
//
// It is not in that poller itself, which would wake a thread each time the
// daemon reads from its end, and make the daemon pay for it. It is in an epoll
// set of its own, which says what is of interest, and the poller waits for that.
type socket struct {
	fd, set int
	file    *os.File // holds set
	raw     syscall.RawConn
}

// newSocket takes fd, unless it fails. At first, input is of interest.
func newSocket(fd int, name string) (socket, error) {
	set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return socket{}, os.NewSyscallError("epoll_create", err)
	}
	err = errors.Join(unix.SetNonblock(set, true), unix.EpollCtl(set, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN}))
	file := os.NewFile(uintptr(set), name)
	raw, _ := file.SyscallConn() // fails only for a nil file
	// A file that the poller has refused takes no deadline.
	if err = errors.Join(err, file.SetDeadline(time.Time{})); err != nil {
		_ = file.Close()
		return socket{}, os.NewSyscallError("epoll_ctl", err)
	}
	return socket{fd, set, file, raw}, nil
}

// setNotifications sets whether input ends a wait, as a hang-up always does. Input
// that came while they were off may not, so look at the socket afterwards.
func (s socket) setNotifications(on bool) {
	var event unix.EpollEvent
	if on {
		event.Events = unix.EPOLLIN
	}
	_ = unix.EpollCtl(s.set, unix.EPOLL_CTL_MOD, s.fd, &event) // A change needs no resources, and cannot fail.
}

// until calls done now and after each event of interest, until it reports true
// or the socket is interrupted.
func (s socket) until(done func() bool) { _ = s.raw.Read(func(uintptr) bool { return done() }) }

// awaitNotifications is until for a socket that may have been interrupted before.
func (s socket) awaitNotifications(done func() bool) {
	_ = s.file.SetDeadline(time.Time{})
	s.until(done)
}

// poll returns which of the events hold now, and the errors and hang-ups.
func (s socket) poll(events int16) int16 { return shm.Poll(s.fd, events) }

// Read waits for input, as an io.Reader.
func (s socket) Read(buf []byte) (n int, err error) {
	err = os.ErrDeadlineExceeded
	s.until(func() bool {
		if n, err = unix.Read(s.fd, buf); n == 0 {
			err = io.EOF
		}
		return !notNow(err)
	})
	return max(n, 0), err
}

// interrupt ends all waiting on the socket, until its deadline is set again.
func (s socket) interrupt() { _ = s.file.SetDeadline(time.Unix(1, 0)) }

func (s socket) close() {
	_ = s.file.Close()
	_ = unix.Close(s.fd)
}

// notNow reports whether a system call failed only because it could do nothing
// at the moment.
func notNow(err error) bool { return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) }

// isHangUp reports whether a system call failed because the peer is gone.
func isHangUp(err error) bool {
	return errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) ||
		errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.ENOTCONN)
}

// failure describes the error of a system call on a connected socket.
func failure(call string, err error) error {
	if isHangUp(err) {
		return errHangUp
	}
	return os.NewSyscallError(call, err)
}

// yield lets other threads run on this processor.
func yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
