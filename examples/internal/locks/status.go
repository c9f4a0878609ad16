package locks

import (
	"cmp"
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/fence"
	"github.com/go-corosync/corosync/ipc"
)

// A Status is the service as one member sees it.
type Status struct {
	// State is "granting", "fencing", "changing", "inquorate", "incompatible" or
	// "disconnected".
	State   string       `json:"state"`
	View    view.ID      `json:"view"`
	Members []cli.Member `json:"members"`
	// Awaited are the processes that hold up the next view, once that is overdue.
	Awaited []cli.Member `json:"awaited,omitzero"`
	// Fencing are the nodes that have yet to be fenced.
	Fencing []ipc.NodeID `json:"fencing"`
	// Locks are sorted by name.
	Locks []LockStatus `json:"locks"`
}

// A LockStatus is a name's holders, and its waiters in their order.
type LockStatus struct {
	Name    string   `json:"name"`
	Holders []Client `json:"holders"`
	Waiters []Client `json:"waiters"`
}

// A Client is a holder or a waiter.
type Client struct {
	cli.Member
	// Mode is "shared" or "exclusive".
	Mode string `json:"mode"`
	// Token is a string in JSON, where a large number would lose digits.
	Token uint64 `json:"token,omitzero,string"`
}

// Status returns the table of the last view.
func (m *Manager) Status() Status {
	m.mu.Lock()
	v := cmp.Or(m.machine.view, new(view.View))
	s := Status{m.machine.state(), v.ID, membersOf(v), processesOf(m.machine.awaited), nodesOf(m.machine.fenceState.Pending), []LockStatus{}}
	claims := make([]*claim, 0, len(m.machine.table.claims))
	for _, c := range m.machine.table.claims {
		clone := *c
		claims = append(claims, &clone)
	}
	m.mu.Unlock()

	slices.SortFunc(claims, func(a, b *claim) int { return cmp.Or(cmp.Compare(a.name, b.name), inOrder(a, b)) })
	for i, c := range claims {
		if i == 0 || claims[i-1].name != c.name {
			s.Locks = append(s.Locks, LockStatus{c.name, []Client{}, []Client{}})
		}
		client := Client{cli.Member{Node: v.Members[c.member].Node, PID: c.pid}, "exclusive", c.token}
		if c.shared {
			client.Mode = "shared"
		}
		if l := &s.Locks[len(s.Locks)-1]; c.held {
			l.Holders = append(l.Holders, client)
		} else {
			l.Waiters = append(l.Waiters, client)
		}
	}
	return s
}

func (m *machine) state() string {
	switch {
	case m.view == nil && m.self == view.Member{}:
		return "disconnected"
	case m.view != nil && m.suspendErr != nil:
		return "inquorate"
	case !m.running:
		return "changing"
	case m.decodeErr != nil:
		return "incompatible"
	case !m.table.open:
		return "fencing"
	}
	return "granting"
}

func membersOf(v *view.View) []cli.Member {
	members := []cli.Member{}
	for _, m := range v.Members {
		members = append(members, cli.Member(m.Member))
	}
	return members
}

func processesOf(members []cpg.Member) (list []cli.Member) {
	for _, m := range members {
		list = append(list, cli.Member(m))
	}
	return list
}

func nodesOf(actions []fence.Action) []ipc.NodeID {
	nodes := []ipc.NodeID{}
	for _, a := range actions {
		nodes = append(nodes, a.Node)
	}
	return nodes
}
