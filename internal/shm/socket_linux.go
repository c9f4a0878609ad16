package shm

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// These are the system calls on a non-blocking socket that each message needs.
// They do not tell Go's scheduler, because that would wake its monitor thread
// whenever the program has been idle, which costs more than the call itself.

func result(n uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// Read is read(2) for a buffer that is not empty.
func Read(fd int, buf []byte) (int, error) {
	n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(fd), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)))
	return result(n, errno)
}

// Send is send(2) for data that is not empty. It raises no SIGPIPE.
func Send(fd int, data []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), unix.MSG_NOSIGNAL, 0, 0)
	return result(n, errno)
}

// Poll returns which of the events hold now, and the errors and hang-ups.
func Poll(fd int, events int16) int16 {
	p, now := unix.PollFd{Fd: int32(fd), Events: events}, unix.Timespec{}
	for errno := unix.EINTR; errno == unix.EINTR; {
		_, _, errno = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&p)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	}
	return p.Revents
}
