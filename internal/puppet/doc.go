// Package puppet is the daemon's end of a connection with no mind of its own.
// Tests move it by hand, to show a client what a real daemon does only rarely,
// or should never do.
package puppet
