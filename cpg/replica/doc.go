// Package replica keeps a state machine the same on the nodes of a corosync cluster,
// and on their disks. A command that [Replica.Apply] has acknowledged survives a power
// cut of all nodes, and the loss of any minority of them.
//
// It runs etcd's Raft library over one process group, so it needs no ports, certificates
// or peer list of its own. A voter is a node whose replica counts toward a majority. Only
// a majority of the voters can commit, whatever corosync's quorum says: two nodes need
// both, and a quorum device does not help.
//
// The program gives [Open] a [Machine] and a directory. It changes the state through
// [Replica.Apply], on any node, and reads its own Machine, after [Replica.Barrier] if the
// answer must be current. The manual's page docs/replica.md builds a key-value store,
// and covers restarts, new disks, new nodes and [Recover].
package replica
