// Package control is failover's subcommands, and the protocol in which they and the daemons talk.
package control

import (
	"encoding/json"
	"time"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/ipc"
)

const (
	// Group is a plain group without views or fencing, so a subcommand that dies or freezes disturbs nothing.
	Group = "failover-control"
	// OlderPrefix and a service's name make the group in which the last release has that service.
	OlderPrefix = "failover/"

	version = 2
)

// An Op is a kind of message.
type Op string

// Daemons send these. Each sends its report when that changes, and whenever a process joins.
const (
	OpReport Op = "report"
	OpEvents Op = "events"
	OpAnswer Op = "answer"
)

// OpRemind has the settings of a daemon that has ended in maintenance.
const OpRemind Op = "remind"

// Subcommands send these. Each daemon answers all but the first two.
const (
	OpPing      Op = "ping" // only comes back, once the ring moves
	OpSet       Op = "set"
	OpRelay     Op = "relay" // asks for the last reports of the members that do not answer
	OpHistory   Op = "history"
	OpCheck     Op = "check"
	OpReload    Op = "reload"
	OpFenceTest Op = "fence-test"
	OpConfirm   Op = "confirm-fenced"
)

// A Message is what goes to the group, as JSON.
type Message struct {
	Version int `json:"version"`
	Op      Op  `json:"op"`
	// ID is the same in a request and its answers.
	ID string `json:"id,omitzero"`

	Reports  []*policy.Report `json:"reports,omitzero"`
	Settings policy.Settings  `json:"settings,omitzero"`
	Events   []Event          `json:"events,omitzero"`
	// Members are the daemons that a report's sender knows, those whose reports are to be relayed,
	// or the one that is to confirm a fence. It does so only in View, so that a late request does no harm.
	Members []cpg.Member `json:"members,omitzero"`
	View    view.ID      `json:"view,omitzero"`
	Node    ipc.NodeID   `json:"node,omitzero"`

	// An answer has an Error, or else perhaps a Result for people.
	Error  string `json:"error,omitzero"`
	Result string `json:"result,omitzero"`
}

// An Event is an entry of the history.
type Event struct {
	Time time.Time `json:"time"`
	// Node is where it has happened, or the one that was fenced.
	Node    ipc.NodeID `json:"node"`
	Kind    string     `json:"kind"`
	Service string     `json:"service,omitzero"`
	Why     string     `json:"why,omitzero"`
}

// Encode returns a message's bytes.
func (m Message) Encode() []byte {
	m.Version = version
	data, _ := json.Marshal(m) // All its types can be marshalled.
	return data
}

// IsTimeToRepeat reports whether an event means that some member may lack the last report.
func IsTimeToRepeat(e cpg.Event) bool {
	return len(e.Joined) > 0 || e.Kind == cpg.RingChanged || e.Kind == cpg.Lost
}

// Decode returns the message in an event, if that has one of this version.
func Decode(e cpg.Event) (m Message, ok bool) {
	if e.Kind != cpg.Message || json.Unmarshal(e.Data, &m) != nil || m.Version != version {
		return m, false
	}
	for _, r := range m.Reports {
		if r == nil {
			return m, false
		}
	}
	return m, m.Op != OpReport || len(m.Reports) == 1 && m.Reports[0].Member == e.From
}
