package upgrade

import (
	"hash/fnv"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// A player stands in for a member of the release, in a group with one peer. It sends
// recorded packets, in which it replaces only the round, the seq and the roster. It checks
// that version 1 accepts each packet of the peer.
type player struct {
	*cpg.Group
	t       *testing.T
	ring    ipc.RingID
	members []cpg.Member
	left    []cpg.Change

	vote  packet // its own, as recorded
	round uint64 // the last that it has voted in
	seq   uint64

	// These are the peer's, in its present round.
	peerVote, peerState packet
	peerMessages        [][]byte
	peerSeq             uint64
}

func joinPlayer(t *testing.T, node *ipctest.Node, group string) *player {
	g, err := cpg.Join(await.Context(t), group, &cpg.Config{IPC: *node.IPC()})
	require.NoError(t, err)
	t.Cleanup(func() { _ = g.Close() })
	return &player{Group: g, t: t}
}

// readUntil takes events until a condition holds.
func (p *player) readUntil(what string, holds func() bool) {
	for ctx := await.Context(p.t); !holds(); {
		e, err := p.Next(ctx)
		require.NoError(p.t, err, "waiting for %s", what)
		switch {
		case e.Kind == cpg.RingChanged:
			p.ring = e.Ring
		case e.Kind == cpg.MembersChanged:
			p.members, p.left = e.Members, e.Left
		case e.Kind == cpg.Message && e.From != p.Self() && len(p.members) == 2:
			p.receive(e.Data)
		}
	}
}

func (p *player) receive(in packet) {
	in.check(p.t)
	switch {
	case in.kind() == callKind:
		// On a slow machine the peer can give a round up. A probe ends no round.
		if supersedes := be.Uint64(in[bodyAt:]); supersedes != 0 && supersedes != in.round() {
			p.peerVote = nil
		}
		return
	case in.kind() == voteKind:
		if be.Uint64(in[rosterAt:]) == p.roster() { // Version 1 ignores any other.
			require.Zero(p.t, in.seq(), "the seq of a vote")
			p.peerVote, p.peerState, p.peerSeq = in, nil, 0
		}
		return
	case p.peerVote == nil || in.round() != p.peerVote.round():
		return
	}
	p.peerSeq++
	require.Equal(p.t, p.peerSeq, in.seq(), "the seq of %x", in)
	if in.kind() == stateKind {
		p.peerState = in
	} else {
		p.peerMessages = append(p.peerMessages, in.messages(p.t)...)
	}
}

func (p *player) roster() uint64 {
	b := be.AppendUint64(be.AppendUint32(nil, uint32(p.ring.Node)), p.ring.Seq)
	for _, m := range p.members {
		b = be.AppendUint32(be.AppendUint32(b, uint32(m.Node)), m.PID)
	}
	h := fnv.New64a()
	h.Write(b)
	return h.Sum64()
}

// play sends a recorded packet when its time has come. It returns from a state only when
// it has the peer's too.
func (p *player) play(recorded packet) {
	switch recorded.kind() {
	case callKind:
		p.readUntil("the peer's join", func() bool { return len(p.members) == 2 })
		require.NoError(p.t, p.SendConfirmed(await.Context(p.t), recorded))
	case voteKind:
		p.vote = slices.Clone(recorded)
	case stateKind:
		p.readUntil("a vote with the roster of version 1, and a state", func() bool {
			if p.peerVote != nil && p.peerVote.round() != p.round {
				p.round, p.seq = p.peerVote.round(), 0
				be.PutUint64(p.vote[rosterAt:], p.roster())
				p.sendInRound(p.vote)
			}
			return p.peerVote != nil && p.peerState != nil
		})
		p.sendInRound(recorded)
	default:
		p.sendInRound(recorded)
	}
}

func (p *player) sendInRound(recorded packet) {
	out := slices.Clone(recorded)
	be.PutUint64(out[roundAt:], p.round)
	be.PutUint64(out[seqAt:], p.seq)
	p.seq++
	require.NoError(p.t, p.SendConfirmed(await.Context(p.t), out))
}

// nextMessage returns the peer's next message.
func (p *player) nextMessage() []byte {
	p.readUntil("a message", func() bool { return len(p.peerMessages) > 0 })
	m := p.peerMessages[0]
	p.peerMessages = p.peerMessages[1:]
	return m
}
