package conn

import (
	"bytes"
	"context"
)

// Listen has the connection's goroutine call f whenever events may be waiting,
// and again for as long as f reports that more are. Events that came before
// Listen cause no call.
func (c *Conn) Listen(f func() (more bool)) { c.listener.Store(&f) }

// announce is the transport's side of Listen.
func (c *Conn) announce() (more bool) {
	if f := c.listener.Load(); f != nil {
		return (*f)()
	}
	Signal(c.arrived)
	return false
}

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
		return n, Disconnected(err)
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
		what, w.quiet = "an event", true
	}
	for ctx.Err() == nil {
		if event, err := c.TryRecv(); event != nil || err != nil {
			Signal(c.arrived) // another receiver may be waiting for the next
			return event, err
		}
		_ = w.For(ctx, what, c.arrived) // the next turn finds out why it ended
	}
	return nil, w.Check(ctx, what)
}
