package campaign

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
)

// departure matches the ring's number and the nodes that have left in a daemon's
// line about a new ring.
var departure = regexp.MustCompile(`A new membership \(\w+\.(\w+)\) was formed\. Members.* left:([ \d]+)`)

// departures returns the nodes that a daemon's log has leaving, by ring number.
func departures(log string) map[uint64][]ipc.NodeID {
	left := map[uint64][]ipc.NodeID{}
	for _, m := range departure.FindAllStringSubmatch(log, -1) {
		seq, _ := strconv.ParseUint(m[1], 16, 64) // 0 excuses nothing
		for field := range strings.FieldsSeq(m[2]) {
			node, _ := strconv.ParseUint(field, 10, 32)
			left[seq] = append(left[seq], ipc.NodeID(node))
		}
	}
	return left
}

// Reveal adds the changes that corosync has concealed from a client, going by
// the log of its daemon.
//
// Corosync reports nodedown when it has synchronised a ring, and only for the
// nodes that are missing from that ring's transitional membership. If a node
// leaves and comes back within rings whose synchronisation is cut short by the
// next, no member is told. It then seems to have stayed, though it has missed
// messages and may have been restarted. Only the daemon's log shows the truth.
func (c *Client) Reveal(log string) {
	left := departures(log)
	var (
		events  []Event
		ring    ipc.RingID
		members []cpg.Member
		merged  []cpg.Change
	)
	for _, e := range c.Events {
		switch e.Kind {
		case cpg.Connected:
			ring = ipc.RingID{}
		case cpg.MembersChanged:
			members, merged = e.Members, append(merged, e.Joined...)
		case cpg.RingChanged:
			for _, m := range members {
				told := slices.Contains(merged, cpg.Change{Member: m, Reason: cpg.ReasonNodeUp})
				if ring.Seq != 0 && !told && leftBetween(left, m.Node, ring.Seq, e.Ring.Seq) {
					events = append(events, downAndUp(e, m, members)...)
				}
			}
			ring, merged = e.Ring, nil
		}
		events = append(events, e)
	}
	c.Events = events
}

// leftBetween looks only at the rings strictly between two that were announced.
func leftBetween(left map[uint64][]ipc.NodeID, node ipc.NodeID, from, to uint64) bool {
	for seq, nodes := range left {
		if from < seq && seq < to && slices.Contains(nodes, node) {
			return true
		}
	}
	return false
}

func downAndUp(ring Event, m cpg.Member, members []cpg.Member) []Event {
	down := Event{Event: cpg.Event{Kind: cpg.MembersChanged, Epoch: ring.Epoch}, At: ring.At, Concealed: true}
	up := down
	down.Members = slices.DeleteFunc(slices.Clone(members), func(other cpg.Member) bool { return other == m })
	down.Left = []cpg.Change{{Member: m, Reason: cpg.ReasonNodeDown}}
	up.Members, up.Joined = members, []cpg.Change{{Member: m, Reason: cpg.ReasonNodeUp}}
	return []Event{down, up}
}
