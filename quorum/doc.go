// Package quorum tells whether this node may act for the cluster.
//
// Quorum has three states. Besides [Quorate] and [Inquorate] it is [Unknown]
// whenever the daemon cannot vouch for it: while it is gone or stalled, and when
// nodes have left and its verdict is overdue. Act only while it is Quorate.
//
// [Watch] follows the state through restarts of the daemon. Most programs need
// only [Watcher.WaitQuorate] and [Watcher.WhileQuorate]. [Open] gives a client
// for a single question.
//
// Quorum is not a lease. A node that is cut off learns of it some seconds later,
// and the others can learn of it first. Fence a node before taking over what it
// may still be using.
package quorum
