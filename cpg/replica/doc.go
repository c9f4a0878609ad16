// Package replica keeps a state machine the same on the nodes of a corosync cluster,
// and on their disks. A command that [Replica.Apply] has acknowledged survives a power
// cut of all nodes, and the loss of any minority of them.
//
// It runs etcd's Raft library over one process group, so it needs no ports, certificates
// or peer list of its own. A voter is a node whose replica counts toward a majority. Only
// a majority of the voters can commit, whatever corosync's quorum says: two nodes need
// both, and a quorum device does not help.
//
// For an ordinary value, call [OpenState] with a function that applies a command to it.
// For a state that is large or has its own encoding, give [Open] a [Machine]. The manual's
// page docs/replica.md begins with a configuration store, and covers backups, restarts, new
// disks, new nodes and [Recover].
package replica
