package policy

import (
	"time"

	"github.com/go-corosync/corosync/examples/failover/internal/config"
)

// This file has what a step asks its owner to do.

// An Action is work that a [Node] asks for.
type Action struct {
	Kind    Kind
	Service *config.Service
}

// A Kind is a kind of action.
type Kind string

// These are calls on a service's resources. A service has one at a time, and [Node.Done] takes its result.
const (
	Probe Kind = "probe"
	Start Kind = "start"
	Await Kind = "await" // the first health check
	Watch Kind = "watch"
	Stop  Kind = "stop"
)

// These have no result, except that [Node.Granted] or [Node.Denied] follows an Acquire.
const (
	Interrupt Kind = "interrupt" // the call that is under way
	Acquire   Kind = "acquire"
	Unlock    Kind = "unlock"  // or withdraw the request
	Forget    Kind = "forget"  // the resources, which are stopped and no longer defined, and their locks
	Release   Kind = "release" // all services from the lease, for maintenance
)

// An Event is a line for the log and the history.
type Event struct {
	Kind, Service, Why string
	Token              uint64
}

// Memory is what outlasts a process.
type Memory struct {
	Settings Settings `json:"settings,omitzero"`
	// Left has the definitions of the services that maintenance may have left running.
	Left map[string]*config.Service `json:"left,omitempty"`
	// Informed names the services that may run on this node, and of which the settings are known to lack no maintenance.
	Informed []string `json:"informed_of,omitempty"`
}

// Output is what a process has to do.
type Output struct {
	Actions []Action
	Events  []Event
	Report  *Report
	// Store, unless it is nil, goes to the disk, and the outcome to [Node.Stored].
	Store *Memory
	// Join is set while the process should be in the lock space.
	Join bool
	// Blocked is set while a stop has failed, and Idle while nothing is left to stop before an exit.
	Blocked, Idle bool
	// Wake is when Step is due at the latest.
	Wake time.Duration
}
