package upgrade

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
)

// TestReplay puts today's command on node 2 of a transcript, and plays node 1 to it. It
// must say to that member and to its client what the release has said in its place.
func TestReplay(t *testing.T) {
	today := buildFrom(t, moduleRoot)
	for command := range groups {
		t.Run(command, func(t *testing.T) { replayTo(t, today, command, readTranscript(t, command)) })
	}
}

func replayTo(t *testing.T, today build, command string, steps []step) {
	c, withPIDs := startSimulated(t), command == "lockd"
	r := replay{
		t:      t,
		today:  &member{t: t, build: today, command: command, node: c.Node(2)},
		played: newReader(t, withPIDs), recorded: newReader(t, withPIDs), live: newReader(t, withPIDs),
	}
	line := 0
	defer func() {
		if t.Failed() {
			t.Logf("line %d of the transcript: %v", line+1, steps[line])
		}
	}()
	for line = range steps {
		switch s := steps[line]; {
		case s.node == 2:
			r.compare(s)
		case s.verb == "start":
			r.player = joinPlayer(t, c.Node(1), groups[command])
		default:
			r.play(s)
		}
	}
}

type replay struct {
	t      *testing.T
	player *player // nil while node 1 has no member
	today  *member
	// These read node 1, the release on node 2, and today's command.
	played, recorded, live *reader
}

// play takes a step of node 1. What its clients did shows in its packets.
func (r *replay) play(s step) {
	switch s.verb {
	case "packet":
		p := s.packet(r.t)
		if r.player.play(p); p.kind() == stateKind {
			r.played.state(p, r.player.ring.Seq)
		}
	case "stop":
		require.NoError(r.t, r.player.Leave(await.Context(r.t)))
		r.player = nil
	case "kill":
		require.NoError(r.t, r.player.Close())
		r.player = nil
	}
}

// compare takes a step of node 2.
func (r *replay) compare(s step) {
	switch s.verb {
	case "packet":
		r.comparePacket(s.packet(r.t))
	case "reply":
		want, got := parseReply(r.t, s.text), parseReply(r.t, r.today.client.receive())
		require.Equal(r.t, r.relative(want, r.recorded), r.relative(got, r.live))
	case "stop":
		r.today.take(s)
		r.player.readUntil("the peer's departure", func() bool { return len(r.player.left) > 0 })
		require.Equal(r.t, cpg.ReasonLeave, r.player.left[0].Reason, "the release fences a member that goes for any other reason")
	default:
		r.today.take(s)
	}
}

func (r *replay) comparePacket(want packet) {
	switch p := r.player; want.kind() {
	case voteKind:
		require.Equal(r.t, want[quorateAt], p.peerVote[quorateAt], "quorate")
		require.GreaterOrEqual(r.t, p.peerVote[highestVersionAt], want[highestVersionAt])
	case stateKind:
		require.Equal(r.t, r.recorded.state(want, p.ring.Seq), r.live.state(p.peerState, p.ring.Seq))
	case packKind:
		for _, m := range want.messages(r.t) {
			require.Equal(r.t, r.recorded.message(m), r.live.message(p.nextMessage()))
		}
	}
}

// relative takes the clock out of a reply's token. In a view of both nodes, it leaves the
// count from the view's first token, on which they must agree.
func (r *replay) relative(in reply, node2 *reader) reply {
	switch {
	case r.player == nil:
		in.Token >>= tokenRingShift
	case in.Token != 0:
		in.Token -= max(r.played.firstToken, node2.firstToken)
	}
	return in
}
