package conn

import "golang.org/x/sys/unix"

// setup is the stream socket that a connection begins with. Its hang-up is the
// only sure sign of the daemon's death.
type setup struct {
	socket
	daemon Daemon
	files  []string // what the daemon made for this connection
}

func (s *setup) hungUp() bool { return s.poll(0)&unix.POLLHUP != 0 }

// close disconnects. A live daemon then removes the connection's files; if it
// has hung up first it may be dead, and they would stay for ever.
func (s *setup) close() {
	if len(s.files) > 0 {
		inUse.Delete(connectionOf(s.files[0]))
	}
	if s.hungUp() {
		removeFiles(s.files)
	}
	// A child between fork and exec shares the socket, so close is not enough.
	_ = unix.Shutdown(s.fd, unix.SHUT_RDWR)
	s.socket.close()
}
