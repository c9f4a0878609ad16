package lock

import (
	"errors"

	"github.com/go-corosync/corosync/cpg/lock/internal/core"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/ipc"
)

var (
	// ErrTaken means that a try has failed because others hold the lock or wait
	// for it.
	ErrTaken = core.ErrTaken

	// ErrUnavailable means that nothing can be granted on this node at present,
	// whether or not the lock is free. The text says why: there is no quorum, a fence,
	// a lease or a view is awaited, or the directory or the guard has failed.
	ErrUnavailable = core.ErrUnavailable

	// ErrDeadlock means that a conversion would wait for a holder whose own
	// conversion waits for this one. The lock is still held in its old mode. Unlock
	// it or convert it down, so that the other can go on.
	ErrDeadlock = core.ErrDeadlock

	// ErrLost means that a lock is no longer safe to use. The error also wraps the
	// reason.
	ErrLost = core.ErrLost

	// ErrExpired is that reason if the lease could not be renewed in time.
	ErrExpired = core.ErrExpired

	// ErrFenceRequired means that quorum.two_node is set and [Config.Fence] is not.
	ErrFenceRequired = errors.New("quorum.two_node is set, so both halves of a split are quorate, and locks need fencing")
)

var (
	errUnlocked = errs.Mark(errors.New("the lock has been unlocked"), ipc.ErrClosed)
	errPanic    = errs.Mark(errors.New("a holder has panicked"), ipc.ErrClosed)
)

// wrap is for causes that can be another service's OpError.
func wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return &ipc.OpError{Service: "lock", Op: op, Err: core.Reason(err)}
}
