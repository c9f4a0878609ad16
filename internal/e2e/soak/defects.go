package soak

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
)

// Corosync 3.1.7 breaks virtual synchrony in two ways that no client can see.
// The checker excuses each only where the daemon's own log shows it.

// newRing matches a daemon's line about a new ring, its number and the nodes
// that have left.
var newRing = regexp.MustCompile(`A new membership \(\w+\.(\w+)\) was formed\. Members(?:.* left:([ \d]+))?`)

// discarding is in a line of the TOTEM subsystem's debug log.
const discarding = "fragmented continuation"

// ApplyDaemonLog adds to a client what the log of its daemon shows.
func (c *Client) ApplyDaemonLog(log string) {
	left := map[uint64][]ipc.NodeID{}
	c.Discarding = map[uint64]bool{}
	var seq uint64
	for line := range strings.Lines(log) {
		if strings.Contains(line, discarding) {
			c.Discarding[seq] = true
		} else if m := newRing.FindStringSubmatch(line); m != nil {
			seq, _ = strconv.ParseUint(m[1], 16, 64) // 0 excuses nothing
			for field := range strings.FieldsSeq(m[2]) {
				node, _ := strconv.ParseUint(field, 10, 32)
				left[seq] = append(left[seq], ipc.NodeID(node))
			}
		}
	}
	c.addUnreported(left)
}

// discards reports whether a segment's daemon has thrown away a backlog.
//
// Corosync packs messages into frames, and one message can span several. If the
// first frame that a node gets from a newly merged one continues a message, it
// drops that frame and all up to the next that ends with a whole message. So it
// misses the start of what that node sends in the ring, small messages and joins
// too, while the sender's side delivers them after the nodeup.
func (s *segment) discards() bool { return s.client.Discarding[s.ring.Seq] }

// addUnreported adds the changes that corosync has not told a client, given the
// nodes that left by ring number.
//
// Corosync reports nodedown when it has synchronised a ring, and only for the
// nodes that are missing from that ring's transitional membership. If a node
// leaves and comes back within rings whose synchronisation is cut short by the
// next, no member is told. It then seems to have stayed, though it has missed
// messages and may have been restarted.
func (c *Client) addUnreported(left map[uint64][]ipc.NodeID) {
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
	down := Event{Event: cpg.Event{Kind: cpg.MembersChanged, Epoch: ring.Epoch}, At: ring.At, Unreported: true}
	up := down
	down.Members = slices.DeleteFunc(slices.Clone(members), func(other cpg.Member) bool { return other == m })
	down.Left = []cpg.Change{{Member: m, Reason: cpg.ReasonNodeDown}}
	up.Members, up.Joined = members, []cpg.Change{{Member: m, Reason: cpg.ReasonNodeUp}}
	return []Event{down, up}
}
