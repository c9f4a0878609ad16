// Package errs holds the errors that all services share, and the marks that tell
// whether a failed request can have had an effect. Package ipc exports those
// that programs need.
package errs

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// The sentinels that package ipc exports and documents.
var (
	ErrClosed       = errors.New("the handle is closed")
	ErrDisconnected = errors.New("disconnected from corosync")
	ErrNotSent      = errors.New("not sent")
	ErrUnconfirmed  = errors.New("sent, but the outcome is unknown")
	ErrTooLarge     = errors.New("message too large")
	ErrStalled      = errors.New("corosync is not answering: it is stopped, or is not being scheduled")
	ErrNoListener   = errors.New("nothing listens")
	ErrInvalid      = errors.New("invalid argument")
)

// ErrZeroHandle is the error of a handle that no constructor has made.
var ErrZeroHandle = Invalid("the handle is nil or a zero value; get one from its package's Open, Watch, Join or Dial")

type marked struct{ err, sentinel error }

func (m *marked) Error() string   { return m.err.Error() }
func (m *marked) Unwrap() []error { return []error{m.err, m.sentinel} }

// Mark returns err with the same text, but also matching the sentinel.
func Mark(err, sentinel error) error { return &marked{err, sentinel} }

// Invalid is [fmt.Errorf] for a bad argument. The error matches [ErrInvalid].
func Invalid(format string, args ...any) error { return Mark(fmt.Errorf(format, args...), ErrInvalid) }

// A failedRequest tells whether a request can have had effect, and why it failed.
type failedRequest struct{ fate, reason error }

func (e failedRequest) Error() string   { return e.fate.Error() + ": " + e.reason.Error() }
func (e failedRequest) Unwrap() []error { return []error{e.fate, e.reason} }

// Reason returns err without the mark that NotSent or Unconfirmed gave it, for
// an operation whose fate is not that of the request.
func Reason(err error) error {
	if failed, ok := err.(failedRequest); ok { //nolint:errorlint // only the outermost mark can be taken off
		return failed.reason
	}
	return err
}

// NotSent marks err as the failure of a request that had no effect.
func NotSent(err error) error { return failedRequest{ErrNotSent, Reason(err)} }

// Unconfirmed marks err as the failure of a request that may have had effect.
func Unconfirmed(err error) error { return failedRequest{ErrUnconfirmed, Reason(err)} }

// Hide returns err with the same text, but not matching the given sentinels. It
// is for a cause from elsewhere, whose marks would be taken for ours.
func Hide(err error, sentinels ...error) error { return &hidden{err, sentinels} }

type hidden struct {
	error
	sentinels []error
}

func (h *hidden) Is(target error) bool {
	return !slices.Contains(h.sentinels, target) && errors.Is(h.error, target)
}

func (h *hidden) As(target any) bool { return errors.As(h.error, target) }

// Expired is the error of a wait that was cut short.
type Expired struct {
	End    error // such as the context's error
	Waited time.Duration
	What   string
	Why    error // what stood in the way, or nil if that is not known
}

func (e Expired) Error() string {
	text := fmt.Sprintf("%v while waiting %v for %s", e.End, e.Waited, e.What)
	if e.Why != nil {
		text += ": " + e.Why.Error()
	}
	return text
}

// Unwrap returns End and Why.
func (e Expired) Unwrap() []error {
	if e.Why == nil {
		return []error{e.End}
	}
	return []error{e.End, e.Why}
}

// Disconnected marks err as the reason for the loss of a connection.
func Disconnected(err error) error {
	if errors.Is(err, ErrDisconnected) || errors.Is(err, ErrClosed) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrDisconnected, err)
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent marks err as a failure to connect that trying again cannot cure.
func Permanent(err error) error { return permanentError{err} }

// IsPermanent reports whether err was marked by [Permanent], or says that
// something is not supported.
func IsPermanent(err error) bool {
	return errors.As(err, new(permanentError)) || errors.Is(err, errors.ErrUnsupported)
}
