// Package conn is one connection to one corosync service: the handshake, the
// two transports, and calls, batched sends and in-place reads on top of them.
package conn

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
)

var (
	errHangUp      = errors.New("the daemon hung up: it was stopped, was killed or has crashed")
	errFlowControl = errors.New("corosync is holding back requests: a membership change is under way, or its send queue is full")
)

// Options says where the daemon is, and who it may be.
type Options struct {
	SocketDir   string
	TrustedUIDs []int
	Logger      *slog.Logger
	// Small asks for buffers of a few pages. Such a connection must not
	// subscribe to events that can be longer.
	Small bool
}

// A transport moves messages. Its three sides (requests, replies, events) are
// each used by one goroutine at a time, and none after close.
type transport interface {
	// maxRequest is the length of the longest request that send takes.
	maxRequest() int
	// send queues head and body as one request, or reports that there is no
	// room. It never blocks. The daemon may not see the request before flush.
	send(head, body []byte) (bool, error)
	flush() error
	flowControl() (bool, error)
	// unread reports whether the daemon has yet to read a request.
	unread() (bool, error)

	// reply returns a copy of the next reply, or nil if none has come.
	reply() ([]byte, error)
	// awaitReply returns when a reply may have come, on wake, or after limit.
	awaitReply(limit time.Duration) error
	// wake may be called at any time.
	wake()

	// events passes up to limit waiting events to f, and returns how many.
	events(limit int, f func(msg []byte) error) (int, error)
	// These two may be called at any time; see the methods of Conn.
	readSoon(limit time.Duration, wanted func() bool)
	readInBackground()

	close()
}

// A Conn is a connection. Its methods are safe for concurrent use.
type Conn struct {
	t      transport
	log    *slog.Logger
	daemon Daemon
	files  []string    // what the daemon made for this connection
	hangUp func()      // ends the goroutines in workers
	hungUp func() bool // asks the setup socket

	handshakeTime time.Duration

	ctx     context.Context // ends with the connection, and holds the cause
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup
	closing sync.Once
	stalled atomic.Bool

	listener atomic.Pointer[func() Outlook]
	arrived  chan struct{} // events may be waiting, and there is no listener

	calling  wait.Lock // one call at a time, since replies carry no tag
	owed     bool      // a cancelled call's reply is yet to come
	refusals atomic.Uint64

	// Each side of the transport is used under its own mutex. Close takes all
	// three to set closed, so nothing is unmapped under a reader.
	requestMu, replyMu, eventMu sync.Mutex
	closed                      bool
}

// Daemon identifies the process at the other end.
type Daemon struct {
	// Dir is the directory of its sockets, without symbolic links. It is
	// empty for abstract names.
	Dir string
	// PID is zero if the daemon is in a pid namespace that is not visible.
	PID int
	// Is32Bit tells its word size, which some layouts follow.
	Is32Bit bool
}

func newConn(log *slog.Logger, daemon Daemon) *Conn {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	c := &Conn{log: log, daemon: daemon, arrived: make(chan struct{}, 1), calling: wait.NewLock()}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c
}

// Daemon returns the process at the other end.
func (c *Conn) Daemon() Daemon { return c.daemon }

// FilesRemoved reports whether the daemon has removed the connection's files,
// which one that was killed has not. It is meaningless after Close.
func (c *Conn) FilesRemoved() bool {
	if len(c.files) == 0 {
		return false
	}
	_, err := os.Lstat(c.files[0])
	return errors.Is(err, fs.ErrNotExist)
}

// HandshakeTime returns how long the daemon took to answer the handshake.
func (c *Conn) HandshakeTime() time.Duration { return c.handshakeTime }

// Context returns a context that ends with the connection. Its cause wraps
// [errs.ErrDisconnected] or [errs.ErrClosed].
func (c *Conn) Context() context.Context { return c.ctx }

// Err returns nil, or the reason why the connection has ended.
func (c *Conn) Err() error { return wait.Cause(c.ctx) }

// Ended is Err() != nil, but also sees a hang-up that has only just come.
func (c *Conn) Ended() bool {
	c.requestMu.Lock()
	defer c.requestMu.Unlock()
	return c.Err() != nil || c.hungUp()
}

// Fail ends the connection because of err, unless err is nil, and returns the
// reason for which it has ended. Events that have arrived stay readable.
func (c *Conn) Fail(err error) error {
	if err == nil {
		return nil
	}
	c.cancel(errs.Disconnected(err))
	c.t.wake()
	return c.Err()
}

// SetStalled records whether the daemon is known to be silent, so that a wait
// that ends can say so.
func (c *Conn) SetStalled(stalled bool) { c.stalled.Store(stalled) }

// Stalled returns what SetStalled recorded.
func (c *Conn) Stalled() bool { return c.stalled.Load() }

// NewWait returns a Wait that also ends with end, which is the connection's
// context or a child of it.
func (c *Conn) NewWait(end context.Context) wait.Wait {
	return wait.Wait{End: end, Log: c.log, Peer: c}
}

// Obstacle returns what is known to keep the daemon from taking requests.
func (c *Conn) Obstacle(time.Duration) error {
	switch {
	case c.Stalled():
		return errs.ErrStalled
	case c.FlowControl():
		return errFlowControl
	}
	return nil
}

// Close disconnects and frees everything. If the daemon has hung up, it also
// removes the connection's files. It must not be called by the listener.
func (c *Conn) Close() {
	c.closing.Do(func() {
		_ = c.Fail(errs.ErrClosed)
		c.hangUp()
		c.workers.Wait()
		// A call under way looks once more for its reply, which a daemon that
		// it told to exit has sent before it did.
		<-c.calling
		defer c.calling.Release()
		// A reader of events may be waiting for a sender, so it comes first.
		for _, mu := range []*sync.Mutex{&c.eventMu, &c.replyMu, &c.requestMu} {
			mu.Lock()
			defer mu.Unlock()
		}
		c.closed = true
		c.t.close()
	})
}
