package view

import (
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
)

//go:generate go run golang.org/x/tools/cmd/stringer@v0.44.0 -linecomment -output names.go -type Kind

// A Kind tells what an [Event] reports, and so which of its fields are set.
// Ignore kinds that you do not know. It prints as the name beside its constant.
type Kind int

const (
	// Connected begins an epoch, in which the process is a new member. It sets
	// From to that member.
	Connected Kind = iota + 1 // connected

	// Disconnected ends an epoch. The group goes on without this member. It
	// sets Err and Unconfirmed.
	Disconnected // disconnected

	// Exchange announces a view, and asks for this member's state: answer with
	// [Group.HandOver]. Each message that this member has sent in the epoch has
	// come back by now, as Message or Lost. It sets View, Joined, Left and Awaited.
	Exchange // exchange

	// Installed begins the view of the last Exchange. It sets View and States.
	Installed // installed

	// Message is a message of the installed view, which may be this member's
	// own. It sets View, From and Data.
	Message // message

	// Ended says that the view has delivered its last message. It sets View.
	Ended // ended

	// Lost is a message of this member that no member has or will get. It follows
	// the Ended of the view that it was sent in, and sets View and Data.
	Lost // lost

	// QuorumLost says that the program must stop acting for the cluster: this
	// node is inquorate, stalled or disconnected, or its quorum is unknown. It
	// does not wait for other members, so messages of the view can follow. It
	// comes once after a run of quorate views, always before Disconnected or
	// the Exchange of an inquorate view. It sets Err.
	QuorumLost // quorumlost

	// Overdue says that there has been no view for [Config.OverdueAfter], and
	// comes again at that interval. It sets Awaited. If those processes run a release
	// that is too old to share a view with, it comes at once, and sets Err too.
	// Joined then lists those of them that come from a view of their own.
	Overdue // overdue

	// Foreign is a message in the group that is not of this package, or is of a
	// version that it does not know. It was skipped. It sets From, without an
	// incarnation, and Data and Err.
	Foreign // foreign

	// Heartbeat is what a process has passed to [Group.SendHeartbeat]. It can come at any
	// point of an epoch, and sets From and Data. Its View has the id 0, and tells where it
	// was delivered: the ring, the group's processes without their incarnations, and
	// whether this node finds that ring quorate. If not, Err says why.
	Heartbeat // heartbeat
)

// An Event is one entry in a group's stream.
type Event struct {
	Kind Kind
	// Epoch is the connection that the event belongs to.
	Epoch ipc.Epoch

	// View is the view that the event is about.
	View *View

	// From is the sender of a message.
	From Member
	// Data is a message's content.
	Data []byte

	// States has one entry for each of the view's members, in their order.
	States []State

	// Joined are the members that do not pass together with this one into the
	// view. The others come from the same installed view, and have delivered
	// the same messages in it. Until the first view of an epoch is installed,
	// all have joined, this member too.
	Joined []Member
	// Left are the members of the previous Exchange that have gone from the
	// group since, or were left out. One that was cut off can be back in the new
	// view. One that had [ReasonExcluded] comes again when it really goes.
	// The members in the Joined of an Overdue come here too when they go.
	Left []Departure

	// Awaited, in Overdue, are the processes that have not answered, or not handed
	// over their state. This process is among them if its own daemon holds up the
	// view. If all have answered, they are the processes that some nodes list in the
	// group and others do not.
	//
	// In an Exchange, Awaited are the processes that have gone without a leave since
	// the previous Exchange, and that this member had not been in any Exchange with.
	// They are not in Left. Like those in [View.Excluded], they may never have been
	// members of a view.
	Awaited []cpg.Member

	// Err tells why an epoch ended, quorum was lost, a message was skipped or no view can form.
	Err error
	// Unconfirmed holds the messages that were sent in the epoch and not seen
	// back, oldest first. Other members may or may not have them.
	Unconfirmed [][]byte
}

// size is about the memory that the event holds in a queue.
func (e *Event) size() int {
	const fixed, perEntry = 256, 48
	n := fixed + len(e.Data) + perEntry*(len(e.States)+len(e.Joined)+len(e.Left)+len(e.Awaited))
	for _, s := range e.States {
		n += len(s.Data)
	}
	return n
}
