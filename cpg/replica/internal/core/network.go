package core

import (
	"fmt"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

// frameBytes is the size at which a new frame begins. Corosync takes up to 1 MiB in one piece.
const frameBytes = 512 << 10

type network struct {
	connected bool
	// peers are the other replicas that were heard lately, and have not left since.
	peers []*peer
	// ring has corosync's nodes, if those are known.
	ring []ipc.NodeID
	// foreign and diverged are the nodes whose last replica was found to be so.
	foreign, diverged []ipc.NodeID
	// unreadable has the members whose frames are of another version, and that version.
	unreadable map[cpg.Member]uint64
	// members is the size of the group, and listenTicks the time that they still have to
	// make themselves heard. Some may be other programs, which never do.
	members, listenTicks int

	// records go into the next frames. lastRaft is the message in the last of them, if any.
	records  []format.Record
	lastRaft *pb.Message
	helloDue bool
	// overheard has the batches of long proposals that have not been appended yet.
	overheard [][]byte
	// announced is the applied index in the last hello.
	announced uint64
	// acknowledged is the last answer to an append since the last heartbeat.
	acknowledged acknowledgement

	// sent numbers the frames, and echoed is the last that has come back. The next
	// tick counts only if the frame numbered awaited has.
	sent, echoed, awaited uint64
	stalledTicks          int
	// idleTicks have passed since the last that was to count.
	idleTicks int
}

type peer struct {
	member cpg.Member
	// header is that of the frame with the hello.
	header      format.Header
	hello       format.Hello
	silentTicks int
	comparison
}

func (p *peer) id() uint64 { return p.header.From.Replica }

func (c *Core) findPeer(matches func(*peer) bool) *peer {
	if i := slices.IndexFunc(c.network.peers, matches); i >= 0 {
		return c.network.peers[i]
	}
	return nil
}

// ours reports whether a frame's sender shares this replica's history.
func (c *Core) ours(h format.Header) bool {
	return c.raft != nil && h.Cluster == c.head.Genesis.Cluster
}

// peer returns a replica of this cluster that was heard lately, or else nil.
func (c *Core) peer(id uint64) *peer {
	return c.findPeer(func(p *peer) bool { return p.id() == id && c.ours(p.header) })
}

func (c *Core) present(id uint64) bool { return id == c.head.ID || c.peer(id) != nil }

// Connected tells that this replica is in the group.
func (c *Core) Connected() {
	n := &c.network
	n.connected, n.echoed, n.helloDue = true, n.sent, true
}

// Disconnected tells that this replica is out of the group.
func (c *Core) Disconnected() {
	c.network.connected, c.network.ring, c.network.members = false, nil, 0
	clear(c.network.unreadable)
	c.dropPeers(func(*peer) bool { return true })
}

// GroupSize tells how many processes are in the group after a change.
func (c *Core) GroupSize(count int) {
	c.network.members, c.network.listenTicks = count, 3*ElectionTicks
	if c.raft != nil && !c.established() {
		c.hastenElection()
	}
}

// listening reports whether a process in the group has yet to make itself heard.
func (c *Core) listening() bool {
	n := &c.network
	return n.members == 0 || len(n.peers)+len(n.unreadable)+1 < n.members && n.listenTicks > 0
}

// RingChanged tells which nodes corosync reaches.
func (c *Core) RingChanged(nodes []ipc.NodeID) { c.network.ring = slices.Clone(nodes) }

// Left tells that a process is out of the group.
func (c *Core) Left(m cpg.Member) {
	c.dropPeers(func(p *peer) bool { return p.member == m })
	delete(c.network.unreadable, m)
}

// Interrupted tells that frames may have been missed: one was lost, or the group has changed.
func (c *Core) Interrupted() {
	c.network.helloDue = true
	c.hastenCalls()
	c.wake()
}

// overdue returns the ids of the replicas that have been silent for too long.
func (c *Core) overdue() (ids []uint64) {
	for _, p := range c.network.peers {
		if p.silentTicks >= overdueTicks {
			ids = append(ids, p.id())
		}
	}
	return ids
}

func (c *Core) agePeers() {
	c.network.listenTicks = max(0, c.network.listenTicks-1)
	for _, p := range c.network.peers {
		p.silentTicks++
	}
	c.dropPeers(func(p *peer) bool { return p.silentTicks > ElectionTicks })
}

func (c *Core) dropPeers(gone func(*peer) bool) {
	leader := c.peer(c.soft.Lead)
	c.network.peers = slices.DeleteFunc(c.network.peers, gone)
	if leader != nil && gone(leader) {
		c.leaderGone()
	}
}

func (c *Core) send(kind format.Kind, to uint64, body []byte) {
	c.network.records = append(c.network.records, format.Record{Kind: kind, To: []uint64{to}, Body: body})
	c.network.lastRaft = nil
}

func (c *Core) hello() format.Hello {
	h := format.Hello{Genesis: c.stored.Genesis, Overdue: c.overdue()}
	set := func(flag format.Flags, holds bool) {
		if holds {
			h.Flags |= flag
		}
	}
	if !c.stored.Active {
		h.Voters = c.cfg.Voters
		set(format.Bootstrap, c.bootstrapping())
		return h
	}
	set(format.Active, true)
	set(format.Voting, c.votes())
	set(format.Leading, c.leading())
	set(format.Established, c.hadLeaderLately())
	set(format.Recovered, c.recovered())
	set(format.Backlogged, c.backlogged())
	h.Voters, h.Term, h.Commit = c.roster.Nodes(format.Voter), c.log.state.Term, c.log.state.Commit
	h.Applied, h.Checked, c.network.announced = c.log.applied, c.log.position(c.log.applied), c.log.applied
	if f := c.snapshots.fetch; f != nil {
		h.Fetching = f.source.File
	}
	h.Add, h.Remove = c.wantedChanges()
	return h
}

func (c *Core) packFrames() {
	n := &c.network
	records := n.records
	if n.helloDue {
		records = slices.Insert(records, 0, format.Record{Kind: format.KindHello, Body: c.hello().Append(nil)})
	}
	n.records, n.lastRaft, n.helloDue = nil, nil, false
	header := format.Header{From: c.session}
	if c.stored.Active {
		header.Cluster = c.stored.Genesis.Cluster
	}
	for n.connected && len(records) > 0 {
		count, size := 1, len(records[0].Body)
		for ; count < len(records) && size+len(records[count].Body) < frameBytes; count++ {
			size += len(records[count].Body)
		}
		n.sent++
		header.Number = n.sent
		frame := header.Append(make([]byte, 0, size+64*(count+1)))
		for _, r := range records[:count] {
			frame = r.Append(frame)
		}
		c.out.Frames, records = append(c.out.Frames, frame), records[count:]
	}
}

// Receive takes a message of the group. It does not keep data.
func (c *Core) Receive(from cpg.Member, data []byte) {
	d := &varint.Decoder{Rest: data}
	h, version := format.ReadHeader(d)
	switch {
	case version != 0 && version != format.FrameVersion:
		c.network.unreadable[from] = version
		return
	case d.Err != nil:
		return
	case h.From == c.session:
		c.network.echoed = max(c.network.echoed, h.Number)
		return
	case h.From.Replica == c.head.ID:
		if h.From.Incarnation >= c.session.Incarnation {
			c.End(fmt.Errorf("%w: process %v runs a copy of it; keep the original only", format.ErrForeign, from))
		}
		return
	}
	if p := c.peer(h.From.Replica); p != nil {
		if p.silentTicks = 0; p.id() == c.soft.Lead && p.hello.Is(format.Leading) {
			c.resetElectionTimer() // On a slow link, its next hello can be behind many appends.
		}
	}
	for len(d.Rest) > 0 && c.err == nil {
		switch r := format.ReadRecord(d); {
		case d.Err != nil:
		case r.Kind == format.KindHello:
			c.receiveHello(from, h, r.Body)
		case c.ours(h) && slices.Contains(r.To, c.head.ID):
			c.receiveRecord(h.From.Replica, r)
		case c.ours(h) && r.Kind == format.KindRaft:
			c.overhear(r.Body)
		}
	}
}

func (c *Core) receiveRecord(from uint64, r format.Record) {
	switch r.Kind {
	case format.KindRaft:
		c.receiveRaft(r.Body)
	case format.KindPull, format.KindChunk, format.KindDamaged:
		d := &varint.Decoder{Rest: r.Body}
		if chunk := format.ReadChunk(d); d.Err == nil {
			c.receiveChunk(from, r.Kind, chunk)
		}
	case format.KindRetired:
		c.receiveRetired(r.Body)
	case format.KindForked:
		c.End(errForked)
	}
}

func (c *Core) receiveHello(from cpg.Member, h format.Header, body []byte) {
	d := &varint.Decoder{Rest: body}
	hello := format.ReadHello(d)
	if d.Err != nil {
		return
	}
	p := c.findPeer(func(p *peer) bool { return p.id() == h.From.Replica })
	switch {
	case p == nil:
		p = new(peer)
		c.network.peers = append(c.network.peers, p)
	case h.From.Incarnation < p.header.From.Incarnation, h.From == p.header.From && h.Number <= p.header.Number:
		return
	}
	newcomer := p.header.From != h.From || p.header.Cluster != h.Cluster
	if n := &c.network; newcomer {
		onNode := func(node ipc.NodeID) bool { return node == from.Node }
		n.foreign, n.diverged, p.comparison = slices.DeleteFunc(n.foreign, onNode), slices.DeleteFunc(n.diverged, onNode), comparison{}
		c.wake()
	}
	p.member, p.header, p.hello, p.silentTicks = from, h, hello, 0
	c.network.helloDue = c.network.helloDue || newcomer || slices.Contains(hello.Overdue, c.head.ID)
	switch {
	case c.raft == nil:
		c.advanceGenesis()
	case c.ours(h):
		c.compareAll()
		c.noteHello(p, newcomer)
		c.finishReads()
		c.changes.due = c.changes.due || len(hello.Add)+len(hello.Remove) > 0 || c.roster.Member(p.id()).Roles != format.Voter
	case newcomer && c.foreign(p):
		c.noteForeign(p)
	}
}
