// Package policy is failover's decisions, without I/O, goroutines or a clock. [Decide] says
// what should run where, and a [Node] takes one process's services there.
package policy

import (
	"slices"
	"strconv"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/examples/failover/internal/config"
	"github.com/go-corosync/corosync/ipc"
)

// A State is what one process does with a service.
type State string

// These are all states.
const (
	Probing   State = "probing"   // It is looking whether the service runs here.
	Standby   State = "standby"   // The service is stopped here.
	Waiting   State = "waiting"   // It waits for the lock, or for what must come before the start.
	Starting  State = "starting"  // The first health check has yet to pass.
	Running   State = "running"   // It is checking the service.
	Stopping  State = "stopping"  // The services that are with this one stop first.
	Blocked   State = "blocked"   // A stop has failed.
	Unmanaged State = "unmanaged" // The service runs without its lock, in or just after maintenance.
)

func (s State) isActive() bool { return s != "" && s != Probing && s != Standby && s != Waiting }

// OlderRelease begins the reason for which a service is barred beside the last release.
const OlderRelease = "an older release of failover has it"

// Removed is why a service must stop on a node whose file has lost it.
const Removed = "the service is no longer in its file"

// A Report is what one process tells all others. It is never changed once it is made.
type Report struct {
	Member cpg.Member `json:"member"`
	Lock
	Protection string `json:"protection"`
	// Serve is set if its services are from a file, and not from flags.
	Serve bool `json:"serve,omitzero"`
	// Unable says why it can take no service.
	Unable   string   `json:"unable,omitzero"`
	Settings Settings `json:"settings,omitzero"`
	// Stored is set if those settings are on its disk, and Released if it has given up its locks for maintenance.
	Stored   bool               `json:"stored,omitzero"`
	Released bool               `json:"released,omitzero"`
	Services map[string]Service `json:"services"`
}

// Lock is the lock space as one process sees it.
type Lock struct {
	// State is that of package lock, and Problem explains it.
	State   string  `json:"state"`
	Problem string  `json:"problem,omitzero"`
	View    view.ID `json:"view,omitzero"`
	// Online are the members of its quorate view that renew their leases.
	Online  []cpg.Member `json:"online,omitzero"`
	Fencing []ipc.NodeID `json:"fencing,omitzero"`
}

// IsHeldUp reports whether locks wait for a lease or a fence.
func (l *Lock) IsHeldUp() bool {
	return l.State == lock.StateWaiting.String() || l.State == lock.StateFencing.String()
}

// A Service is the part of a report on one service. Of the definition it has only the digest and the rules.
type Service struct {
	Digest   string   `json:"digest"`
	Nodes    []string `json:"nodes,omitzero"`
	Failback bool     `json:"failback,omitzero"`
	With     string   `json:"with,omitzero"`
	Avoid    []string `json:"avoid,omitzero"`

	// Claims stand for its resources, so that a new service waits for the one that had them. Each has a lock too.
	Claims []config.Claim `json:"claims,omitzero"`

	State State `json:"state"`
	// Token is set from the first start under a lock until its unlock.
	Token uint64 `json:"token,omitzero,string"`
	// Probed is the token of the maintenance setting before the last probe, which has found only a part if Partly is set.
	Probed uint64 `json:"probed,omitzero,string"`
	Partly bool   `json:"partly,omitzero"`
	// Unheard are the nodes on which it may be running, for all that a process knows which is new to it.
	Unheard []ipc.NodeID `json:"unheard,omitzero"`
	// Unable says why it cannot start here, Leaving why it must stop here, and Barred why it must run nowhere.
	Unable  string `json:"unable,omitzero"`
	Leaving string `json:"leaving,omitzero"`
	Barred  string `json:"barred,omitzero"`

	// Failures counts those since it was last stable here, and Failure is the last of them.
	Failures int    `json:"failures,omitzero"`
	Failure  string `json:"failure,omitzero"`
	// Handovers counts how often it was given up for them. Paused is set for a while after each.
	Handovers int  `json:"handovers,omitzero"`
	Paused    bool `json:"paused,omitzero"`
	// Recovered is set if it has been stable on another node since the last of those.
	Recovered bool `json:"recovered,omitzero"`
	// Stable is set once it has been healthy for stable-after.
	Stable bool `json:"stable,omitzero"`
}

// preference returns a node's place in the list of nodes, or -1 if the service may not run there.
func (s *Service) preference(nodes cmap.NodeList, id ipc.NodeID) int {
	if len(s.Nodes) == 0 {
		return 0
	}
	return slices.IndexFunc(s.Nodes, func(name string) bool { return name == nodes.Label(id) || name == nodeKey(id) })
}

// MayRunOn reports whether a service's nodes include one.
func (s *Service) MayRunOn(nodes cmap.NodeList, id ipc.NodeID) bool {
	return s.preference(nodes, id) >= 0
}

func nodeKey(id ipc.NodeID) string { return strconv.FormatUint(uint64(id), 10) }
