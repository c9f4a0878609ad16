package redial

import (
	"cmp"
	"context"
	"errors"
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

// TakeTurn waits for a lock of the daemon's [conn.Turns]. The wait does not count toward
// GiveUpAfter. An error wraps [ipc.ErrNotSent].
func (l *Link) TakeTurn(ctx context.Context, turn wait.Lock) (end func(), err error) {
	defer pauseOutage(ctx)()
	w := l.NewWait(l.ctx)
	if err := turn.Acquire(ctx, &w, "another handle to finish listing, changing or reloading keys"); err != nil {
		return nil, errs.NotSent(err)
	}
	return turn.Release, nil
}

// CallInTurn makes a request that the daemon carries out later, even if the connection has
// closed by then. Once it is sent, the turn lasts until the reply comes or the daemon goes.
// It has a connection of its own, which can outlast both the call and the handle.
func (l *Link) CallInTurn(ctx context.Context, turn wait.Lock, service string, request []byte) error {
	endTurn, err := l.TakeTurn(ctx, turn)
	if err != nil {
		return err
	}
	ctx, cancel := wait.Either(ctx, l.ctx)
	defer cancel()
	c, err := conn.Dial(ctx, service, l.SiblingOptions())
	if err != nil {
		endTurn()
		return errs.NotSent(cmp.Or(l.Check(), err))
	}
	defer c.CloseAfterReply(endTurn)
	switch _, err = c.Call(ctx, request, nil); {
	case l.Err() != nil && errors.Is(err, ipc.ErrNotSent):
		return errs.NotSent(l.Err())
	case l.Err() != nil && errors.Is(err, ipc.ErrUnconfirmed):
		return errs.Unconfirmed(l.Err())
	}
	return err
}

// End ends the epoch, unless it has ended already.
func (l *Link) End(cause error) { l.end(errs.Disconnected(cause)) }
