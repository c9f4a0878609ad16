package votequorum

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

//go:generate go run golang.org/x/tools/cmd/stringer@v0.44.0 -linecomment -type NodeState

// A NodeState says whether a node's votes count.
type NodeState uint32

const (
	// Member is a node of the present ring.
	Member NodeState = iota + 1 // member
	// Dead is a node that was a member earlier.
	Dead // dead
	// Leaving is a node that is shutting down under quorum.allow_downscale.
	Leaving // leaving
)

// Flags is a set of facts about quorum and the quorum device.
type Flags uint32

// The flags up to AllowDownscale describe the local node, and the others the
// node that was asked about.
const (
	TwoNode          Flags = 1 << iota // quorum.two_node is in force: one node of two is quorate
	Quorate                            // the cluster is quorate
	WaitForAll                         // quorum.wait_for_all is in force
	LastManStanding                    // quorum.last_man_standing is in force
	AutoTieBreaker                     // quorum.auto_tie_breaker is in force
	AllowDownscale                     // quorum.allow_downscale is in force
	DeviceRegistered                   // a quorum device is registered
	DeviceAlive                        // it polls in time
	DeviceVoting                       // it casts its votes
	DeviceMasterWins                   // see [Client.SetMasterWins]
)

var flagNames = [...]string{"TwoNode", "Quorate", "WaitForAll", "LastManStanding", "AutoTieBreaker", "AllowDownscale",
	"DeviceRegistered", "DeviceAlive", "DeviceVoting", "DeviceMasterWins"}

// Has reports whether all of the given flags are set.
func (f Flags) Has(flags Flags) bool { return f&flags == flags }

// String returns the names of the flags, such as "TwoNode|Quorate", or "0".
func (f Flags) String() string {
	var names []string
	for bit, name := range flagNames {
		if f.Has(1 << bit) {
			names = append(names, name)
			f &^= 1 << bit
		}
	}
	if f != 0 {
		names = append(names, fmt.Sprintf("%#x", uint32(f)))
	}
	return cmp.Or(strings.Join(names, "|"), "0")
}

// Info is what the local daemon knows of one node's votes, and of the cluster's.
type Info struct {
	Node  ipc.NodeID
	State NodeState
	// Votes are the node's own, and ExpectedVotes what it takes for the whole
	// cluster's.
	Votes, ExpectedVotes uint32

	// HighestExpected is the largest ExpectedVotes of any member, which is the
	// one that counts.
	HighestExpected uint32
	// TotalVotes are the members', plus the device's if it votes on this node.
	TotalVotes uint32
	// Quorum is how many votes are needed.
	Quorum uint32
	Flags  Flags

	// DeviceName is empty unless some node has registered a quorum device.
	DeviceName string
	// DeviceVotes is how many votes a device has to cast.
	DeviceVotes uint32
}

// Info returns the information on a node, or on the local one for 0. A node that
// has not been a member since the daemon started gives [ipc.CodeNotExist].
func (c *Client) Info(ctx context.Context, node ipc.NodeID) (info Info, err error) {
	err = c.c.Do(ctx, "info", func(l *redial.Link) (err error) {
		info, err = askInfo(ctx, l, node)
		return err
	})
	return info, err
}

func askInfo(ctx context.Context, l *redial.Link, node ipc.NodeID) (info Info, err error) {
	err = l.Ask(ctx, infoRequest(node), infoReply, func(r *wire.Reader) { info = decodeInfo(r) })
	if errors.Is(err, ipc.CodeNotExist) {
		err = unknownNode(node, err)
	}
	if err != nil {
		return Info{}, err
	}
	return info, nil
}

func unknownNode(node ipc.NodeID, code error) error {
	return fmt.Errorf("node %d has not been a member since corosync started: %w", node, code)
}

const infoReply = 1

func infoRequest(node ipc.NodeID) wire.Message {
	const request, size, nodeAt = 0, 24, 16
	m := wire.NewMessage(request, size)
	m.PutU32(nodeAt, uint32(node))
	return m
}

func decodeInfo(r *wire.Reader) Info {
	const (
		nodeAt = 24 + 4*iota
		stateAt
		votesAt
		expectedAt
		highestAt
		totalAt
		quorumAt
		flagsAt
		deviceVotesAt
		deviceNameAt
	)
	return Info{
		Node:            ipc.NodeID(r.U32(nodeAt)),
		State:           NodeState(r.U32(stateAt)),
		Votes:           r.U32(votesAt),
		ExpectedVotes:   r.U32(expectedAt),
		HighestExpected: r.U32(highestAt),
		TotalVotes:      r.U32(totalAt),
		Quorum:          r.U32(quorumAt),
		Flags:           Flags(r.U32(flagsAt)),
		DeviceVotes:     r.U32(deviceVotesAt),
		DeviceName:      r.String(deviceNameAt, nameSize),
	}
}
