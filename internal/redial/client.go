package redial

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// A Client runs requests on a connection that it makes again on demand. Its
// methods are safe for concurrent use. Those of a nil Client fail with [ipc.ErrInvalid].
type Client struct {
	d     *dialer
	setup func(context.Context, *Link) error
	link  atomic.Pointer[Link]

	ctx     context.Context // ends with Close
	cancel  context.CancelCauseFunc
	dialing wait.Lock // guards d
	closer  sync.WaitGroup
}

// OpenClient waits for a first connection to the service. If setup is not nil,
// it prepares each connection before its first use.
func OpenClient(ctx context.Context, service string, cfg *ipc.Config, setup func(context.Context, *Link) error) (*Client, error) {
	d, err := newDialer(service, cfg)
	if err != nil {
		return nil, Wrap(service, "open", err)
	}
	c := &Client{d: d, setup: setup, dialing: wait.NewLock()}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	if _, err := c.connect(ctx); err != nil {
		_ = c.Close()
		return nil, Wrap(service, "open", err)
	}
	return c, nil
}

// Do runs f, which must be harmless to repeat: it runs again on a new
// connection whenever the old one is lost under it.
func (c *Client) Do(ctx context.Context, op string, f func(*Link) error) error {
	return c.do(ctx, op, f, ipc.ErrDisconnected)
}

// Once runs f, which makes a request that must not take effect twice. It runs
// again only if the connection was lost before the request was sent.
func (c *Client) Once(ctx context.Context, op string, f func(*Link) error) error {
	return c.do(ctx, op, func(l *Link) error {
		// A request to a daemon that is dead already would have an unknown outcome.
		if err := l.Check(); err != nil {
			return errs.NotSent(err)
		}
		return f(l)
	}, ipc.ErrNotSent)
}

func (c *Client) do(ctx context.Context, op string, f func(*Link) error, repeatOn error) error {
	if c == nil {
		return zeroHandle(op)
	}
	return Wrap(c.d.service, op, c.run(ctx, f, repeatOn))
}

// run repeats f after a loss of the connection if its error wraps repeatOn.
func (c *Client) run(ctx context.Context, f func(*Link) error, repeatOn error) error {
	mark := errs.NotSent
	for {
		l, err := c.connect(ctx)
		if err != nil {
			return mark(err)
		}
		err = f(l)
		// The same request would only bring the same bad bytes again.
		if !errors.Is(err, ipc.ErrDisconnected) || !errors.Is(err, repeatOn) || errors.Is(err, wire.ErrMalformed) {
			return err
		}
		if !errors.Is(err, ipc.ErrNotSent) {
			mark = errs.Unconfirmed
		}
	}
}

func (c *Client) connect(ctx context.Context) (*Link, error) {
	if l := c.link.Load(); l != nil && l.Err() == nil {
		return l, nil
	}
	ctx, cancel := wait.Either(ctx, c.ctx)
	defer cancel()
	ctx, cancel = c.d.outage(ctx)
	defer cancel()
	select {
	case <-c.dialing:
		defer c.dialing.Release()
	case <-ctx.Done():
		return nil, c.d.ended(ctx, nil)
	}

	switch old := c.link.Load(); {
	case c.ctx.Err() != nil:
		return nil, ipc.ErrClosed
	case old == nil:
	case old.Err() == nil:
		return old, nil
	case c.d.cfg.NoReconnect:
		return nil, noReconnect(old.Err())
	}
	c.closer.Wait()
	l, err := c.d.connect(ctx, c.setup)
	if err != nil {
		return nil, err
	}
	// Some services send events to every connection, and the daemon would keep
	// them in its own memory.
	l.Listen(discard{})
	c.link.Store(l)
	// A dead daemon's files and mappings should not wait for the next call.
	c.closer.Go(func() {
		select {
		case <-l.ctx.Done():
		case <-c.ctx.Done():
		}
		l.Close()
		c.d.lost(time.Since(l.since))
	})
	return l, nil
}

// Close ends the calls under way with [ipc.ErrClosed], and disconnects.
func (c *Client) Close() error {
	if c == nil {
		return zeroHandle("close")
	}
	defer c.d.flushLog()
	c.cancel(ipc.ErrClosed)
	<-c.dialing
	defer c.dialing.Release()
	c.closer.Wait()
	return nil
}

type discard struct{}

func (discard) Event([]byte) {}
func (discard) Stall(error)  {}
