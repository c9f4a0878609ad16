package conn

import (
	"bytes"
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
)

// An Outlook is what a listener expects, once it has read.
type Outlook int

const (
	// Calm means that the next event should be announced as it comes.
	Calm Outlook = iota
	// More means that events are waiting still.
	More
	// Flood means that hundreds are due, so that they may gather for a moment.
	Flood
)

// Listen has the connection's goroutine call f whenever events may be waiting.
// Events that came before Listen cause no call.
func (c *Conn) Listen(f func() Outlook) { c.listener.Store(&f) }

// dispatch is the transport's side of Listen.
func (c *Conn) dispatch() Outlook {
	if f := c.listener.Load(); f != nil {
		return (*f)()
	}
	wait.Signal(c.arrived)
	return Calm
}

// soon bounds the wait of ReadSoon, and so how late its caller sees a cancellation.
const soon = 10 * time.Millisecond

// threadLent is set while a goroutine is in ReadSoon.
var threadLent atomic.Bool

// ReadSoon waits a moment for an event that is due, if wanted still reports
// true, and calls the listener itself. That spares two wake-ups over waiting for
// the connection's goroutine. As it holds an OS thread meanwhile, it does
// nothing unless another is left for the rest of the program.
//
// The caller is expected back. Until ReadInBackground, and for 2 ms at most,
// further events are announced only once a millisecond.
func (c *Conn) ReadSoon(ctx context.Context, wanted func() bool) {
	limit := soon
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline))
	}
	if limit > 0 && ctx.Err() == nil && runtime.GOMAXPROCS(0) > 1 && threadLent.CompareAndSwap(false, true) {
		defer threadLent.Store(false)
		c.t.readSoon(limit, wanted)
	}
}

// ReadInBackground has events announced as they come again.
func (c *Conn) ReadInBackground() { c.t.readInBackground() }

// ReadEvents passes up to limit waiting events to f and returns how many. It
// does not block. Each event has at least a header, and is valid only until f
// returns. An error from f ends the connection, so f should keep to itself
// those that need not. Events stay readable from the daemon's death to Close.
func (c *Conn) ReadEvents(limit int, f func(msg []byte) error) (int, error) {
	c.eventMu.Lock()
	defer c.eventMu.Unlock()
	if c.closed {
		return 0, c.Err()
	}
	n, err := c.t.events(limit, f)
	if err != nil {
		_ = c.Fail(err)
		return n, errs.Disconnected(err)
	}
	return n, nil
}

// TryRecv returns a copy of the next event, or nil if there is none. Once the
// connection has ended and its events are read, it returns the reason.
func (c *Conn) TryRecv() ([]byte, error) {
	ended := c.Err()
	var event []byte
	_, err := c.ReadEvents(1, func(msg []byte) error {
		event = bytes.Clone(msg)
		return nil
	})
	if event != nil || err != nil {
		return event, err
	}
	return nil, ended
}

// Recv waits for the next event, on a connection without a listener. If what is
// not empty, it names the event in errors and in the log of a long wait.
func (c *Conn) Recv(ctx context.Context, what string) ([]byte, error) {
	w := c.NewWait(c.ctx)
	if what == "" {
		what, w.Log = "an event", nil
	}
	for ctx.Err() == nil {
		if event, err := c.TryRecv(); event != nil || err != nil {
			wait.Signal(c.arrived) // another receiver may be waiting for the next
			return event, err
		}
		_ = w.For(ctx, what, c.arrived) // the next turn finds out why it ended
	}
	return nil, w.Check(ctx, what)
}
