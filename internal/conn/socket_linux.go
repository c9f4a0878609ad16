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

// An epollSet lets one goroutine at a time wait for a descriptor in Go's poller.
//
// The descriptor is not in that poller itself, which would wake a thread each time
// the daemon reads from its end, and make the daemon pay for it. The set says what
// is of interest, and the poller waits for the set.
type epollSet struct {
	fd, set int
	file    *os.File // holds set
	raw     syscall.RawConn
}

// newEpollSet returns a set in which input on fd is of interest at first. A hang-up
// of fd, or of one of hangUps, always is.
func newEpollSet(fd int, name string, hangUps ...int) (epollSet, error) {
	set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return epollSet{}, os.NewSyscallError("epoll_create", err)
	}
	err = errors.Join(unix.SetNonblock(set, true), unix.EpollCtl(set, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN}))
	for _, other := range hangUps {
		err = errors.Join(err, unix.EpollCtl(set, unix.EPOLL_CTL_ADD, other, new(unix.EpollEvent)))
	}
	file := os.NewFile(uintptr(set), name)
	raw, _ := file.SyscallConn() // fails only for a nil file
	// A file that the poller has refused takes no deadline.
	if err = errors.Join(err, file.SetDeadline(time.Time{})); err != nil {
		_ = file.Close()
		return epollSet{}, os.NewSyscallError("epoll_ctl", err)
	}
	return epollSet{fd, set, file, raw}, nil
}

// setNotifications sets whether input ends a wait, as a hang-up always does. Input
// that came while they were off may not, so look at the socket afterwards.
func (s epollSet) setNotifications(on bool) {
	var event unix.EpollEvent
	if on {
		event.Events = unix.EPOLLIN
	}
	_ = unix.EpollCtl(s.set, unix.EPOLL_CTL_MOD, s.fd, &event) // A change needs no resources, and cannot fail.
}

func (s epollSet) wait(done func(uintptr) bool) bool { return s.raw.Read(done) == nil }

func (s epollSet) setDeadline(t time.Time) { _ = s.file.SetDeadline(t) }

// interrupt ends all waiting, until the deadline is set again.
func (s epollSet) interrupt() { s.setDeadline(time.Unix(1, 0)) }

func (s epollSet) close() { _ = s.file.Close() }

// A socket is a non-blocking descriptor with a set of its own.
type socket struct{ epollSet }

// newSocket takes fd, unless it fails.
func newSocket(fd int, name string, hangUps ...int) (socket, error) {
	set, err := newEpollSet(fd, name, hangUps...)
	return socket{set}, err
}

// until calls done now and after each event of interest, until it reports true
// or the socket is interrupted.
func (s socket) until(done func() bool) { s.wait(func(uintptr) bool { return done() }) }

// awaitNotifications is until for a socket that may have been interrupted before.
func (s socket) awaitNotifications(done func() bool) {
	s.setDeadline(time.Time{})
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

func (s socket) close() {
	s.epollSet.close()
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
