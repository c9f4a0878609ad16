// Package viewhook lets the model of package lock run the state machine of package view,
// without a daemon, goroutines or a clock.
package viewhook

import (
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

// New is set by package view. The result is a Machine[view.Event], which this package
// cannot name since that one imports it.
var New func() any

// A Machine is one member's side of the protocol.
type Machine[Event any] interface {
	Connect(epoch ipc.Epoch, self cpg.Member, incarnation uint64)
	Disconnect(cause error)
	Observe(e *cpg.Event)
	ObserveQuorum(s quorum.State)
	// Tick is due each second, and Probe eight times in ExcludeAfter.
	Tick()
	Probe()

	HandOver(id uint64, state []byte) error
	Send(id uint64, message []byte)
	SendHeartbeat(data []byte)
	RequestView()

	// Take returns the events and packets so far. After a failure the epoch must be ended.
	Take() (events []Event, packets [][]byte, failure error)
}
