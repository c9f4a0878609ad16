package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/go-corosync/corosync/examples/internal/cli"
)

func connectFlag(flags *flag.FlagSet, path *string) {
	flags.StringVar(path, "connect", defaultSocket, "the unix `SOCKET` of this node's lock daemon; with -give-up, wait that long for it to appear or to answer")
}

// A client is a connection to the lock daemon.
type client struct {
	*net.UnixConn
	replies *json.Decoder
}

// dial connects, and tries again until timeout has passed.
func dial(ctx context.Context, path string, timeout time.Duration) (*client, error) {
	if path == "" {
		return nil, cli.BadUsage("-connect must be the path of a socket")
	}
	for deadline := time.Now().Add(timeout); ; {
		c, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
		switch absent := errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED); {
		case err == nil:
			return &client{c, json.NewDecoder(c)}, nil
		case errors.Is(err, syscall.EAGAIN): // its backlog is full
			if timeout > 0 && time.Now().After(deadline) {
				return nil, fmt.Errorf("%w within %v", errSilent, timeout)
			}
		case errors.Is(err, syscall.EACCES):
			return nil, fmt.Errorf("%w; to admit this user, give lockd serve -socket-group with one of its groups", err)
		case !absent:
			return nil, err
		case time.Now().After(deadline):
			return nil, fmt.Errorf("no lockd serve is listening: %w", err)
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *client) send(r request) error {
	r.Version = protocolVersion
	return json.NewEncoder(c).Encode(r)
}

func (c *client) receive() (r reply, err error) {
	if err = c.replies.Decode(&r); errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		err = errors.New("the lock daemon has hung up")
	}
	return r, err
}

var errSilent = errors.New("the lock daemon has not answered")

// A deniedError is the daemon's reason for not granting a lock.
type deniedError string

func (e deniedError) Error() string { return string(e) }

// ask sends a request and waits for a reply, which must be of the wanted event. If
// limit is not zero, it fails when the daemon has not answered by then.
func (c *client) ask(ctx context.Context, r request, want string, limit time.Duration) (reply, error) {
	if limit > 0 {
		_ = c.SetDeadline(time.Now().Add(limit))
		defer func() { _ = c.SetDeadline(time.Time{}) }()
	}
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	var answer reply
	err := c.send(r)
	if err == nil || errors.Is(err, syscall.EPIPE) { // A daemon that refuses a client says why first.
		answer, err = c.receive()
	}
	switch {
	case ctx.Err() != nil:
		err = ctx.Err()
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("%w within %v", errSilent, limit)
	case err == nil && answer.Event == eventDenied:
		err = deniedError(answer.Error)
	case err == nil && answer.Event != want:
		err = errors.New(answer.Error)
	}
	return answer, err
}

// hasInput reports whether the daemon has sent more, or has hung up.
func (c *client) hasInput() bool {
	buffered, _ := io.ReadAll(c.replies.Buffered()) // from memory
	return len(bytes.TrimSpace(buffered)) > 0 || ready(c.UnixConn, unix.POLLIN)
}

// ready reports whether poll finds the event on a connection, or finds it closed.
func ready(c *net.UnixConn, event int16) bool {
	polled := []unix.PollFd{{Events: event}}
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			polled[0].Fd = int32(fd)
			for _, err = unix.Poll(polled, 0); errors.Is(err, unix.EINTR); {
				_, err = unix.Poll(polled, 0)
			}
		})
	}
	return polled[0].Revents != 0
}

// file returns a second descriptor of the connection. Unlike the descriptor from
// the File method, it can be passed to a child without putting the connection into
// blocking mode.
func (c *client) file() (*os.File, error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	var dupErr error
	err = raw.Control(func(own uintptr) { fd, dupErr = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, dupErr); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "lockd"), nil
}
