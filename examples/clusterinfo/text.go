package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

const unknown = "unknown"

// text returns the report for people: a summary, the nodes, and the groups.
func (r report) text(now time.Time) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	r.writeSummary(w, now)
	r.writeNodes(w)
	r.writeGroups(w)
	_ = w.Flush() // into memory
	return b.String()
}

func (r report) label(id ipc.NodeID) string { return cli.Escape(r.facts.nodes.Label(id)) }

func (r report) writeSummary(w io.Writer, now time.Time) {
	local, ring := unknown, unknown
	if r.Local != 0 {
		local = r.label(r.Local)
	}
	if id, members := r.facts.members(); members != nil {
		ring = id.String()
	}
	if r.Cluster != "" {
		fmt.Fprintf(w, "Cluster:\t%s\n", cli.Escape(r.Cluster))
	}
	fmt.Fprintf(w, "Local node:\t%s\nCorosync:\t%v\nRing:\t%s\nQuorum:\t%s\n", local, r.facts.version, ring, r.quorum())
	if options := r.flags() & (votequorum.DeviceRegistered - 1) &^ votequorum.Quorate; options != 0 {
		fmt.Fprintf(w, "Options:\t%v\n", options)
	}
	if r.Device != nil {
		fmt.Fprintf(w, "Device:\t%s\n", r.Device.text())
	}
	if missing := r.missing(); missing != nil {
		fmt.Fprintf(w, "Missing:\t%s\n", strings.Join(missing, ", "))
	}
	for _, n := range r.Nodes {
		if n.Unlisted {
			fmt.Fprintf(w, "Unlisted:\tnode %d runs, but is NOT IN THE NODE LIST of this node's corosync.conf\n", n.ID)
		}
	}
	fmt.Fprintf(w, "Scheduling:\t%s\n", r.scheduling(now))
}

func count(n uint32, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func (r report) quorum() string {
	switch {
	case r.NoProvider:
		return "no provider is configured"
	case r.Quorum == nil:
		return unknown
	}
	votes := fmt.Sprintf("%d of %s, %d needed", *r.TotalVotes, count(*r.ExpectedVotes, "vote"), *r.Quorum)
	switch {
	case r.Changing:
		return "UNDECIDED, a membership change is under way: " + votes
	case r.Quorate == nil:
		return unknown + ": " + votes
	case *r.Quorate:
		return "quorate: " + votes
	case *r.TotalVotes < *r.Quorum:
		return fmt.Sprintf("INQUORATE: %s, %d short", votes, *r.Quorum-*r.TotalVotes)
	case r.flags().Has(votequorum.WaitForAll):
		return "INQUORATE until all nodes have been seen: " + votes
	}
	return "INQUORATE: " + votes
}

func (d *device) text() string {
	state := d.State
	if state != voting {
		state = strings.ToUpper(state)
	}
	return fmt.Sprintf("%s (%s), %s", cmp.Or(cli.Escape(d.Name), "configured"), count(d.Votes, "vote"), state)
}

func (r report) missing() (nodes []string) {
	for _, n := range r.Nodes {
		if n.Member == nil || *n.Member {
			continue
		}
		text := r.label(n.ID)
		if n.Votes != nil {
			text += " (" + count(*n.Votes, "vote") + ")"
		}
		nodes = append(nodes, text)
	}
	return nodes
}

func (r report) scheduling(now time.Time) string {
	misses := r.facts.misses
	switch {
	case misses == nil:
		return unknown
	case len(misses) == 0:
		return "no pause on record"
	}
	last := misses[0]
	return fmt.Sprintf("corosync was NOT SCHEDULED for %v, %v ago (%s on record)",
		last.Delay.Round(time.Millisecond), now.Sub(last.At).Round(time.Second), count(uint32(len(misses)), "pause"))
}

func (r report) writeNodes(w io.Writer) {
	if r.Nodes == nil {
		return
	}
	fmt.Fprintln(w, "\nID\tNAME\tMEMBER\tVOTES\tADDRESSES\tLINKS")
	for _, n := range r.Nodes {
		member, votes := "-", "-"
		if n.Member != nil {
			member = map[bool]string{true: "yes", false: "NO"}[*n.Member]
		}
		if n.Votes != nil {
			votes = fmt.Sprint(*n.Votes)
		}
		var links []string
		for _, l := range n.Links {
			links = append(links, fmt.Sprintf("%d %s", l.Link, map[bool]string{true: "up", false: "DOWN"}[l.Connected]))
		}
		if n.ID == r.Local {
			links = []string{"local"}
		}
		fmt.Fprintf(w, "%d\t%s\t%s\t%s\t%s\t%s\n", n.ID, r.label(n.ID), member, votes, cli.Escape(cell(n.Addresses)), cell(links))
	}
}

func cell(items []string) string {
	if len(items) == 0 {
		return "-"
	}
	return strings.Join(items, ", ")
}

func (r report) writeGroups(w io.Writer) {
	switch {
	case r.Groups == nil:
		fmt.Fprintln(w, "\nGroups: "+unknown)
	case len(r.Groups) == 0:
		fmt.Fprintln(w, "\nGroups: none")
	default:
		fmt.Fprintln(w, "\nGROUP\tMEMBERS")
	}
	for _, g := range r.Groups {
		var members []string
		for _, m := range g.Members {
			members = append(members, fmt.Sprintf("%s/%d", r.label(m.Node), m.PID))
		}
		fmt.Fprintf(w, "%s\t%s\n", cli.FormatGroup(g.Name), cell(members))
	}
}
