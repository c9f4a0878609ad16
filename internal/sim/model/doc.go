// Package model is the logic of a simulated corosync cluster. It has no I/O,
// goroutines or clock: requests and faults go in as calls, and what the daemons
// do about them comes out as a list of [Effect] values.
//
// Each call runs to its end on all nodes. So a message reaches the whole ring or
// nobody, and a new membership is in place when the fault that caused it returns.
// Two faults put that off: [Cluster.PartitionUnnoticed] and [Node.HoldVerdict].
package model
