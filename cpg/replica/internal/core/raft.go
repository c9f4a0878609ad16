package core

import (
	"fmt"
	"io"
	"log"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/internal/varint"
)

func (c *Core) startRaft(content format.Update) {
	c.resetLog(c.head.Snapshot)
	c.log.state, c.log.storedCommit = content.State, content.State.Commit
	c.log.append(content.Entries)
	var err error
	c.raft, err = raft.NewRawNode(&raft.Config{
		ID:                        c.head.ID,
		ElectionTick:              ElectionTicks,
		HeartbeatTick:             1,
		Storage:                   storage{c.log.memory, c},
		Applied:                   c.head.Snapshot.Index,
		AsyncStorageWrites:        true,
		MaxSizePerMsg:             uint64(2 * c.cfg.Limits.Batch),
		MaxCommittedSizePerReady:  uint64(8 * c.cfg.Limits.Batch),
		MaxInflightMsgs:           256,
		MaxInflightBytes:          uint64(48 * c.cfg.Limits.Batch),
		MaxUncommittedEntriesSize: uint64(c.cfg.Limits.Backlog),
		CheckQuorum:               true,
		PreVote:                   true,
		StepDownOnRemoval:         true,
		Logger:                    &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
	})
	must(err)
	c.log.applied = c.head.Snapshot.Index
	c.resetElectionTimer()
	c.hastenElection()
}

// must is for errors that only a bug can cause. Raft panics at those too.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func (c *Core) leading() bool { return c.soft.RaftState == raft.StateLeader }

// settled reports whether there is a leader whose first entry has been committed here.
// Then each entry of an earlier term has been handed on, or never will be.
func (c *Core) settled() bool {
	return c.soft.Lead != raft.None && c.log.handedTerm == c.log.state.Term
}

// drainRaft brings the log and the state here up to what Raft has.
func (c *Core) drainRaft() {
	for c.raft.HasReady() {
		c.handleReady(c.raft.Ready())
	}
}

func (c *Core) handleReady(rd raft.Ready) {
	if rd.SoftState != nil {
		c.leaderChanged(*rd.SoftState)
	}
	for _, read := range rd.ReadStates {
		c.readConfirmed(read)
	}
	// The other messages need the digests of the new entries.
	if i := slices.IndexFunc(rd.Messages, func(m *pb.Message) bool { return m.GetTo() == raft.LocalAppendThread }); i >= 0 {
		c.queueWrite(rd.Messages[i])
	}
	for _, m := range rd.Messages {
		switch {
		case m.GetTo() == raft.LocalAppendThread:
		case m.GetTo() == raft.LocalApplyThread:
			c.handOn(m.GetEntries())
			c.deliver(m.GetResponses())
		case m.GetType() == pb.MsgVote:
			// Raft would send this at once. But a candidate can win without its own vote, and
			// if it then forgot its term, it could win that again and write other entries.
			c.log.next.responses = append(c.log.next.responses, m)
		default:
			c.sendRaft(m)
		}
	}
}

// deliver passes on the messages that had to wait for the log.
func (c *Core) deliver(messages []*pb.Message) {
	for _, m := range messages {
		if m.GetTo() == c.head.ID {
			_ = c.raft.Step(m) // It fails only for a replica that is no member any more.
		} else {
			c.sendRaft(m)
		}
	}
}

type acknowledgement struct{ to, term, index uint64 }

// sendRaft queues a message. Raft makes one for each follower, but the group delivers
// to all, so a message that is the same as the last only gets one more receiver.
func (c *Core) sendRaft(m *pb.Message) {
	to := m.GetTo()
	switch p := c.peer(to); {
	case m.GetTerm() != 0 && m.GetTerm() < c.log.state.Term: // The log that it speaks of may have been replaced.
		return
	case m.GetType() == pb.MsgApp && len(m.GetEntries()) > 0 && p != nil && p.hello.Is(format.Backlogged):
		return
	case m.GetType() == pb.MsgSnap:
		c.offered(to, m.GetSnapshot())
	case m.GetType() == pb.MsgAppResp && !m.GetReject():
		// Raft also answers each notice of a commit, which tells the leader nothing new.
		ack := acknowledgement{to, m.GetTerm(), m.GetIndex()}
		if ack == c.network.acknowledged {
			return
		}
		c.network.acknowledged = ack
	}
	if n := &c.network; n.lastRaft != nil && sameBroadcast(n.lastRaft, m) {
		last := &n.records[len(n.records)-1]
		if !slices.Contains(last.To, to) {
			last.To = append(last.To, to)
		}
		return
	}
	m.To = nil
	sent := m
	if c.keepProposal(m); m.GetType() == pb.MsgApp {
		sent = c.abridged(m)
	}
	body, err := proto.MarshalOptions{}.MarshalAppend(c.positionOf(m).Append(nil), sent)
	must(err)
	c.send(format.KindRaft, to, body)
	c.network.lastRaft = m
}

func sameBroadcast(a, b *pb.Message) bool {
	return (a.GetType() == pb.MsgApp || a.GetType() == pb.MsgHeartbeat) && a.GetType() == b.GetType() &&
		a.GetTerm() == b.GetTerm() && a.GetIndex() == b.GetIndex() && a.GetCommit() == b.GetCommit() &&
		slices.Equal(a.GetEntries(), b.GetEntries()) && slices.Equal(a.GetContext(), b.GetContext())
}

func (c *Core) receiveRaft(body []byte) {
	m, d := new(pb.Message), &varint.Decoder{Rest: body}
	position := format.ReadPosition(d)
	c.drainRaft()
	if d.Err != nil || proto.Unmarshal(d.Rest, m) != nil || !c.wellFormed(m, position) {
		return
	}
	if c.keepProposal(m); m.GetType() == pb.MsgApp && !c.complete(m) || !c.consistent(m, position) {
		return
	}
	m.To = new(c.head.ID)
	switch m.GetType() {
	case pb.MsgApp, pb.MsgProp:
		if len(m.GetEntries()) > 0 && c.backlogged() {
			return
		}
	case pb.MsgHeartbeat:
		c.network.acknowledged = acknowledgement{} // The leader may have missed it.
		// A leader tells only of commits that this replica has acknowledged.
		if m.GetTerm() >= c.log.state.Term && m.GetCommit() > c.log.lastIndex() {
			c.End(fmt.Errorf("%w: it lacks entries that it has acknowledged, so it is an old copy, or its disk has ignored a sync; %s",
				format.ErrDamaged, format.StartEmpty))
			return
		}
	case pb.MsgReadIndex:
		// Raft answers for a single voter even before that knows what is committed.
		if c.raft.BasicStatus().GetTerm() != c.log.handedTerm {
			return
		}
	case pb.MsgSnap:
		if c.startFetch(m) {
			return
		}
	}
	_ = c.raft.Step(m) // What Raft refuses counts as lost.
}
