package quorum

import (
	"errors"
	"fmt"
	"slices"

	"github.com/go-corosync/corosync/ipc"
)

var (
	// ErrInquorate is the cause of a [Watcher.WhileQuorate] context that has
	// ended because this node's side of the cluster has too few votes.
	ErrInquorate = errors.New("this node is not quorate")

	// ErrNoVerdict means that the membership has changed, and corosync has not
	// yet said whether the new one is quorate.
	ErrNoVerdict = errors.New("corosync has not decided on quorum for the new membership; it may be waiting for a quorum device")

	// ErrNoProvider means that corosync has no quorum provider, and so calls
	// every node quorate, even one that is cut off.
	ErrNoProvider = errors.New("corosync has no quorum provider; set quorum.provider to corosync_votequorum in corosync.conf")
)

//go:generate go run golang.org/x/tools/cmd/stringer@v0.44.0 -linecomment -type Status

// A Status says whether this node has quorum.
type Status int

const (
	// Unknown means that the daemon cannot vouch for either of the others.
	// Treat it as Inquorate.
	Unknown Status = iota // unknown
	// Inquorate means that the members have too few votes.
	Inquorate // inquorate
	// Quorate means that the members have enough votes.
	Quorate // quorate
)

// A State is a status, and the membership that it was decided for. An [Unknown]
// one has only Epoch and Err. The lists are sorted, and the caller owns them.
type State struct {
	Status Status
	// Epoch is the connection that the state came from, or that was lost.
	Epoch ipc.Epoch

	// Ring names the membership. Before corosync 3.1 its Node is 0.
	Ring ipc.RingID
	// Members are the nodes of the ring, this one included.
	Members []ipc.NodeID
	// Joined and Left lead from the last known state of the same epoch to this
	// one, so they are empty in an epoch's first. From corosync 3.1 on, a node
	// that left and came back in between is in both.
	Joined, Left []ipc.NodeID

	// Err says why the status is Unknown. It wraps [ipc.ErrDisconnected],
	// [ipc.ErrStalled], [ErrNoVerdict], [ipc.ErrSlowConsumer] or [ipc.ErrClosed].
	Err error
}

func (s State) clone() State {
	s.Members, s.Joined, s.Left = slices.Clone(s.Members), slices.Clone(s.Joined), slices.Clone(s.Left)
	return s
}

// size is the memory that the state holds in a queue.
func (s State) size() int {
	const fixed, perNode = 128, 4
	return fixed + perNode*(len(s.Members)+len(s.Joined)+len(s.Left))
}

// whyNotQuorate returns nil if s is quorate, and else the reason why not.
func (s State) whyNotQuorate() error {
	if s.Status == Inquorate {
		return fmt.Errorf("%w: ring %v has only the nodes %v", ErrInquorate, s.Ring, s.Members)
	}
	return errors.Unwrap(s.Err) // which is an OpError
}
