package control

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
)

// A Status is what the subcommand status prints as JSON.
type Status struct {
	Services    []ServiceStatus `json:"services"`
	Nodes       []NodeStatus    `json:"nodes"`
	Maintenance bool            `json:"maintenance,omitzero"`
}

// A ServiceStatus says where a service runs, and what is wrong with it.
type ServiceStatus struct {
	Name  string     `json:"name"`
	State string     `json:"state"`
	Node  ipc.NodeID `json:"node,omitzero"`
	// Token is a string in JSON, where a large number would lose digits.
	Token uint64 `json:"token,omitzero,string"`
	// Standby is in the order in which the nodes would take over.
	Standby []ipc.NodeID `json:"standby"`
	Fencing []ipc.NodeID `json:"fencing"`
	// Blocked are the nodes on which a stop has failed.
	Blocked []ipc.NodeID `json:"blocked,omitzero"`
	// Error says why it does not run.
	Error string `json:"error,omitzero"`
	// Failures are those that each node remembers, and Unable the nodes that cannot take it.
	Failures []Problem `json:"failures,omitzero"`
	Unable   []Problem `json:"unable,omitzero"`
	// Unprotected is set if the operator has said that a double run does no harm.
	Unprotected bool `json:"unprotected,omitzero"`

	well bool
}

// A Problem is what is wrong with a service on one node.
type Problem struct {
	Node  ipc.NodeID `json:"node"`
	Count int        `json:"count,omitzero"`
	Error string     `json:"error"`
}

// A NodeStatus says whether a node takes part, and what protects it.
type NodeStatus struct {
	ID         ipc.NodeID `json:"id"`
	Name       string     `json:"name"`
	State      string     `json:"state"`
	Protection string     `json:"protection,omitzero"`
	Error      string     `json:"error,omitzero"`

	well bool
}

func (c *client) serviceStatus(name string, p *policy.Placement) ServiceStatus {
	space := c.lock()
	s := ServiceStatus{Name: name, Standby: []ipc.NodeID{}, Fencing: append([]ipc.NodeID{}, space.Fencing...)}
	p = cmp.Or(p, new(policy.Placement))
	var holder *policy.Report
	for _, r := range c.reports() {
		theirs, node := r.Services[name], r.Member.Node
		if theirs.Token > s.Token || s.Token == 0 && theirs.State == policy.Unmanaged {
			holder, s.Node, s.Token = r, node, theirs.Token
		}
		if theirs.State == policy.Blocked {
			s.Blocked = append(s.Blocked, node)
		}
		if theirs.Failures > 0 {
			s.Failures = append(s.Failures, Problem{node, theirs.Failures, theirs.Failure})
		}
		if why := p.Passed[r.Member]; why != "" && why != policy.NotListed && why != policy.Drained && !strings.HasPrefix(why, policy.Avoided) && !theirs.Paused {
			s.Unable = append(s.Unable, Problem{Node: node, Error: why})
		}
		s.Unprotected = s.Unprotected || theirs.State != "" && r.Protection == "none"
	}
	for _, m := range append([]cpg.Member{p.Target}, p.Standby...) {
		if m.Node != 0 && m.Node != s.Node && !slices.Contains(s.Standby, m.Node) {
			s.Standby = append(s.Standby, m.Node)
		}
	}
	switch absent := c.unaccountedFor(name); {
	case holder != nil && slices.Contains(c.silent, holder.Member):
		s.State = "unknown"
	case holder != nil:
		theirs := holder.Services[name]
		if s.State = string(theirs.State); theirs.State == policy.Waiting || theirs.State == policy.Probing {
			s.State = string(policy.Starting)
		}
		s.well = theirs.State == policy.Running && (s.Failures == nil || theirs.Stable)
	case absent != 0:
		s.State, s.Error = "unknown", cmp.Or(p.Wait, "it may be running on "+c.Nodes.Label(absent)+", where no failover answers")
	case c.Settings[policy.Disable(name)].On:
		s.State, s.well = "disabled", true
	case c.Settings[policy.Maintenance].On:
		s.State = "stopped"
	case strings.HasPrefix(p.Why, policy.OlderRelease):
		s.State, s.Error = lock.StateIncompatible.String(), p.Why
	case space.State != lock.StateGranting.String():
		s.State, s.Error = space.State, cmp.Or(space.Problem, p.Wait)
	default:
		s.State, s.Error = "stopped", cmp.Or(p.Wait, p.Why)
		if with := c.rules(name).With; s.Error == "" && with != "" {
			s.Error = "it starts after " + with
		}
		s.well = p.Root != name && c.isDisabled(name)
	}
	if s.State == string(policy.Unmanaged) && (c.Settings[policy.Disable(name)].On || c.Settings[policy.Drain(s.Node)].On) {
		s.Error = "it is disabled or its node is drained, so it stops when maintenance ends"
	}
	s.well = s.well && s.Blocked == nil && s.Unable == nil
	return s
}

// isDisabled reports whether a service is, or one that it is with.
func (c *client) isDisabled(name string) bool {
	for range len(c.names()) {
		if name == "" || c.Settings[policy.Disable(name)].On {
			break
		}
		name = c.rules(name).With
	}
	return c.Settings[policy.Disable(name)].On
}

// rules returns some daemon's report on a service.
func (c *client) rules(name string) (s policy.Service) {
	for _, r := range c.reports() {
		if theirs, ok := r.Services[name]; ok && (s.State == "" || theirs.Token != 0) {
			s = theirs
		}
	}
	return s
}

func (c *client) nodeStatus(id ipc.NodeID, needed bool) NodeStatus {
	n := NodeStatus{ID: id, Name: c.Nodes.Label(id), State: "offline"}
	var protections []string
	for _, r := range c.reports() {
		if r.Member.Node != id {
			continue
		}
		if !slices.Contains(protections, r.Protection) {
			protections = append(protections, r.Protection)
		}
		switch n.Error = cmp.Or(n.Error, r.Unable); {
		case n.State != "offline" && n.State != "online": // Of several processes, one that is unwell counts.
		case slices.Contains(c.silent, r.Member):
			n.State = "unknown"
		case r.Released:
			n.State = "maintenance"
		case r.Online == nil, r.State == lock.StateFailing.String():
			n.State, n.Error = r.State, cmp.Or(n.Error, r.Problem)
		default:
			n.State = "online"
		}
	}
	n.well = n.Error == "" && (n.State == "online" || n.State == "offline" && !needed)
	if slices.Contains(c.lock().Fencing, id) {
		n.State, n.well = "fencing", false
		n.Error = "it must be fenced; if history shows that this fails, correct the fence and reload, or switch the node off and run confirm-fenced"
	} else if c.Settings[policy.Drain(id)].On && n.State == "online" {
		n.State = "drained"
	}
	n.Protection = strings.Join(protections, ", ")
	return n
}

func (c *client) status() (s Status, well bool) {
	s = Status{Services: []ServiceStatus{}, Maintenance: c.Settings[policy.Maintenance].On}
	plan, needed := policy.Decide(&c.View), map[ipc.NodeID]bool{}
	well = !s.Maintenance
	for _, name := range c.names() {
		s.Services = append(s.Services, c.serviceStatus(name, plan[name]))
		well = well && s.Services[len(s.Services)-1].well
		rules := c.rules(name)
		for _, n := range c.Nodes {
			needed[n.ID] = needed[n.ID] || rules.MayRunOn(c.Nodes, n.ID)
		}
	}
	for _, n := range c.Nodes {
		s.Nodes = append(s.Nodes, c.nodeStatus(n.ID, needed[n.ID]))
		well = well && s.Nodes[len(s.Nodes)-1].well
	}
	return s, well
}

// printAll prints all services and nodes, and reports whether all is well.
func (c *client) printAll() (well bool, _ error) {
	s, well := c.status()
	if c.env.JSON {
		return well, cli.PrintJSON(s)
	}
	var text, notes strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SERVICE\tSTATE\tNODE\tSTANDBY")
	for _, service := range s.Services {
		node := "-"
		if service.Node != 0 {
			node = c.label(service.Node)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", cli.Escape(service.Name), service.State, node, cmp.Or(c.labels(service.Standby), "-"))
		for _, problem := range c.problems(service) {
			fmt.Fprintf(&notes, "%s: %s\n", cli.Escape(service.Name), problem)
		}
	}
	fmt.Fprintln(table, "\nNODE\tSTATE\tPROTECTION")
	for _, n := range s.Nodes {
		fmt.Fprintf(table, "%s\t%s\t%s\n", cli.Escape(n.Name), n.State, cli.Escape(cmp.Or(n.Protection, "-")))
		if n.Error != "" {
			fmt.Fprintf(&notes, "%s: %s\n", cli.Escape(n.Name), cli.Escape(n.Error))
		}
	}
	_ = table.Flush() // It writes to memory.
	if s.Maintenance {
		notes.WriteString("Maintenance is on, so nothing is started, stopped, checked or fenced.\n")
	}
	if slices.ContainsFunc(s.Services, func(s ServiceStatus) bool { return s.Unprotected }) {
		notes.WriteString("With the protection \"none\", a service whose stop fails or is slow can run twice.\n")
	}
	if notes.Len() > 0 {
		text.WriteString("\n" + notes.String())
	}
	return well, cli.Printf("%s", text.String())
}

// printOne prints the status of one service.
func (c *client) printOne(name string) error {
	s := c.serviceStatus(name, policy.Decide(&c.View)[name])
	if c.env.JSON {
		return cli.PrintJSON(s)
	}
	var text strings.Builder
	line := func(title, value string) {
		if value != "" {
			fmt.Fprintf(&text, "%-8s %s\n", title+":", value)
		}
	}
	line("name", cli.Escape(s.Name))
	line("state", s.State)
	for _, problem := range c.problems(s) {
		line("error", problem)
	}
	if s.Node != 0 {
		line("node", c.label(s.Node))
	}
	if s.Token != 0 {
		line("token", fmt.Sprint(s.Token))
	}
	line("standby", c.labels(s.Standby))
	line("fencing", c.labels(s.Fencing))
	line("blocked", c.labels(s.Blocked))
	if s.Unprotected {
		line("note", "it has no watchdog and no fence, so it can run twice if a stop fails or is slow")
	}
	return cli.Printf("%s", text.String())
}

func (c *client) problems(s ServiceStatus) (lines []string) {
	if s.Error != "" {
		lines = append(lines, cli.Escape(s.Error))
	}
	for _, p := range s.Failures {
		times := "once"
		if p.Count > 1 {
			times = fmt.Sprint(p.Count, " times")
		}
		lines = append(lines, fmt.Sprintf("failed %s on %s: %s", times, c.label(p.Node), cli.Escape(p.Error)))
	}
	for _, p := range s.Unable {
		lines = append(lines, fmt.Sprintf("%s cannot take it: %s", c.label(p.Node), cli.Escape(p.Error)))
	}
	return lines
}

func (c *client) labels(nodes []ipc.NodeID) string {
	labels := make([]string, len(nodes))
	for i, node := range nodes {
		labels[i] = c.label(node)
	}
	return strings.Join(labels, " ")
}
