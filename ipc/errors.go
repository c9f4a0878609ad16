package ipc

import (
	"errors"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wire"
)

// An OpError is the error that all calls on a service return. Test what it
// wraps with [errors.Is]: the sentinels of this package or the service's, a
// [Code], a context's error, [io/fs.ErrPermission] if access was refused, or
// [errors.ErrUnsupported] if the daemon or the system lacks something.
type OpError struct {
	// Service is the daemon's service, such as "cpg".
	Service string
	// Op is what was being done, such as "join".
	Op string
	// Err is what went wrong.
	Err error
}

// Error returns the service, the operation and the cause.
func (e *OpError) Error() string { return e.Service + " " + e.Op + ": " + e.Err.Error() }

// Unwrap returns Err.
func (e *OpError) Unwrap() error { return e.Err }

var (
	// ErrClosed means that the program has closed the handle.
	ErrClosed = errs.ErrClosed

	// ErrDisconnected means that the connection to the daemon was lost. The
	// error also wraps the reason.
	ErrDisconnected = errs.ErrDisconnected

	// ErrNotSent means that a message or request had no effect, so that it is
	// safe to repeat.
	ErrNotSent = errs.ErrNotSent

	// ErrUnconfirmed means that a message or request may or may not have had
	// its effect.
	ErrUnconfirmed = errs.ErrUnconfirmed

	// ErrTooLarge means that a message, ours or a peer's, is over a limit.
	ErrTooLarge = errs.ErrTooLarge

	// ErrStalled means that the daemon is there but has not been heard. Either it
	// does not answer, or this program was not running; the text says which.
	ErrStalled = errs.ErrStalled

	// ErrInvalid means that an argument or a setting is bad, or that a handle is
	// a zero value. Nothing was sent, and the same call would fail again.
	ErrInvalid = errs.ErrInvalid

	// ErrNoListener means that nothing listens on the service's socket, most
	// likely because corosync is not running.
	ErrNoListener = errs.ErrNoListener

	// ErrMalformed means that bytes from the daemon broke the protocol, which has
	// ended the connection.
	ErrMalformed = wire.ErrMalformed

	// ErrSlowConsumer means that the program left more than
	// [Config.MaxQueueBytes] of events untaken.
	ErrSlowConsumer = errors.New("events were not taken quickly enough")

	// ErrGaveUp means that [Config.GiveUpAfter] or [Config.NoReconnect] ended
	// the attempts to connect. The error also wraps the last cause.
	ErrGaveUp = errors.New("gave up on corosync")
)
