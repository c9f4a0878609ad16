package soak

import (
	"maps"
	"slices"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
)

// A segment is what one client saw of one ring.
type segment struct {
	client *Client
	ring   ipc.RingID
	// events each have Members set to the membership at that time, also the messages.
	events []Event
	index  map[ID]int

	// whole is set if the client was a member when the ring began.
	whole bool
	// received holds the members from which the client had received a message when
	// the ring began, counted from when each last joined.
	received map[cpg.Member]bool

	// next is the ring that the client went on to, if its epoch lasted, and kept
	// are the members that came along.
	next ipc.RingID
	kept map[cpg.Member]bool
}

// segments cuts one epoch of a client at each RingChanged.
func segments(c *Client, epoch []Event) (all []*segment) {
	var members []cpg.Member
	received, merged := map[cpg.Member]bool{}, map[cpg.Member]bool{}
	s := new(segment) // for what precedes the first ring
	for _, e := range epoch {
		switch e.Kind {
		case cpg.RingChanged:
			s.next, s.kept = e.Ring, setOf(members)
			maps.DeleteFunc(s.kept, func(m cpg.Member, _ bool) bool { return merged[m] })
			s = &segment{client: c, ring: e.Ring, whole: len(all) > 0, received: maps.Clone(received)}
			all = append(all, s)
			clear(merged)
		case cpg.MembersChanged:
			members = e.Members
			for _, change := range e.Joined {
				merged[change.Member] = change.Reason == cpg.ReasonNodeUp
				delete(received, change.Member)
			}
			s.events = append(s.events, e)
		case cpg.Message:
			e.Members, received[e.From] = members, true
			s.events = append(s.events, e)
		}
	}
	for _, s := range all {
		s.index = indexByID(s.events)
	}
	return all
}

func (k *checker) checkAgreement() {
	var all []*segment
	for _, c := range k.Clients {
		for _, epoch := range c.epochs() {
			all = append(all, segments(c, epoch)...)
		}
	}
	firstSeen := map[ID]*segment{}
	for _, p := range all {
		for id := range p.index {
			if q := firstSeen[id]; q == nil {
				firstSeen[id] = p
			} else if q.ring != p.ring {
				k.fail(Agreement, "%v got %v in ring %v, and %v in ring %v", p.client, id, p.ring, q.client, q.ring)
			}
		}
		for _, q := range all {
			if p != q && p.ring == q.ring && p.client.Group == q.client.Group {
				k.checkMissing(p, q)
			}
		}
	}
}

// checkMissing looks for messages that p got and q should have got. Extended
// virtual synchrony lets q miss some at the end of a ring, and still be given
// later ones from the nodes that it stays with. So unless p and q go on together,
// q may miss the last messages of a member that it parts from.
func (k *checker) checkMissing(p, q *segment) {
	together := p.next == q.next && p.kept[q.client.Self] && q.kept[p.client.Self]
	received := maps.Clone(q.received)
	at := -1 // in q, of the latest common message
	for _, e := range expectedEvents(p, q, together) {
		if e.Kind != cpg.Message {
			continue
		}
		switch i, got := q.index[e.ID]; {
		case got:
			at = i
			if together && !p.discards() && !q.discards() && !slices.Equal(e.Members, q.events[i].Members) {
				k.fail(Agreement, "%v got %v among the members %v, and %v among %v", p.client, e.ID, e.Members, q.client, q.events[i].Members)
			}
		case q.discards() && !received[e.From]:
			continue
		case k.Sends[e.ID].Fragmented && !received[e.From]: // it may have been begun before q met its sender
		case !together && !q.kept[e.From] && !hasEventFrom(q.events[at+1:], e.From):
		default:
			k.fail(Agreement, "in ring %v, %v got %v of %d bytes at %s, and %v did not",
				p.ring, p.client, e.ID, k.Sends[e.ID].Size, e.At.Format(clock), q.client)
		}
		received[e.From] = true
	}
}

// expectedEvents returns those of p's events during which q is known to be a member.
func expectedEvents(p, q *segment, together bool) []Event {
	first, end := len(p.events), 0
	for i, e := range p.events {
		if _, common := q.index[e.ID]; common {
			first, end = min(first, i), i+1
		}
	}
	if together {
		end = len(p.events)
	}
	if q.whole {
		return p.events[:end]
	}
	for i, e := range slices.Backward(p.events[:first]) {
		if slices.Contains(e.Joined, cpg.Change{Member: q.client.Self, Reason: cpg.ReasonJoin}) {
			first = i
			break
		}
	}
	return p.events[min(first, end):end]
}

// hasEventFrom reports whether the events hold a message or a leave of a member.
func hasEventFrom(events []Event, m cpg.Member) bool {
	return slices.ContainsFunc(events, func(e Event) bool {
		return e.From == m || slices.Contains(e.Left, cpg.Change{Member: m, Reason: cpg.ReasonLeave})
	})
}
