// Package version keeps newer requests away from older daemons. Corosync 3
// refuses a request that it does not know, but 2.4 calls through whatever lies
// past its table of handlers.
package version

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// exitGrace is how long a daemon that is shutting down may keep one service
// after it has unloaded another.
const exitGrace = time.Second

// ErrUnknown means that the daemon is there, but its cmap service is out of
// reach for good. Only requests that 2.4 knows may be sent then.
var ErrUnknown = errors.New("cannot tell corosync's version without its cmap socket, which a container must be given too")

// Needs returns the error for a feature that came with a later version of
// corosync than the daemon's. It wraps [errors.ErrUnsupported].
func Needs(feature, version string) error {
	return fmt.Errorf("%w: %s needs corosync %s or later", errors.ErrUnsupported, feature, version)
}

// Is24 reports whether the daemon behind l is older than 3.0. It sends nothing
// on l, and asks cmap over a connection of its own.
//
// An error wraps [ipc.ErrNotSent]. Unless it is [ErrUnknown] or the end of ctx,
// l has ended, so that the caller's redial.Client or redial.Stream starts again.
func Is24(ctx context.Context, l *redial.Link) (bool, error) {
	both, cancel := wait.Either(ctx, l.Context())
	defer cancel()
	old, err := ask(both, l)
	if errs.IsPermanent(err) {
		// This is also how a daemon looks that has just gone, or is going.
		select {
		case <-both.Done():
			err = both.Err()
		case <-time.After(exitGrace):
			return false, errs.NotSent(fmt.Errorf("%w: %w", ErrUnknown, err))
		}
	}
	switch {
	case l.Err() != nil:
		return false, errs.NotSent(l.Err())
	case err == nil:
		// Where pids are hidden, the answer may be a successor's. Then l leads
		// to a dead daemon, and no request on it can do harm.
		return old, nil
	case ctx.Err() == nil:
		err = l.Fail(err)
	}
	return false, errs.NotSent(err)
}

// ask looks for a key that only 2.x has. An error is permanent if it would come
// again for as long as l's daemon runs.
func ask(ctx context.Context, l *redial.Link) (bool, error) {
	const (
		key = "runtime.connections.active"

		getRequest, getReply, getSize = 2, 2, 288
		keyLength, keyText            = 16, 24
	)
	c, err := conn.Dial(ctx, "cmap", l.SiblingOptions())
	if errors.Is(err, errs.ErrNoListener) {
		return false, errs.Permanent(err)
	}
	if err != nil {
		return false, err
	}
	defer c.Close()
	if c.Daemon() != l.Daemon() {
		return false, errs.Permanent(fmt.Errorf("the cmap socket belongs to another daemon (pid %d, not %d)", c.Daemon().PID, l.Daemon().PID))
	}

	request := wire.NewMessage(getRequest, getSize)
	request.PutU16(keyLength, uint16(len(key)))
	request.PutString(keyText, key)
	switch err := c.Ask(ctx, request, getReply, nil); {
	case err == nil:
		return true, nil
	case errors.Is(err, ipc.CodeNotExist):
		return false, nil
	case errors.Is(err, ipc.ErrUnconfirmed):
		// That the question may have arrived says nothing of the caller's request.
		return false, cmp.Or(c.Err(), fmt.Errorf("%w while asking cmap for corosync's version", ctx.Err()))
	default:
		return false, err
	}
}
