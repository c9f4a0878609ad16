package lock

import (
	"errors"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/ipc"
)

var (
	// ErrTaken means that a try has failed because others hold the lock or wait
	// for it.
	ErrTaken = errors.New("it is taken")

	// ErrUnavailable means that nothing can be granted on this node at present,
	// whether or not the lock is free. The text says why: there is no quorum, or a
	// fence or a view is awaited.
	ErrUnavailable = errors.New("nothing can be granted at present")

	// ErrDeadlock means that a conversion would wait for a holder whose own
	// conversion waits for this one. The lock is still held in its old mode. Unlock
	// it or convert it down, so that the other can go on.
	ErrDeadlock = errors.New("the conversion would deadlock with another holder's")

	// ErrLost means that a lock is no longer safe to use. The error also wraps the
	// reason.
	ErrLost = errors.New("the lock is lost")

	// ErrFenceRequired means that quorum.two_node is set and [Config.Fence] is not.
	ErrFenceRequired = errors.New("quorum.two_node is set, so both halves of a split are quorate, and locks need fencing")
)

var (
	errNoViewYet = errors.New("this node has not been in a view yet")
	errNoQuorum  = errors.New("this node is in no quorate view")
	errMissed    = errors.New("the cluster has gone on without this node")
	errUnlocked  = errs.Mark(errors.New("the lock has been unlocked"), ipc.ErrClosed)
	errTooMany   = errs.Mark(errors.New("this node has too many requests"), ipc.ErrTooLarge)
)

// wrap is for causes that can be another service's OpError.
func wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return &ipc.OpError{Service: "lock", Op: op, Err: reason(err)}
}

// reason returns err without the OpError around it.
func reason(err error) error {
	if outer, ok := err.(*ipc.OpError); ok { //nolint:errorlint // only the outermost can be taken off
		return outer.Err
	}
	return err
}
