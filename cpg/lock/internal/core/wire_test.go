package core

import (
	"encoding/hex"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/table"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

var (
	terms  = Terms{Lease: 9, StopTime: 2, Fence: true}
	claim  = table.Claim{Key: table.Key{ID: 8}, Name: "db", Mode: table.Exclusive, PID: 99}
	sample = state{
		process: 0x11, Terms: terms, token: 300, clock: time.UnixMicro(1), nodes: []ipc.NodeID{1, 2},
		lineage: 5, last: viewName{ipc.RingID{Node: 1, Seq: 9}, 7},
		suspects: []*suspect{{Member: member(2), Terms: terms, process: 0x22, flags: fenceDue, claims: []table.Claim{claim}}},
		fences:   []fence{{2, 0x11, []uint64{0x33}}},
		record:   Record{4, []Holder{{2, 0x22, 2, terms, false, true}}},
		frozen:   []cpg.Member{{Node: 2, PID: 77}},
		claims:   []table.Claim{claim},
		blocks:   []namedBlock{{"db", table.Block{Value: "a", Version: 1}}},
	}
)

func member(node ipc.NodeID) view.Member {
	return view.Member{Member: cpg.Member{Node: node, PID: 77}, Incarnation: uint64(node)}
}

func bytesOf(m message) []byte { return m.append(nil) }

func TestTheManualHasTheBytes(t *testing.T) {
	manual, err := os.ReadFile("../../../../docs/view-format.md")
	require.NoError(t, err)
	for _, data := range [][]byte{
		(&renewal{0x11, 4, terms, []ack{{2, 3}}, false, 7}).encode(), sample.encode(), bytesOf(message{op: acquireOp, claim: &claim}),
		bytesOf(message{op: releaseOp, id: 8, block: &table.Block{Value: "a", Version: 1}}), bytesOf(message{op: expiredOp, id: 2}),
	} {
		assert.True(t, slices.Contains(strings.Fields(string(manual)), hex.EncodeToString(data)), "%x", data)
	}
}

func TestAStateMayBeLongerButNotShorter(t *testing.T) {
	data := sample.encode()
	s, err := decodeState(append(data, 1, 2, 3), 0)
	require.NoError(t, err)
	assert.Equal(t, sample, s)
	for n := range data {
		_, err := decodeState(data[:n], 0)
		assert.ErrorIs(t, err, varint.ErrMalformed)
	}
}

// beside returns the core of node 1, in a view with a member on node 2 that has handed over state.
func beside(state []byte) (*Core, error) {
	c := New(Config{Process: 1, Dir: new(Saved)})
	c.Configure(Cluster{Outage: time.Second, Nodes: []ipc.NodeID{1, 2}})
	v := &view.View{ID: 9, Members: []view.Member{member(1), member(2)}, Ring: ipc.RingID{Node: 1, Seq: 9}, Nodes: []ipc.NodeID{1, 2}, Quorate: true}
	_ = c.Observe(&view.Event{Kind: view.Connected, From: member(1)}, 1)
	own := c.Exchange(&view.Event{View: v}, nil, 1, time.Now())
	return c, c.Install(&view.Event{View: v, States: []view.State{{From: member(1), Data: own}, {From: member(2), Data: state}}}, true, 1)
}

func TestAnotherReleaseIsNamedAndNothingIsGranted(t *testing.T) {
	for first, says := range map[byte]string{1: "node 2 (pid 77): the release there is too old", 4: "this node needs an upgrade"} {
		c, err := beside([]byte{first, 2, 3})
		assert.ErrorContains(t, err, says)
		assert.Equal(t, Incompatible, c.Status().State)
		assert.False(t, c.table.IsOpen())
	}
}

func TestRequestsPastTheLimitAreRefused(t *testing.T) {
	c, value := New(Config{Process: 1}), strings.Repeat("x", 1<<20)
	for range MaxRequestBytes>>20 - 1 {
		require.NoError(t, c.Lock(&Request{Name: "x", Value: value, Mode: table.Null}, 1))
	}
	assert.ErrorIs(t, c.Lock(&Request{Name: "x", Value: value, Mode: table.Null}, 1), ipc.ErrTooLarge)
}

func TestAFloorFollowsTheRingBeforeTheClock(t *testing.T) {
	early, late := time.Unix(0, 0), time.Unix(1<<40, 0)
	for _, ring := range []uint64{1, firstRings - 1} {
		assert.Less(t, floor(ring, late)+unseenGrants, floor(ring+1, early))
	}
	now := time.Unix(clockStart+1e6, 0)
	assert.Less(t, floor(firstRings, now), floor(firstRings+1, now.Add(-9*time.Hour)))
	assert.Less(t, floor(1<<63, late), uint64(7<<61))
}

func FuzzBytesFromAPeerLeaveTheTableSound(f *testing.F) {
	for _, m := range []message{{op: releaseOp, id: 8}, {op: acquireOp, claim: &claim}, {op: silentOp, id: 2}, {op: fencedOp, id: 2}, {op: passOp, id: 2, serial: 0x11}} {
		f.Add(sample.encode(), bytesOf(m))
	}
	f.Fuzz(func(t *testing.T, state, data []byte) {
		c, _ := beside(state)
		_ = c.Observe(&view.Event{Kind: view.Message, From: member(2), Data: data}, 2)
		_ = c.Observe(&view.Event{Kind: view.Heartbeat, View: c.view, From: member(2), Data: data}, 2)
		c.Flush(3)
		c.Status()
		count := 0
		for claim := range c.table.All() {
			count++
			assert.Same(t, claim, c.table.Get(claim.Key))
		}
		assert.Equal(t, c.table.Len(), count)
	})
}
