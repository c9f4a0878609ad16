package conn

import (
	"context"
	"time"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
)

// MaxRequest returns the length of the longest request, header included.
func (c *Conn) MaxRequest() int { return c.t.maxRequest() }

// TrySend queues head and body as one request without blocking. It reports
// false under flow control, and if there is no room. Call Flush after the last
// request of a batch.
func (c *Conn) TrySend(head, body []byte) (bool, error) {
	if n := len(head) + len(body); n > c.MaxRequest() {
		return false, errs.Invalid("%w: the request has %d bytes, and the connection takes %d", errs.ErrTooLarge, n, c.MaxRequest())
	}
	c.requestMu.Lock()
	defer c.requestMu.Unlock()
	if err := c.Err(); err != nil {
		return false, err
	}
	// A request written under flow control makes the daemon spin on it.
	if held, err := c.t.flowControl(); held || err != nil {
		return false, c.Fail(err)
	}
	ok, err := c.t.send(head, body)
	return ok, c.Fail(err)
}

// Flush tells the daemon of the queued requests, without blocking. A failure
// ends the connection.
func (c *Conn) Flush() {
	c.requestMu.Lock()
	defer c.requestMu.Unlock()
	if c.retryPause == 0 {
		c.flush()
	}
}

// flush leaves to a timer what it cannot do now, because the daemon has yet to
// read earlier notifications. All requests until then go as one batch. The caller
// holds requestMu.
func (c *Conn) flush() {
	if c.Err() != nil {
		return
	}
	done, err := c.t.flush()
	if c.Fail(err) != nil || done {
		c.retryPause = 0
		return
	}
	c.retryPause = wait.NextPause(c.retryPause)
	time.AfterFunc(c.retryPause, func() {
		c.requestMu.Lock()
		defer c.requestMu.Unlock()
		c.flush()
	})
}

// FlowControl reports whether the daemon is holding back requests.
func (c *Conn) FlowControl() bool { return c.inspect(transport.flowControl) }

// inspect asks about the request side. After the end, the answer is false.
func (c *Conn) inspect(ask func(transport) (bool, error)) bool {
	c.requestMu.Lock()
	defer c.requestMu.Unlock()
	if c.Err() != nil {
		return false
	}
	yes, err := ask(c.t)
	return c.Fail(err) == nil && yes
}

// Send hands one request to the daemon. An error wraps [errs.ErrNotSent].
func (c *Conn) Send(ctx context.Context, head, body []byte) error {
	w := c.NewWait(c.ctx)
	return c.send(ctx, &w, head, body)
}

func (c *Conn) send(ctx context.Context, w *wait.Wait, head, body []byte) error {
	const what = "the daemon to take a request"
	for err := w.Check(ctx, what); ; err = w.Pause(ctx, what) {
		ok := false
		if err == nil {
			ok, err = c.TrySend(head, body)
		}
		if err != nil {
			return errs.NotSent(err)
		}
		if ok {
			c.Flush()
			return nil
		}
	}
}
