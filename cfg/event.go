package cfg

import (
	"fmt"

	"github.com/go-corosync/corosync/ipc"
)

// A Kind tells what an [Event] is about.
type Kind int

// The kinds of event.
const (
	// Connected begins an epoch. From here on the watcher is asked.
	Connected Kind = iota + 1
	// Disconnected ends an epoch. The watcher connects again by itself.
	Disconnected
	// Stalled says that the daemon has stopped answering.
	Stalled
	// Resumed says that it answers again.
	Resumed
	// ShutdownAsked brings a [Question], which the program should answer.
	ShutdownAsked
)

// String returns one lower-case word, such as "connected" or "shutdown".
func (k Kind) String() string {
	if k < Connected || k > ShutdownAsked {
		return fmt.Sprintf("Kind(%d)", int(k))
	}
	return [...]string{"connected", "disconnected", "stalled", "resumed", "shutdown"}[k-Connected]
}

// An Event is one element of a [Watcher]'s stream.
type Event struct {
	Kind  Kind
	Epoch ipc.Epoch

	// Question is set for ShutdownAsked.
	Question *Question

	// Planned is set for Disconnected if the daemon has shut down in good
	// order, as it does on a request in any mode and on SIGTERM. It is not set
	// after a crash, SIGKILL or [Client.Kill].
	Planned bool
	// Err is set for Disconnected and Stalled, and says why.
	Err error
}
