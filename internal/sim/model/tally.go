package model

import (
	"cmp"

	"github.com/go-corosync/corosync/ipc"
)

// A voter is what a daemon knows of a node that is or was a member.
type voter struct {
	votes, expected uint32
	member          bool
}

// A tally is one daemon's count of the votes.
type tally struct {
	self                ipc.NodeID
	voters              map[ipc.NodeID]*voter
	twoNode, waitForAll bool

	needed   uint32 // for quorum
	quorate  bool
	waiting  bool // for all nodes, under waitForAll
	announce bool // clients are yet to hear of new expected votes
}

// A nodeInfo is what a node says of itself when a ring forms.
type nodeInfo struct {
	voter
	node    ipc.NodeID
	quorate bool // in the ring that it comes from
}

func (t *tally) own() *voter { return t.voters[t.self] }

func (t *tally) nodeInfo() nodeInfo { return nodeInfo{*t.own(), t.self, t.quorate} }

func (t *tally) total() (votes uint32) {
	for _, v := range t.voters {
		if v.member {
			votes += v.votes
		}
	}
	return votes
}

func (t *tally) highestExpected() (votes uint32) {
	for _, v := range t.voters {
		if v.member {
			votes = max(votes, v.expected)
		}
	}
	return votes
}

// neededFor returns the votes that quorum takes if so many are expected.
func (t *tally) neededFor(expected uint32) uint32 {
	members := uint32(0)
	for _, v := range t.voters {
		members += bit(v.member)
	}
	if t.twoNode && members <= 2 {
		return 1
	}
	return max(expected, t.total())/2 + 1
}

// recount decides on quorum. Nodes that come and go never lower the threshold.
// Only a client's request does, or the expected votes of a quorate node at a
// merge.
func (t *tally) recount(mayLower bool) {
	total, own := t.total(), t.own()
	if total > own.expected {
		own.expected, t.announce = total, true
	}
	if needed := t.neededFor(t.highestExpected()); mayLower || t.twoNode || needed > t.needed {
		t.needed = needed
	}
	t.quorate = total >= t.needed && (!t.waiting || total == own.expected)
	t.waiting = t.waitForAll && !t.quorate
}

// merge takes the nodeInfos of a new ring's members. A node without quorum adopts
// the view of one that has it.
func (t *tally) merge(infos []nodeInfo) {
	adopted := false
	for _, info := range infos {
		if info.quorate && !t.quorate {
			t.own().expected, t.waiting, adopted = info.expected, false, true
		}
	}
	expected := t.own().expected
	for _, v := range t.voters {
		v.member = false
	}
	for _, info := range infos {
		if !info.quorate {
			info.expected = expected
		}
		t.voters[info.node] = &voter{info.votes, info.expected, true}
	}
	t.recount(adopted)
}

func (t *tally) allowsExpected(expected uint32, v Version) bool {
	if v == V303 { // 2.4.6 is the later release, and has the new rule
		needed := t.neededFor(cmp.Or(expected, t.highestExpected()))
		return needed >= t.total()/2 && needed <= t.total()
	}
	return expected >= t.total() && (!t.quorate || t.neededFor(expected) <= t.total())
}

func (t *tally) setExpected(expected uint32) {
	for _, v := range t.voters {
		if v.member && expected != 0 {
			v.expected = expected
		}
	}
	t.announce = true
	t.recount(true)
}

// allowsVotes reports whether the members would have quorum if v had these votes.
func (t *tally) allowsVotes(v *voter, votes uint32) bool {
	defer func(before uint32) { v.votes = before }(v.votes)
	v.votes = votes
	return t.neededFor(t.highestExpected()) <= t.total()
}

func (t *tally) setVotes(node ipc.NodeID, votes uint32) {
	if v := t.voters[node]; v != nil {
		v.votes = votes
		t.recount(true)
	}
}

func (t *tally) stopWaiting() {
	t.waiting = false
	t.recount(false)
}
