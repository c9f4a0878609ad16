//go:build upgrade

package upgrade

import (
	"cmp"
	"encoding/hex"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
)

var rewrite = flag.Bool("record", false, "write the transcripts in testdata anew")

// TestRecord has two members of the release take the steps of each transcript, and fills in
// the replies and packets. To extend a transcript, add steps without those, and record it.
// Today's commands must also pass what has just been recorded.
func TestRecord(t *testing.T) {
	release, today := buildRelease(t), buildFrom(t, moduleRoot)
	for command := range groups {
		var steps []step
		if !t.Run(command, func(t *testing.T) { steps = record(t, release, command) }) {
			continue
		}
		t.Run(command+" replayed", func(t *testing.T) { replayTo(t, today, command, steps) })
		if *rewrite {
			var text []byte
			for _, s := range steps {
				text = fmt.Appendln(text, s)
			}
			require.NoError(t, os.WriteFile(transcriptPath(command), text, 0o644))
		}
	}
}

func record(t *testing.T, release build, command string) (steps []step) {
	c := startSimulated(t)
	members := map[ipc.NodeID]*member{}
	for _, n := range c.Nodes()[:2] {
		members[n.ID()] = &member{t: t, build: release, command: command, node: n}
		// A listener would hold up the release's views, so these nodes must miss its join.
		require.NoError(t, n.DropGroupChanges(1))
	}
	listener, err := cpg.Join(await.Context(t), groups[command], &cpg.Config{IPC: *c.Node(3).IPC()})
	require.NoError(t, err)
	defer listener.Close()

	running := 0
	for _, s := range readTranscript(t, command) {
		switch s.verb {
		case "packet":
			continue
		case "reply":
			s.text = members[s.node].client.receive()
		default:
			members[s.node].take(s)
		}
		steps = append(steps, s)
		switch {
		case s.verb == "start":
			if running++; running == 2 {
				steps = append(steps, recordRound(t, listener)...)
				// The listener can have the states first, and without a view a try sends nothing.
				members[s.node].awaitOutput("is quorate")
			}
		case s.verb == "stop" || s.verb == "kill":
			running--
		case running == 2 && (s.verb == "fence" || s.verb == "request" && strings.Contains(s.text, `lock"`)):
			sent := nextPacket(t, listener)
			require.True(t, sent.node == s.node && sent.packet(t).kind() == packKind, "%v is followed by %v", s, sent)
			steps = append(steps, sent)
		}
	}
	return steps
}

// recordRound returns the calls, votes and states that follow a second member's join, with
// those of node 1 first.
func recordRound(t *testing.T, listener *cpg.Group) (steps []step) {
	for ctx := await.Context(t); ; {
		e, err := listener.Next(ctx)
		require.NoError(t, err)
		if e.Kind == cpg.MembersChanged && len(e.Members) == 3 {
			break
		}
	}
	for states := 0; states < 2; {
		s := nextPacket(t, listener)
		if s.packet(t).kind() == stateKind {
			states++
		}
		steps = append(steps, s)
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.node, b.node) })
	return steps
}

// nextPacket skips the packs that have nothing but echoes.
func nextPacket(t *testing.T, listener *cpg.Group) step {
	for ctx := await.Context(t); ; {
		e, err := listener.Next(ctx)
		require.NoError(t, err)
		if p := packet(e.Data); e.Kind == cpg.Message && (p.kind() != packKind || len(p.messages(t)) > 0) {
			return step{e.From.Node, "packet", hex.EncodeToString(p)}
		}
	}
}
