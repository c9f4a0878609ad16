package cfg

import "github.com/go-corosync/corosync/ipc"

//go:generate go run golang.org/x/tools/cmd/stringer@v0.44.0 -linecomment -type Kind

// A Kind tells what an [Event] is about.
type Kind int

// The kinds of event.
const (
	// Connected begins an epoch. From here on the watcher is asked.
	Connected Kind = iota + 1 // connected
	// Disconnected ends an epoch. The watcher connects again by itself.
	Disconnected // disconnected
	// Stalled says that the daemon has stopped answering.
	Stalled // stalled
	// Resumed says that it answers again.
	Resumed // resumed
	// ShutdownAsked brings a [Question], which the program should answer.
	ShutdownAsked // shutdown
)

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
