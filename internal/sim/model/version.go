package model

// A Version is the release of corosync that a daemon imitates.
type Version int

// The versions, oldest first.
const (
	V24 Version = iota
	V30
	V31
)

// String returns the release's number.
func (v Version) String() string { return [...]string{"2.4.6", "3.0.4", "3.1.7"}[v] }
