package core

import (
	"errors"
	"fmt"

	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

// Package lock exports these errors, and says what they mean.
var (
	ErrTaken       = errors.New("it is taken")
	ErrUnavailable = errors.New("nothing can be granted at present")
	ErrDeadlock    = errors.New("the conversion would deadlock with another holder's")
	ErrLost        = errors.New("the lock is lost")
	ErrExpired     = errors.New("the lease has run out")
)

var (
	errNoViewYet = errors.New("this node has not been in a view yet")
	errNoQuorum  = errs.Mark(errors.New("this node is in no quorate view"), quorum.ErrInquorate)
	errMissed    = errors.New("the cluster has gone on without this node")
	errSilent    = errors.New("the other members have found that this one had stopped renewing its lease")
	errTooMany   = errs.Mark(errors.New("this node has too many requests"), ipc.ErrTooLarge)
)

func unreadable(what string, from view.Member, err error) error {
	return fmt.Errorf("cannot read %s from node %d (pid %d): %w", what, from.Node, from.PID, err)
}

// Reason returns err without the OpError around it.
func Reason(err error) error {
	if outer, ok := err.(*ipc.OpError); ok { //nolint:errorlint // only the outermost can be taken off
		return outer.Err
	}
	return err
}
