// Package cpg is a client for corosync's closed process groups: all members of
// a group get all its messages and membership changes, in one agreed order.
//
// [Join] returns a [Group], which sends messages and yields one ordered stream
// of events. Losing and regaining the daemon are events in that stream too. It
// is a sequence of epochs, each of which is [Connected], then what the daemon
// delivered, then [Disconnected]. The group joins again only when the program
// asks for the event after Disconnected, and it never sends a message twice.
//
// Each message that a send has accepted ends in exactly one of three ways: it
// is delivered back as a [Message], it is reported as [Lost], or it is listed
// in the Unconfirmed field of the epoch's Disconnected event.
//
// A message that was delivered back is ordered, not committed: a node that is
// being cut off can deliver a message that the majority never gets.
//
// [Open] returns a [Client], which asks about groups without joining one.
//
// # Names
//
// A group's name is 1 to 128 exact bytes. Pacemaker, dlm and Proxmox count the
// NUL at the end of a C string, so their groups are "name\x00".
package cpg
