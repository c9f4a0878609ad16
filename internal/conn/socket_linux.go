package conn

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A socket is a non-blocking descriptor in Go's poller. System calls go
// straight to fd, which stays open until all users of the socket have left.
type socket struct {
	fd   int
	file *os.File
	raw  syscall.RawConn
}

func newSocket(fd int, name string) socket {
	file := os.NewFile(uintptr(fd), name)
	raw, _ := file.SyscallConn() // fails only for a nil file
	return socket{fd, file, raw}
}

// poll returns which of the events hold now, and the errors and hang-ups.
func (s socket) poll(events int16) int16 {
	fds := [1]unix.PollFd{{Fd: int32(s.fd), Events: events}}
	for {
		if _, err := unix.Poll(fds[:], 0); !errors.Is(err, unix.EINTR) {
			return fds[0].Revents
		}
	}
}

// interrupt ends all waiting on the socket, until its deadline is set again.
func (s socket) interrupt() { _ = s.file.SetDeadline(time.Unix(1, 0)) }

func (s socket) close() { _ = s.file.Close() }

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
