// Package view gives a process group what a lock daemon needs on top of package
// cpg: agreement on members and quorum, and an exchange of state after each change.
// It suits state that each member owns. Shared state that must not be lost needs
// package cpg/replica.
//
// A [View] is a set of members, a ring and a quorum status that belong together.
// Each change of any of them leads to a new view, in three steps:
//
//  1. [Exchange] announces the view. Each member answers with [Group.HandOver].
//  2. [Installed] brings all members' states, in the same order everywhere.
//  3. Each [Message] of the view follows, in the same order everywhere, until
//     [Ended].
//
// A change before Installed starts again with another Exchange.
//
// A message is delivered in the view that it was sent in, or not at all. Its
// sender learns which: it comes back as a Message, or as [Lost] if no member has
// it, or it is among the Unconfirmed of [Disconnected]. What a view delivers of
// one sender's messages has no gaps. Only members that pass together into the
// next view are sure to have delivered the same messages: a node that is being
// cut off can deliver one that the majority never gets.
//
// Inquorate views are installed too, and carry messages. A program may act for
// the cluster from the Installed of a quorate view until [QuorumLost], through
// any quorate views in between. That is no lease: the others can learn of a
// partition first, so fence a node before taking over what it was using.
// [Group.WhileQuorate] gives a context that ends at the loss itself.
//
// By default an exchange waits for every process in the group, so all of them must
// use this package. [Overdue] names those that it is waiting for. With
// [Config.ExcludeAfter], the members that answer go on without those that do not:
// see [ReasonExcluded], [View.Excluded] and [ErrExcluded].
package view
