package cmap

import "github.com/go-corosync/corosync/ipc"

//go:generate go run golang.org/x/tools/cmd/stringer@v0.44.0 -linecomment -type Kind

// A Kind tells what an [Event] is about.
type Kind int

// The kinds of event.
const (
	// Connected begins an epoch, and brings the snapshot that replaces all
	// that was known before.
	Connected Kind = iota + 1 // connected
	// Disconnected ends an epoch. The watcher connects again by itself.
	Disconnected // disconnected
	// Stalled says that the daemon has stopped answering.
	Stalled // stalled
	// Resumed says that it answers again. No change was missed.
	Resumed // resumed
	// Added says that a key has been created.
	Added // added
	// Modified says that a key has another value or type.
	Modified // modified
	// Deleted says that a key is gone.
	Deleted // deleted
)

// An Event is one element of a [Watcher]'s stream.
type Event struct {
	Kind  Kind
	Epoch ipc.Epoch

	// Snapshot is set for Connected: all the watched keys, in byte order.
	Snapshot []Entry

	// Key is set for Added, Modified and Deleted.
	Key string
	// Value is the new value, and Old the one that the stream gave last. Old is the
	// zero Value for Added, and so is Value for Deleted.
	Value, Old Value

	// Err is set for Disconnected and Stalled, and says why.
	Err error
}

// size is roughly the memory that the event holds.
func (e Event) size() int {
	const eventSize, entrySize = 128, 40
	n := eventSize + len(e.Key) + len(e.Value.data) + len(e.Old.data)
	for _, entry := range e.Snapshot {
		n += entrySize + len(entry.Key) + len(entry.Value.data)
	}
	return n
}
