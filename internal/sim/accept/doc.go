// Package accept is the daemon's side of the handshake, for the simulator and the
// fake daemon. It shares no offsets with the client, so that each checks the other.
package accept
