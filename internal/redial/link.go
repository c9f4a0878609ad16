package redial

import (
	"cmp"
	"context"
	"time"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// A Link is the connection of one epoch.
type Link struct {
	*conn.Conn
	Epoch ipc.Epoch
	// Config is the handle's, with its defaults filled in.
	Config ipc.Config

	ctx   context.Context
	end   context.CancelCauseFunc
	since time.Time
}

func newLink(c *conn.Conn, epoch ipc.Epoch, cfg ipc.Config) *Link {
	l := &Link{Conn: c, Epoch: epoch, Config: cfg}
	l.ctx, l.end = context.WithCancelCause(c.Context())
	return l
}

// Context returns a context that ends with the epoch. The connection itself
// can last a little longer, for the requests that come before a close.
func (l *Link) Context() context.Context { return l.ctx }

// Err returns nil, or the reason why the epoch has ended. It wraps
// [ipc.ErrDisconnected] or [ipc.ErrClosed].
func (l *Link) Err() error { return wait.Cause(l.ctx) }

// SiblingOptions returns the options for a small, short-lived connection to the place
// where this link's daemon was found.
func (l *Link) SiblingOptions() conn.Options {
	return conn.Options{
		SocketDir:   cmp.Or(l.Config.SocketDir, l.Daemon().Dir),
		TrustedUIDs: l.Config.TrustedUIDs,
		Logger:      l.Config.Logger,
		Small:       true,
	}
}

// TakeTurn waits for a lock of the daemon's [conn.Turns]. An error wraps [ipc.ErrNotSent].
func (l *Link) TakeTurn(ctx context.Context, turn wait.Lock) (end func(), err error) {
	w := l.NewWait(l.ctx)
	if err := turn.Acquire(ctx, &w, "another handle to finish listing or changing keys"); err != nil {
		return nil, errs.NotSent(err)
	}
	return turn.Release, nil
}

// End ends the epoch, unless it has ended already.
func (l *Link) End(cause error) { l.end(errs.Disconnected(cause)) }
