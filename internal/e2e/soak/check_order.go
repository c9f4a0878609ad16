package soak

import (
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
)

func (k *checker) checkOnce() {
	type delivery struct {
		node ipc.NodeID
		id   ID
	}
	seen := map[delivery]bool{}
	for _, c := range k.Clients {
		for _, e := range c.Events {
			if d := (delivery{c.Self.Node, e.ID}); e.Kind == cpg.Message {
				if seen[d] {
					k.fail(Once, "%v got %v, which its node had got before", c, e.ID)
				}
				seen[d] = true
			}
		}
	}
}

// checkTotalOrder holds for members that part, too: they may miss messages, but
// never have two of them the other way round.
func (k *checker) checkTotalOrder() {
	for i, p := range k.Clients {
		index := indexByID(p.Events)
		for _, q := range k.Clients[:i] {
			var before ID
			for _, e := range q.Events {
				if at, common := index[e.ID]; common && e.Kind == cpg.Message {
					if at < index[before] {
						k.fail(TotalOrder, "%v got %v before %v, and %v got it after", q, before, e.ID, p)
					}
					before = e.ID
				}
			}
		}
	}
}

// indexByID returns the index of each message among the events.
func indexByID(events []Event) map[ID]int {
	index := map[ID]int{}
	for i, e := range events {
		if e.Kind == cpg.Message {
			index[e.ID] = i
		}
	}
	return index
}
