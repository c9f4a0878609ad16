package main

import "github.com/go-corosync/corosync/ipc"

// Clients speak one JSON object a line, as docs/view-format.md specifies.
const (
	protocolVersion = 1
	maxRequestLine  = 4096
)

// A request is a line from a client.
type request struct {
	Version int    `json:"v"`
	Op      string `json:"op"`
	// ID is the client's choice, and comes back in each reply about the request.
	ID uint64 `json:"id"`

	Name      string `json:"name,omitzero"`
	Shared    bool   `json:"shared,omitzero"`
	Try       bool   `json:"try,omitzero"`
	TimeoutMS uint32 `json:"timeout_ms,omitzero"`
	PID       uint32 `json:"pid,omitzero"`

	Node ipc.NodeID `json:"node,omitzero"`
}

// The operations.
const opLock, opUnlock, opStatus, opConfirmFenced = "lock", "unlock", "status", "confirm-fenced"

// A reply is a line from the daemon.
type reply struct {
	ID     uint64  `json:"id"`
	Event  string  `json:"event"`
	Token  uint64  `json:"token,omitzero,string"`
	Error  string  `json:"error,omitzero"`
	Status *status `json:"status,omitzero"`
}

// The events.
const (
	eventGranted   = "granted"
	eventDenied    = "denied"
	eventLost      = "lost"
	eventReleased  = "released"
	eventStatus    = "status"
	eventConfirmed = "confirmed"
	eventError     = "error"
)
