// Package fakedaemon is the daemon's end of a connection, and does nothing by
// itself. A test drives it step by step, to show a client what a real daemon
// does only rarely, or should never do.
package fakedaemon
