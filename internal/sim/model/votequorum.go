package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

var voteRequests = []request{
	0: {serve: (*Client).getInfo, size: 24},
	1: {serve: (*Client).setExpected, size: 24},
	2: {serve: (*Client).setVotes, size: 24},
	3: {serve: (*Client).trackVotes, size: 32},
	4: {serve: (*Client).untrackVotes},
	9: {}, // 5 to 9 are for the quorum device
}

// voteStatus is the reply to every request but the one for information.
const voteStatus = 0

// configuredVotes reads this node's votes and the cluster's from the map.
func (d *daemon) configuredVotes() (own voter) {
	for position, n := range d.config.nodes {
		votes := d.number(fmt.Sprintf("%s%d.quorum_votes", nodePrefix, position), 1)
		own.expected += votes
		if n.id == d.id {
			own.votes = votes
		}
	}
	own.expected = cmp.Or(d.number("quorum.expected_votes", 0), own.expected)
	return own
}

func (d *daemon) readVotingRules() {
	d.votes.twoNode = d.number("quorum.two_node", 0) != 0
	d.votes.waitForAll = d.number("quorum.wait_for_all", bit(d.votes.twoNode)) != 0
}

func (d *daemon) startVoting() {
	own := d.configuredVotes()
	d.votes = &tally{self: d.id, voters: map[ipc.NodeID]*voter{d.id: &own}}
	d.readVotingRules()
	d.votes.waiting = d.votes.waitForAll
}

// rereadVotes follows a reload, or a write to one of the quorum keys.
func (d *daemon) rereadVotes() {
	if d.votes == nil {
		return
	}
	d.readVotingRules()
	d.votes.waiting = d.votes.waiting && d.votes.waitForAll
	before, after := *d.votes.own(), d.configuredVotes()
	d.changeRingVotes(func(t *tally) {
		if after.expected != before.expected {
			t.setExpected(after.expected)
		}
		t.setVotes(d.id, after.votes)
	})
}

func (v *voter) state() uint32 {
	const member, dead = 1, 2
	if v.member {
		return member
	}
	return dead
}

func (c *Client) getInfo(r *wire.Reader) {
	const nodeAt, reply, size, fieldsAt, twoNode, quorate, waitForAll = 16, 1, 320, 24, 1, 2, 4
	t, id := c.d.votes, cmp.Or(ipc.NodeID(r.U32(nodeAt)), c.d.id)
	v := t.voters[id]
	if v == nil {
		c.status(reply, ipc.CodeNotExist)
		return
	}
	flags := twoNode*bit(t.twoNode) | quorate*bit(t.quorate) | waitForAll*bit(t.waitForAll)
	m := newMessage(reply, size)
	for i, field := range []uint32{uint32(id), v.state(), v.votes, v.expected, t.highestExpected(), t.total(), t.needed, flags} {
		m.PutU32(fieldsAt+4*i, field)
	}
	c.reply(m)
}

func (c *Client) setExpected(r *wire.Reader) {
	const votesAt = 16
	expected := r.U32(votesAt)
	if !c.d.votes.allowsExpected(expected, c.d.version) {
		c.status(voteStatus, ipc.CodeInvalidParam)
		return
	}
	c.status(voteStatus, ipc.CodeOK)
	c.d.changeRingVotes(func(t *tally) { t.setExpected(expected) })
}

func (c *Client) setVotes(r *wire.Reader) {
	const votesAt, nodeAt, device = 16, 20, 0
	votes, id := r.U32(votesAt), ipc.NodeID(r.U32(nodeAt))
	switch v := c.d.votes.voters[id]; {
	case id == device:
		c.status(voteStatus, ipc.CodeNotSupported)
	case v == nil:
		c.status(voteStatus, ipc.CodeNameNotFound)
	case !c.d.votes.allowsVotes(v, votes):
		c.status(voteStatus, ipc.CodeInvalidParam)
	default:
		c.status(voteStatus, ipc.CodeOK)
		c.d.changeRingVotes(func(t *tally) { t.setVotes(id, votes) })
	}
}

func (c *Client) trackVotes(r *wire.Reader) {
	const contextAt, flagsAt = 16, 24
	present, code := c.quorum.track(r.U32(flagsAt))
	if code == ipc.CodeOK {
		c.quorum.context = r.U64(contextAt)
	}
	if present {
		c.sendVoteRing()
		c.sendVoters()
	}
	c.status(voteStatus, code)
}

func (c *Client) untrackVotes(*wire.Reader) {
	code := ipc.CodeOK
	if !c.quorum.tracking {
		code = ipc.CodeNotExist
	}
	c.quorum.tracking = false
	c.status(voteStatus, code)
}

func (c *Client) sendVoteRing() {
	const event, contextAt, nodeAt, seqAt, countAt, membersAt = 5, 24, 32, 40, 48, 56
	m := newMessage(event, membersAt+4*len(c.d.members))
	m.PutU64(contextAt, c.quorum.context)
	m.PutU32(nodeAt, uint32(c.d.ring.Node))
	m.PutU64(seqAt, c.d.ring.Seq)
	m.PutU32(countAt, uint32(len(c.d.members)))
	putNodes(m, membersAt, ids(c.d.members))
	c.event(m)
}

func (c *Client) sendVoters() {
	const event, quorateAt, contextAt, countAt, listAt, entrySize = 3, 24, 32, 40, 48, 8
	t := c.d.votes
	m := newMessage(event, listAt+entrySize*len(t.voters))
	m.PutU32(quorateAt, bit(t.quorate))
	m.PutU64(contextAt, c.quorum.context)
	m.PutU32(countAt, uint32(len(t.voters)))
	for i, id := range slices.Sorted(maps.Keys(t.voters)) {
		m.PutU32(listAt+i*entrySize, uint32(id))
		m.PutU32(listAt+i*entrySize+4, t.voters[id].state())
	}
	c.event(m)
}

func (c *Client) sendExpected() {
	const event, size, contextAt, votesAt = 4, 40, 24, 32
	m := newMessage(event, size)
	m.PutU64(contextAt, c.quorum.context)
	m.PutU32(votesAt, c.d.votes.own().expected)
	c.event(m)
}
