package replica

import (
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/ipc"
)

// These come from [Open], or end a replica later. The error's text has the cure, and
// the directory is left as it is.
var (
	// ErrDamaged means that a directory or a backup has lost something that it had stored.
	ErrDamaged = format.ErrDamaged

	// ErrDiverged means that the replica's state is not that of the others: its Machine has
	// given other results, or some directories were rolled back.
	ErrDiverged = format.ErrDiverged

	// ErrForeign means that the directory belongs to another name, node or cluster,
	// or holds something other than a replica.
	ErrForeign = format.ErrForeign

	// ErrRemoved means that the replica is no member any more: its node was removed,
	// or a replica with another directory has taken its place.
	ErrRemoved = format.ErrRemoved
)

func opError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &ipc.OpError{Service: "replica", Op: op, Err: err}
}
