package soak

import (
	"fmt"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/faults"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

// A History is all that was done and seen in one run.
type History struct {
	// Nodes is the size of the cluster. Each node has one vote.
	Nodes   int
	Faults  faults.Log
	Sends   map[ID]*Send
	Clients []*Client
	States  map[ipc.NodeID][]State
}

// An ID names a message by the goroutine that sent it, and its place among that
// one's. Both count from 1. The zero ID stands for bytes that nobody has sent.
type ID struct{ Sender, Seq uint32 }

func (id ID) String() string { return fmt.Sprintf("message %d.%d", id.Sender, id.Seq) }

// A Result is what a send has promised.
type Result string

// The results.
const (
	Accepted    Result = "accepted"
	Confirmed   Result = "confirmed"
	NotSent     Result = "not sent"
	Unconfirmed Result = "unconfirmed"
)

// A Send is one message that a client tried to send.
type Send struct {
	Client *Client
	At     time.Time
	Size   int
	// Fragmented says that the message is too long for one request.
	Fragmented bool
	// Waited says that the call was SendConfirmed.
	Waited bool
	Result Result
	// The call went to one of the epochs from First to Last.
	First, Last ipc.Epoch
}

// A Client is one [cpg.Group], from its Join to its end. A node has one client
// in a group at a time.
type Client struct {
	Number   int
	Group    string
	Self     cpg.Member
	SendOnly bool
	Events   []Event
	// Lost and Unconfirmed are what a [cpg.LossError] has reported.
	Lost, Unconfirmed []ID
	// Discarding holds the numbers of the rings in which the client's daemon has
	// thrown messages away. [Client.ApplyDaemonLog] sets it.
	Discarding map[uint64]bool
}

func (c *Client) String() string {
	return fmt.Sprintf("client %d (%s on node %d)", c.Number, c.Group, c.Self.Node)
}

// An Event is an event of a group, with ids in the place of its messages.
type Event struct {
	cpg.Event
	At time.Time
	// ID stands for Data, and Pending for Unconfirmed.
	ID      ID
	Pending []ID
	// Unreported marks a change that [Client.ApplyDaemonLog] has added.
	Unreported bool
}

// A State is a state that a node's quorum watcher gave.
type State struct {
	quorum.State
	At time.Time
}

// epochs cuts a client's events at each Connected.
func (c *Client) epochs() (epochs [][]Event) {
	start := 0
	for i := 1; i <= len(c.Events); i++ {
		if i == len(c.Events) || c.Events[i].Kind == cpg.Connected {
			epochs, start = append(epochs, c.Events[start:i]), i
		}
	}
	return epochs
}
