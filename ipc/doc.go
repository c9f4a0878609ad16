// Package ipc holds what all corosync services share: the [Config] that says
// where the daemon is, the ids of nodes and rings, and the errors.
//
// It also offers [Conn], one raw connection to one service. Most programs want
// the packages cpg, quorum and cfg instead, which reconnect and know the
// messages.
package ipc
