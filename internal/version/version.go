// Package version finds out what a daemon can do, since no request tells its
// version. That keeps newer requests away from older daemons: corosync 3 refuses a
// request that it does not know, but 2.4 calls through whatever lies past its table
// of handlers.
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

// ErrUnknown means that the daemon is there, but a service that has to be asked is
// out of reach for good. Only requests that 2.4 knows may be sent then.
var ErrUnknown = errors.New("cannot tell corosync's version")

// Needs returns the error for a feature that came with a later version of
// corosync than the daemon's. It wraps [errors.ErrUnsupported].
func Needs(feature, version string) error {
	return fmt.Errorf("%w: %s needs corosync %s or later", errors.ErrUnsupported, feature, version)
}

// Is24 reports whether the daemon behind l is older than 3.0. It looks for a key
// that only those versions have. The errors are those of [Ask].
func Is24(ctx context.Context, l *redial.Link) (bool, error) {
	return HasKey(ctx, l, "runtime.connections.active")
}

// HasKey reports whether the configuration map of the daemon behind l has a key.
// The errors are those of [Ask].
func HasKey(ctx context.Context, l *redial.Link, key string) (bool, error) {
	const get = 2
	code, err := Ask(ctx, l, "cmap", keyRequest(get, key))
	return code == ipc.CodeOK, err
}

// ProtectsKey reports whether a key, which need not exist, is read-only. It asks the
// daemon to add zero to the key, which changes nothing. The errors are those of [Ask].
func ProtectsKey(ctx context.Context, l *redial.Link, key string) (bool, error) {
	const adjust = 3
	code, err := Ask(ctx, l, "cmap", keyRequest(adjust, key))
	return code == ipc.CodeAccess, err
}

func keyRequest(id int32, key string) wire.Message {
	const size, lengthAt, textAt = 288, 16, 24
	m := wire.NewMessage(id, size)
	m.PutU16(lengthAt, uint16(len(key)))
	m.PutString(textAt, key)
	return m
}

// Ask returns the code with which the daemon behind l answers a request. It sends
// nothing on l, and asks the service over a connection of its own.
//
// An error wraps [ipc.ErrNotSent]. Unless it is [ErrUnknown] or the end of ctx,
// l has ended, so that the caller's redial.Client or redial.Stream starts again.
func Ask(ctx context.Context, l *redial.Link, service string, request wire.Message) (ipc.Code, error) {
	both, cancel := wait.Either(ctx, l.Context())
	defer cancel()
	code, err := askOnce(both, l, service, request)
	if errs.IsPermanent(err) {
		// This is also how a daemon looks that has just gone, or is going.
		select {
		case <-both.Done():
			err = both.Err()
		case <-time.After(exitGrace):
			return 0, errs.NotSent(fmt.Errorf("%w without its %s socket, which a container must be given too: %w", ErrUnknown, service, err))
		}
	}
	switch {
	case l.Err() != nil:
		return 0, errs.NotSent(l.Err())
	case err == nil:
		// Where pids are hidden, the answer may be a successor's. Then l leads
		// to a dead daemon, and no request on it can do harm.
		return code, nil
	case ctx.Err() == nil:
		err = l.Fail(err)
	}
	return 0, errs.NotSent(err)
}

// askOnce marks an error as permanent if it would come again for as long as l's
// daemon runs.
func askOnce(ctx context.Context, l *redial.Link, service string, request wire.Message) (ipc.Code, error) {
	c, err := conn.Dial(ctx, service, l.SiblingOptions())
	if errors.Is(err, errs.ErrNoListener) {
		return 0, errs.Permanent(err)
	}
	if err != nil {
		return 0, err
	}
	defer c.Close()
	if c.Daemon() != l.Daemon() {
		return 0, errs.Permanent(fmt.Errorf("the %s socket belongs to another daemon (pid %d, not %d)", service, c.Daemon().PID, l.Daemon().PID))
	}

	code := ipc.CodeOK
	switch _, err := c.Call(ctx, request, nil); {
	case errors.Is(err, ipc.ErrUnconfirmed):
		// That the question may have arrived says nothing of the caller's request.
		return 0, cmp.Or(c.Err(), fmt.Errorf("%w while asking %s for corosync's version", ctx.Err(), service))
	case err == nil, errors.As(err, &code):
		return code, nil
	default:
		return 0, err
	}
}
