package model

import (
	"slices"

	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

var quorumRequests = []request{
	0: {serve: (*Client).getQuorate},
	1: {serve: (*Client).trackQuorum, size: 24},
	2: {serve: (*Client).untrackQuorum},
	3: {serve: (*Client).getType},
	4: {serve: (*Client).setModel, size: 24, since: V312},
}

type quorumClient struct {
	tracking  bool
	nodeLists bool   // quorum's model 1
	context   uint64 // votequorum's
}

// track takes the flags of a track-start, and reports whether they ask for the
// present state.
func (q *quorumClient) track(flags uint32) (present bool, code ipc.Code) {
	const current, changes, changesOnly = 1, 2, 4
	present = flags&(current|changes) != 0
	if q.tracking {
		return present, ipc.CodeExist
	}
	q.tracking = flags&(changes|changesOnly) != 0
	return present, ipc.CodeOK
}

func (d *daemon) quorate() bool { return d.votes == nil || d.votes.quorate }

func (c *Client) getQuorate(*wire.Reader) {
	const reply = 0
	c.replyNumber(reply, bit(c.d.quorate()))
}

func (c *Client) getType(*wire.Reader) {
	const reply = 4
	c.replyNumber(reply, bit(c.d.votes != nil))
}

func (c *Client) setModel(r *wire.Reader) {
	const modelAt, reply = 16, 5
	if r.U32(modelAt) > 1 {
		c.status(reply, ipc.CodeInvalidParam)
		return
	}
	c.quorum.nodeLists = r.U32(modelAt) == 1
	c.replyNumber(reply, bit(c.d.votes != nil))
}

func (c *Client) trackQuorum(r *wire.Reader) {
	const flagsAt, reply = 16, 1
	present, code := c.quorum.track(r.U32(flagsAt))
	if present {
		c.sendNodeList(transition{})
		c.sendVerdict()
	}
	c.status(reply, code)
}

func (c *Client) untrackQuorum(*wire.Reader) {
	const reply = 2
	c.quorum.tracking = false
	c.status(reply, ipc.CodeOK)
}

func (c *Client) sendNodeList(t transition) {
	const event, size, nodeAt, seqAt, membersAt, joinedAt, leftAt, listsAt = 7, 64, 24, 32, 40, 48, 56, 60
	if !c.quorum.nodeLists {
		return
	}
	lists := ids(slices.Concat(c.d.members, t.joined, t.left))
	m := newMessage(event, size+4*len(lists))
	m.PutU32(nodeAt, uint32(c.d.ring.Node))
	m.PutU64(seqAt, c.d.ring.Seq)
	m.PutU32(membersAt, uint32(len(c.d.members)))
	m.PutU32(joinedAt, uint32(len(t.joined)))
	m.PutU32(leftAt, uint32(len(t.left)))
	putNodes(m, listsAt, lists)
	c.event(m)
}

func (c *Client) sendVerdict() {
	const quorateAt, nodeAt = 24, 32
	ring, members := c.d.ring, ids(c.d.members)
	if c.d.votes == nil { // the verdict is the provider's
		ring, members = ipc.RingID{}, nil
	}
	event, seqAt := int32(3), 32
	if c.quorum.nodeLists {
		event, seqAt = 6, 40
	}
	countAt, membersAt, size := seqAt+8, seqAt+12, seqAt+16
	m := newMessage(event, size+4*len(members))
	m.PutU32(quorateAt, bit(c.d.quorate()))
	if c.quorum.nodeLists {
		m.PutU32(nodeAt, uint32(ring.Node))
	}
	m.PutU64(seqAt, ring.Seq)
	m.PutU32(countAt, uint32(len(members)))
	putNodes(m, membersAt, members)
	c.event(m)
}

// notifyTrackers calls send for each client of a service that is tracking.
func (d *daemon) notifyTrackers(service Service, send func(*Client)) {
	for c := range d.clientsOf(service) {
		if c.quorum.tracking {
			send(c)
		}
	}
}

// HoldVerdict keeps each new ring that has this node waiting for its verdict, as a
// quorum device does that has not polled yet. Without a provider it does nothing.
func (n *Node) HoldVerdict(hold bool) {
	n.logf("holding the verdict: %t", hold)
	n.daemon.holdVerdict = hold
	n.cluster.regroup()
}

// Syncing reports whether the daemon's ring still waits for its verdict.
func (n *Node) Syncing() bool { return n.daemon.syncing }

// syncQuorum announces a new ring, and counts its votes.
func (d *daemon) syncQuorum(t transition, infos []nodeInfo) {
	d.notifyTrackers(Quorum, func(c *Client) { c.sendNodeList(t) })
	if d.votes != nil {
		d.notifyTrackers(VoteQuorum, (*Client).sendVoteRing)
		d.changeVotes(func(t *tally) { t.merge(infos) })
	}
}

// changeVotes applies a change to the tally, and tells clients what came of it.
func (d *daemon) changeVotes(change func(*tally)) {
	t := d.votes
	wasQuorate := t.quorate
	change(t)
	if t.announce {
		t.announce = false
		d.notifyTrackers(VoteQuorum, (*Client).sendExpected)
	}
	d.publishVotes()
	if !d.syncing && t.quorate != wasQuorate {
		d.announceVerdict()
	}
}

// announceVerdict tells the trackers whether the ring is quorate. Only a provider
// does that.
func (d *daemon) announceVerdict() {
	if t := d.votes; t != nil {
		d.logf("%d votes of %d needed; quorate: %t", t.total(), t.needed, t.quorate)
		d.notifyTrackers(Quorum, (*Client).sendVerdict)
		d.notifyTrackers(VoteQuorum, (*Client).sendVoters)
	}
}

// changeRingVotes applies a change on all members.
func (d *daemon) changeRingVotes(change func(*tally)) {
	d.multicast(func() {
		for _, peer := range d.members {
			if peer.votes != nil {
				peer.changeVotes(change)
			}
		}
	})
}
