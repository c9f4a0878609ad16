package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-corosync/corosync/cpg"
)

const clock = "15:04:05.000000"

// count adds up what a run has exercised.
func (h *History) count(add func(what string, more int) int) {
	for _, s := range h.Sends {
		add(fmt.Sprintf("sends (%s)", s.Result), 1)
		if s.Fragmented && s.Result != NotSent {
			add("sends (fragmented)", 1)
		}
	}
	discarding := map[uint64]bool{}
	for _, c := range h.Clients {
		maps.Copy(discarding, c.Discarding)
		for _, e := range c.Events {
			add(fmt.Sprintf("events (%v)", e.Kind), 1)
			add("unconfirmed at a disconnection", len(e.Pending))
			if e.Unreported {
				add("nodedowns that corosync left unreported", len(e.Left))
			}
		}
	}
	add("rings in which corosync discarded", len(discarding))
}

// timeline lists the whole history in the order of time, one entry a line.
func (h *History) timeline() string {
	type entry struct {
		at   time.Time
		text string
	}
	var entries []entry
	for _, e := range h.Faults {
		entries = append(entries, entry{e.Began, fmt.Sprintf("driver: %v", e.Step)})
	}
	for id, s := range h.Sends {
		entries = append(entries, entry{s.At, fmt.Sprintf("%v: send %v of %d bytes in epochs %d to %d: %s",
			s.Client, id, s.Size, s.First, s.Last, s.Result)})
	}
	for _, c := range h.Clients {
		for _, e := range c.Events {
			entries = append(entries, entry{e.At, fmt.Sprintf("%v: %v", c, e)})
		}
	}
	for node, states := range h.States {
		for _, s := range states {
			entries = append(entries, entry{s.At, fmt.Sprintf("watcher on node %d: %v", node, s)})
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return a.at.Compare(b.at) })
	var b strings.Builder
	for _, e := range entries {
		fmt.Fprintln(&b, e.at.Format(clock), e.text)
	}
	return b.String()
}

func (e Event) String() string {
	switch e.Kind {
	case cpg.Message:
		return fmt.Sprintf("%v from node %d", e.ID, e.From.Node)
	case cpg.Lost:
		return fmt.Sprintf("lost %v", e.ID)
	case cpg.MembersChanged:
		text := fmt.Sprintf("members %v, joined %v, left %v", e.Members, e.Joined, e.Left)
		if e.Unreported {
			text += " (not reported by corosync)"
		}
		return text
	case cpg.RingChanged:
		return fmt.Sprintf("ring %v of %v", e.Ring, e.Nodes)
	case cpg.Disconnected:
		return fmt.Sprintf("disconnected from epoch %d (%v), unconfirmed %v", e.Epoch, e.Err, e.Pending)
	default:
		return fmt.Sprintf("%v in epoch %d", e.Kind, e.Epoch)
	}
}

func (s State) String() string {
	if s.Err != nil {
		return fmt.Sprintf("%v (%v)", s.Status, s.Err)
	}
	return fmt.Sprintf("%v in ring %v of %v", s.Status, s.Ring, s.Members)
}
