package view

import (
	"encoding/hex"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

func unhex(t *testing.T, s string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	require.NoError(t, err)
	return b
}

// These bytes must not change.
const (
	goldenCall  = "56494557 01 01 0000 1122334455667701 0000000000000000 0000000000000000"
	goldenVote  = "56494557 01 02 0000 1122334455667701 0000000000000000 1122334455667700 0000000000000006 0000000000000000 5eb058b8f3529dfe 01 02 0001 00000001 0000019a 0000"
	goldenState = "56494557 01 03 0000 1122334455667701 0000000000000001 00000002 6869"
	goldenPack  = "56494557 01 04 0000 1122334455667701 0000000000000002 01 61 00 02 6263"
	goldenPiece = "56494557 01 05 0000 1122334455667701 0000000000000004 00010001 7a"
	// After the pack and the long message, a ring change.
	goldenHistory = "56494557 01 02 0000 1122334455667702 0000000000000000 1122334455667700 0000000000000007 d65b9d9073c83689 47ad491bea97beb2 00 02 0001 00000001 0000019a 0000"
)

// With these the same member leaves out the process 1/77.
const (
	goldenFullVote    = "56494557 01 02 0000 1122334455667702 0000000000000000 1122334455667700 0000000000000006 0000000000000000 db467532b11786c2 01 02 0002 00000001 0000004d 00000001 0000019a 0000"
	goldenProbe       = "56494557 01 01 0000 1122334455667703 0000000000000000 1122334455667703"
	goldenExclude     = "56494557 01 01 0000 1122334455667704 0000000000000000 ffffffffffffffff 0001 00000001 0000004d"
	goldenPartialVote = "56494557 01 02 0000 1122334455667704 0000000000000000 1122334455667700 0000000000000006 0000000000000000 5eb058b8f3529dfe 01 02 0002 00000001 0000004d 00000001 0000019a 0001 00000001 0000004d"
)

// newSoleMember returns a process that has just joined an empty group.
func newSoleMember() *proc {
	p := &proc{Member: cpg.Member{Node: 1, PID: 410}}
	p.machine = machine{sink: p, maxMessage: 1 << 20, lastID: 6}
	p.machine.connect(1, Member{p.Member, 0x1122334455667700})
	p.machine.observe(&cpg.Event{Kind: cpg.MembersChanged, Members: []cpg.Member{p.Member}})
	p.enter(4, quorum.Quorate)
	return p
}

func (p *proc) enter(seq uint64, status quorum.Status) {
	ring, nodes := ipc.RingID{Node: 1, Seq: seq}, []ipc.NodeID{1}
	p.machine.observe(&cpg.Event{Kind: cpg.RingChanged, Ring: ring, Nodes: nodes})
	p.machine.observeQuorum(quorum.State{Status: status, Ring: ring, Members: nodes})
}

// loop returns the next packet, after delivering it back.
func (p *proc) loop() []byte {
	b := p.machine.write(nil)
	p.machine.receive(p.Member, b)
	return b
}

func TestPacketsHaveTheBytesOfTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/view-format.md")
	require.NoError(t, err)
	p := newSoleMember()
	expect := func(golden string) {
		t.Helper()
		assert.Equal(t, hex.EncodeToString(unhex(t, golden)), hex.EncodeToString(p.loop()))
		assert.Contains(t, string(manual), golden)
	}
	expect(goldenCall)
	expect(goldenVote)
	require.NoError(t, p.machine.handOver(7, []byte("hi")))
	expect(goldenState)
	for _, message := range []string{"a", "", "bc", strings.Repeat("z", maxPayload+1)} {
		p.machine.outbox.add([]byte(message))
	}
	expect(goldenPack)
	assert.Len(t, p.loop(), headerSize+pieceHeadSize+maxPayload)
	expect(goldenPiece)
	p.enter(8, quorum.Inquorate)
	p.loop()
	expect(goldenHistory)
}

func TestPacketsThatLeaveAProcessOutHaveTheBytesOfTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/view-format.md")
	require.NoError(t, err)
	p, silent := newSoleMember(), cpg.Member{Node: 1, PID: 77}
	expect := func(golden string) {
		t.Helper()
		assert.Equal(t, hex.EncodeToString(unhex(t, golden)), hex.EncodeToString(p.loop()))
		assert.Contains(t, string(manual), golden)
	}
	expect(goldenCall)
	p.machine.observe(&cpg.Event{Kind: cpg.MembersChanged, Members: []cpg.Member{silent, p.Member}})
	p.loop()
	expect(goldenFullVote)
	p.machine.silence[silent] = probesToExclude
	p.machine.probe()
	expect(goldenProbe)
	expect(goldenExclude)
	expect(goldenPartialVote)
}

func TestALaterVersionMayLengthenCallsAndVotes(t *testing.T) {
	p := newSoleMember()
	p.machine.receive(p.Member, unhex(t, goldenCall+"ffff"))
	p.machine.receive(p.Member, unhex(t, strings.Replace(goldenVote, "dfe 01 02", "dfe 01 09", 1)+"ffff"))
	assert.Equal(t, Exchange, p.stream[len(p.stream)-1].Kind)
}

func TestWhatIsNotOursIsReportedAndSkipped(t *testing.T) {
	const round = " 0000 1122334455667701 "
	for text, why := range map[string]string{
		"":                                     "not in the format",
		"68656c6c6f2021":                       "not in the format",
		"56494557 02":                          "version 2",
		"56494557 01 01":                       "only 6 bytes",
		strings.TrimSuffix(goldenVote, "0000"): "kind 2",
		"56494557 01 09" + round + "0000000000000002":               "kind 9",
		"56494557 01 01" + round + "0000000000000000 00":            "kind 1",
		"56494557 01 02" + round + "0000000000000000 00":            "kind 2",
		"56494557 01 04" + round + "0000000000000002":               "kind 4",
		"56494557 01 04" + round + "0000000000000002 0161 0261":     "kind 4",
		"56494557 01 03" + round + "0000000000000002 00000000":      "does not fit",
		"56494557 01 05" + round + "0000000000000002 00000001 6161": "does not fit",
	} {
		p := newSoleMember()
		p.loop()
		p.loop()
		require.NoError(t, p.machine.handOver(7, nil))
		p.loop()
		p.stream = nil
		p.machine.receive(p.Member, unhex(t, text))
		p.machine.receive(p.Member, unhex(t, goldenPack))
		require.Len(t, p.stream, 4, text)
		assert.Equal(t, Foreign, p.stream[0].Kind, text)
		assert.ErrorContains(t, p.stream[0].Err, why, text)
		assert.Equal(t, "bc", string(p.stream[3].Data), text)
	}
}
