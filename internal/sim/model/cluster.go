package model

import (
	"errors"
	"maps"
	"slices"

	"github.com/go-corosync/corosync/ipc"
)

// A Cluster is a set of nodes and the network between them.
type Cluster struct {
	nodes    []*Node
	settings map[string]string // the corosync.conf of all nodes
	sides    []int
	cut      map[path]bool
	links    int
	small    bool // the daemons were built for a small memory footprint

	effects []Effect
	misuse  []error
}

// A path is one link between two nodes, which are given by their indexes.
type path struct{ low, high, link int }

func pathBetween(a, b, link int) path { return path{min(a, b), max(a, b), link} }

// New returns a cluster whose daemons are all down. The nodes have the given
// ids, and that many links between any two.
func New(ids []ipc.NodeID, links int) *Cluster {
	c := &Cluster{sides: make([]int, len(ids)), cut: map[path]bool{}, links: links}
	for index, id := range ids {
		c.nodes = append(c.nodes, &Node{cluster: c, index: index, id: id, lastSeq: 1})
	}
	return c
}

// Nodes returns the nodes. Other methods take a node by its index in this list.
func (c *Cluster) Nodes() []*Node { return c.nodes }

// Configure replaces what daemons read when they start or reload. The keys are
// paths such as nodelist.node.0.name. For a setting that changes quorum in a way
// that is not simulated, the error wraps [errors.ErrUnsupported].
func (c *Cluster) Configure(settings map[string]string) error {
	if err := checkSimulated(settings); err != nil {
		return err
	}
	c.settings = maps.Clone(settings)
	return nil
}

// Partition lets nodes talk only if they have the same side.
func (c *Cluster) Partition(sides []int) {
	c.sides = slices.Clone(sides)
	c.Notice(c.nodes...)
}

// PartitionUnnoticed is Partition, except that the daemons whose ring it splits
// keep that ring until Notice. Meanwhile they deliver nothing.
func (c *Cluster) PartitionUnnoticed(sides []int) {
	c.sides = slices.Clone(sides)
	for _, n := range c.nodes {
		cutOff := func(peer *daemon) bool { return sides[peer.index] != sides[n.index] }
		if n.Running() && slices.ContainsFunc(n.daemon.members, cutOff) {
			n.logf("the ring is split, which goes unnoticed as the test has asked")
			n.daemon.unnoticed = true
		}
	}
	c.regroup()
}

// Notice has the sides that these nodes are on form their new rings.
func (c *Cluster) Notice(nodes ...*Node) {
	for _, n := range c.nodes {
		sameSide := func(other *Node) bool { return c.sides[other.index] == c.sides[n.index] }
		if n.Running() && slices.ContainsFunc(nodes, sameSide) {
			n.daemon.unnoticed = false
		}
	}
	c.regroup()
}

// SetLink cuts or restores one link between two nodes.
func (c *Cluster) SetLink(a, b, link int, up bool) {
	c.cut[pathBetween(a, b, link)] = !up
	c.regroup()
}

// Heal ends the partition and restores all links, in one membership change.
func (c *Cluster) Heal() {
	clear(c.sides)
	clear(c.cut)
	c.Notice(c.nodes...)
}

// Misuse returns what clients have done that would crash a real daemon.
func (c *Cluster) Misuse() error { return errors.Join(c.misuse...) }

// find returns the node that has an id, or nil.
func (c *Cluster) find(id ipc.NodeID) *Node {
	for _, n := range c.nodes {
		if n.id == id {
			return n
		}
	}
	return nil
}

// linked reports whether b's daemon answers a on one link.
func (c *Cluster) linked(a, b *Node, link int) bool {
	return b != nil && b.Scheduled() && link < c.links &&
		c.sides[a.index] == c.sides[b.index] && !c.cut[pathBetween(a.index, b.index, link)]
}

// reaches reports whether b's daemon answers a on any link.
func (c *Cluster) reaches(a, b *Node) bool {
	for link := range c.links {
		if c.linked(a, b, link) {
			return true
		}
	}
	return false
}
