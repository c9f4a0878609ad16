package ipc

import (
	"cmp"
	"context"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/logqueue"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/internal/wire"
)

// A Conn is one connection to one service. It does not reconnect, and does not
// know what requests mean: the daemon trusts their layout, and a malformed one
// can crash it. Its methods are safe for concurrent use.
//
// Events that are not received pile up in the daemon's memory without limit.
type Conn struct {
	c        *conn.Conn
	service  string
	flushLog *func() // A pointer keeps Conn comparable, which is part of its API.
}

// A Message is a reply or an event.
type Message struct {
	// ID tells which reply or event of its service it is.
	ID int32
	// Code is the header's error field. In most events it is meaningless.
	Code Code
	// Body is what follows the 24-byte header. The caller owns it.
	Body []byte
}

// Dial makes one attempt to connect to a service: "cpg", "quorum",
// "votequorum", "cfg" or "cmap". Of cfg it uses SocketDir, TrustedUIDs and
// Logger. The context bounds the attempt only.
func Dial(ctx context.Context, service string, cfg *Config) (*Conn, error) {
	cfg = cmp.Or(cfg, new(Config))
	logger, flushLog := logqueue.New(cfg.Logger)
	c, err := conn.Dial(ctx, service, conn.Options{SocketDir: cfg.SocketDir, TrustedUIDs: cfg.TrustedUIDs, Logger: logger})
	if err != nil {
		flushLog()
		return nil, &OpError{Service: service, Op: "dial", Err: err}
	}
	return &Conn{c, service, &flushLog}, nil
}

var errZeroConn = &OpError{Service: "corosync", Op: "connection", Err: errs.NotSent(errs.ErrZeroHandle)}

func (c *Conn) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return &OpError{Service: c.service, Op: op, Err: err}
}

func requestHeader(id int32, body []byte) []byte {
	head := wire.NewMessage(id, wire.RequestHeaderSize)
	head.SetSize(len(head) + len(body))
	return head
}

func (c *Conn) message(op string, raw []byte, err error) (Message, error) {
	if raw == nil {
		return Message{}, c.wrap(op, err)
	}
	r := wire.NewReader(raw)
	return Message{ID: r.ID(), Code: Code(r.Status()), Body: raw[wire.ReplyHeaderSize:]}, nil
}

// Call sends the request with this id, whose 16-byte header it puts before
// body, and returns the reply. It waits out flow control and TRY_AGAIN. The
// error wraps a [Code] if the daemon refused, and else [ErrNotSent] or
// [ErrUnconfirmed]. The late reply to a cancelled call is discarded.
func (c *Conn) Call(ctx context.Context, id int32, body []byte) (Message, error) {
	if c.c == nil {
		return Message{}, errZeroConn
	}
	reply, err := c.c.Call(ctx, requestHeader(id, body), body)
	return c.message("call", reply, err)
}

// Send is Call for a request that has no reply, which only a cpg multicast is.
// An error wraps [ErrNotSent].
func (c *Conn) Send(ctx context.Context, id int32, body []byte) error {
	if c.c == nil {
		return errZeroConn
	}
	return c.wrap("send", c.c.Send(ctx, requestHeader(id, body), body))
}

// Recv waits for the next event. After the daemon's death it returns the
// events that had arrived, and then [ErrDisconnected].
func (c *Conn) Recv(ctx context.Context) (Message, error) {
	if c.c == nil {
		return Message{}, errZeroConn
	}
	event, err := c.c.Recv(ctx, "")
	return c.message("receive", event, err)
}

// TryRecv is Recv without waiting. If no event is there, ok is false and that
// is no error.
func (c *Conn) TryRecv() (m Message, ok bool, err error) {
	if c.c == nil {
		return Message{}, false, errZeroConn
	}
	event, err := c.c.TryRecv()
	m, err = c.message("receive", event, err)
	return m, event != nil, err
}

// Done returns a channel that is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} {
	if c.c == nil {
		return wait.Closed
	}
	return c.c.Context().Done()
}

// Err returns nil until Done is closed, and then an error that wraps
// [ErrDisconnected] or [ErrClosed].
func (c *Conn) Err() error {
	if c.c == nil {
		return errZeroConn
	}
	return c.wrap("connection", c.c.Err())
}

// Close disconnects, and ends the calls that are waiting. It is needed after a
// loss too: it frees the mappings, and removes the files that a dead daemon
// left for this connection. It may be called again, and returns nil.
func (c *Conn) Close() error {
	if c == nil || c.c == nil {
		return errZeroConn
	}
	c.c.Close()
	(*c.flushLog)()
	return nil
}
