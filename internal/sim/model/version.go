package model

// A Version is the release of corosync that a daemon imitates.
type Version int

// The versions, oldest first.
const (
	V24 Version = iota
	V303
	V30
	V312
	V31
)

// String returns the release's number.
func (v Version) String() string { return [...]string{"2.4.6", "3.0.3", "3.0.4", "3.1.2", "3.1.7"}[v] }

// Version returns the release that the daemon imitates.
func (n *Node) Version() Version { return n.daemon.version }

// SetSmallFootprint makes all daemons act as if they were built for a small memory
// footprint.
func (c *Cluster) SetSmallFootprint(small bool) { c.small = small }

// The limits of a build for a small memory footprint.
const (
	smallMessage = 64 << 10
	smallMembers = 16
)
