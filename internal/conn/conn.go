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
	// Urgent lets the handshake pass [Turns.HoldHandshakes]. It is for the probe, which
	// would take the wait for a stall.
	Urgent bool
}

// A transport moves messages. It has three sides: requests, replies and events.
// Each side is used by one goroutine at a time, and none after close.
type transport interface {
	// maxRequest is the length of the longest request that send takes.
	maxRequest() int
	// send queues head and body as one request, or reports that there is no
	// room. It never blocks. The daemon may not see the request before flush.
	send(head, body []byte) (bool, error)
	// flush never blocks either, and reports whether it could finish.
	flush() (bool, error)
	flowControl() (bool, error)
	// unread reports whether the daemon has yet to read a request.
	unread() (bool, error)

	// reply returns a copy of the next reply, or nil if none has come.
	reply() ([]byte, error)
	// awaitReply returns when a reply may have come, on wakeReply, or after limit.
	awaitReply(limit time.Duration) error

	// events passes up to limit waiting events to f, and returns how many.
	events(limit int, f func(msg []byte) error) (int, error)
	// setNotifications sets whether events end a wait in awaitNotifications.
	setNotifications(on bool)
	// drainNotifications discards those that have come, and reports a hang-up.
	drainNotifications() error
	// newPoller returns a poller for a goroutine other than the connection's. Its
	// notifications are on at first.
	newPoller() (poller, error)

	// awaitNotifications is for the connection's goroutine, and needs no lock. It
	// calls done now and after each notification or hang-up, until that reports
	// true or interrupt is called.
	awaitNotifications(done func() bool)

	// These two may be called at any time, even after close.
	wakeReply()
	interrupt()

	close()
}

// A Conn is a connection. Its methods are safe for concurrent use.
type Conn struct {
	Reader

	t             transport
	log           *slog.Logger
	daemon        Daemon
	files         []string    // what the daemon made for this connection
	hungUp        func() bool // asks the setup socket
	handshakeTime time.Duration

	ctx      context.Context // ends with the connection, and holds the cause
	cancel   context.CancelCauseFunc
	running  sync.WaitGroup
	closing  sync.Once
	refusals atomic.Uint64

	// Replies carry no tag, so only the holder of callLock may wait for one.
	callLock wait.Lock
	owed     bool // The reply to a cancelled call is yet to come.

	requestMu  sync.Mutex
	retryPause time.Duration // It is positive while a flush waits to be tried again.

	// Close sets this under the locks of all three sides, so each can read it.
	closed bool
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
	c := &Conn{log: log, daemon: daemon, callLock: wait.NewLock()}
	c.Reader = Reader{conn: c, arrived: make(chan struct{}, 1)}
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

// HandshakeTime returns how long it took to connect and to get the daemon's answer,
// including any wait for [Turns.HoldHandshakes].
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

// Check is Err, but first ends the connection if a hang-up has only just come.
func (c *Conn) Check() error {
	if c.Ended() {
		return c.Fail(errHangUp)
	}
	return nil
}

// Fail ends the connection because of err, unless err is nil, and returns the
// reason for which it has ended. Events that have arrived stay readable.
func (c *Conn) Fail(err error) error {
	if err == nil {
		return nil
	}
	c.cancel(errs.Disconnected(err))
	c.t.wakeReply()
	c.interrupt()
	return c.Err()
}

// NewWait returns a Wait that also ends with end, which is the connection's
// context or a child of it.
func (c *Conn) NewWait(end context.Context) wait.Wait {
	return wait.Wait{End: end, Log: c.log, Peer: c}
}

// Obstacle returns what is known to keep the daemon from taking requests.
func (c *Conn) Obstacle(time.Duration) error {
	switch {
	case c.Stalled():
		return *c.stallCause.Load()
	case c.FlowControl():
		return errFlowControl
	}
	return nil
}

// Close disconnects and frees everything. If the daemon has hung up, it also
// removes the connection's files. It waits until the handler has had the events
// that have arrived, and until no call, send or read is using the transport.
func (c *Conn) Close() {
	c.closing.Do(func() {
		_ = c.Fail(errs.ErrClosed)
		c.running.Wait()
		// A call under way looks once more for its reply. A daemon that was
		// told to exit has sent the reply before it did.
		<-c.callLock
		defer c.callLock.Release()
		c.readMu.Lock()
		defer c.readMu.Unlock()
		c.requestMu.Lock()
		defer c.requestMu.Unlock()
		c.closed = true
		if w := c.waiter.Load(); w != nil {
			w.close()
		}
		c.t.close()
	})
}
