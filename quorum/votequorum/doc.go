// Package votequorum reads and changes the votes that quorum rests on, and runs
// a quorum device.
//
// [Open] gives a client for information, votes and the single steps of the
// device protocol. [Watch] streams the provider's events. [RunDevice] does all
// that a quorum device must do, and leaves only the decision to the program.
//
// Unlike the other services, votequorum answers during a membership change. It
// then shows the new members with the old verdict, so to learn whether this node
// may act, use package quorum.
package votequorum
