package ipc

import "fmt"

// A NodeID names a node of the cluster. No node has the id 0, which some calls
// take for the local node.
type NodeID uint32

// A RingID names one membership of the cluster. The two sides of a partition
// can have the same Seq, so compare whole values.
type RingID struct {
	// Node is the node that formed the ring.
	Node NodeID
	// Seq rises with each ring that a node takes part in.
	Seq uint64
}

// String returns the id as corosync's tools and logs print it: node and
// sequence in hexadecimal, such as "1.1a".
func (r RingID) String() string { return fmt.Sprintf("%x.%x", uint32(r.Node), r.Seq) }

// An Epoch counts the connections of one handle, from 1.
type Epoch uint64
