package lock

import (
	"encoding/hex"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/fence"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

var sample = state{
	token: 300,
	clock: time.UnixMicro(1_000_000),
	fenceState: fence.State{
		CanFence:   true,
		Configured: []ipc.NodeID{1, 2, 3},
		Stamp:      fence.Stamp{Ring: ipc.RingID{Node: 1, Seq: 9}, View: 7},
		KeptQuorum: true,
		Suspects:   []view.Member{{Member: cpg.Member{Node: 2, PID: 77}, Incarnation: 5}},
		Pending:    []fence.Action{{Node: 3, Since: 6}},
	},
	claims: []claim{{key: key{id: 8}, name: "db", pid: 99, mode: Exclusive, held: true, token: 300}, {key: key{id: 9}, name: "db", pid: 98, mode: Shared, ticket: 12}},
}

// sample2 has details, origins and an absentee.
var sample2 = state{
	clock: time.UnixMicro(0),
	claims: []claim{
		{key: key{id: 8}, name: "db", mode: Exclusive, held: true, token: 5, value: "a"},
		{key: key{id: 9}, name: "x", mode: ConcurrentRead, want: Shared, held: true, ticket: 12},
	},
	origin:     7,
	recordedIn: 6,
	absentees: []absentee{{
		Member: view.Member{Member: cpg.Member{Node: 2, PID: 77}, Incarnation: 5},
		claims: []claim{{key: key{id: 1}, name: "y", mode: Shared, held: true}},
	}},
}

func bytesOf(m message) []byte { return m.append(nil) }

// These bytes must not change.
func TestStatesAndMessagesHaveTheBytesOfTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/view-format.md")
	require.NoError(t, err)
	action := sample.fenceState.Pending[0]
	for golden, got := range map[string][]byte{
		"01 02 ac02 c0843d 03 01 09 07  03 01 02 03  01 02 4d 05  01 03 06  02 08 04 63 00 ac02 02 6462 09 01 62 0c 00 02 6462  00  00 00  00": sample.encode(),

		"01 01 0a 03 63 00 00 02 6462": bytesOf(acquireMessage(&claim{key: key{id: 10}, name: "db", pid: 99, mode: Shared, try: true})),
		"01 02 0a":                     bytesOf(message{op: releaseOp, id: 10}),
		"01 03 03 06":                  bytesOf(message{op: fencedOp, action: action}),
		"01 04 0a":                     bytesOf(message{op: echoOp, id: 10}),

		"01 02 00 00 00 00 00 00  00 00 00  02 08 04 00 00 05 02 6462 09 05 00 0c 00 01 78  02 00 06 00 00 01 61 01 02 04 00 00  07 06  01 02 4d 05 00 01 01 05 00 00 00 01 79 00": sample2.encode(),

		"02 05 0a 00 63 00 00 02 6462 06 00 00 01 61": bytesOf(acquireMessage(&claim{key: key{id: 10}, name: "db", pid: 99, mode: Exclusive, value: "a"})),
		"02 06 0a 05 01": bytesOf(message{op: convertOp, id: 10, mode: ProtectedWrite, serial: 1}),
		"02 07 03 06 00": bytesOf(message{op: relieveOp, action: action}),
	} {
		assert.Equal(t, strings.ReplaceAll(golden, " ", ""), hex.EncodeToString(got))
		assert.Contains(t, string(manual), golden)
	}
}

func TestAStateMayBeLongerButNotShorter(t *testing.T) {
	for _, want := range []state{sample, sample2} {
		data := want.encode()
		s, err := decodeState(append(data, 0xff), 0)
		require.NoError(t, err)
		assert.Equal(t, want, s)
		for n := range data {
			_, err := decodeState(data[:n], 0)
			assert.ErrorIs(t, err, varint.ErrMalformed)
		}
	}
}

func TestAStateOfAnEarlierProtocolIsRefused(t *testing.T) {
	data := sample.encode()
	data[1] = 1
	_, err := decodeState(data, 0)
	assert.ErrorContains(t, err, "too old")
}

func FuzzBytesFromAPeerLeaveTheTableSound(f *testing.F) {
	f.Add(sample.encode(), bytesOf(message{op: releaseOp, id: 8}))
	f.Add(sample.encode(), bytesOf(acquireMessage(&claim{key: key{id: 9}, name: "db", mode: Exclusive})))
	f.Add(sample2.encode(), bytesOf(message{op: convertOp, id: 9, mode: Exclusive}))
	f.Fuzz(func(t *testing.T, state, message []byte) {
		m, peer := newMachine(false), view.Member{Incarnation: 1}
		m.disk = newDisk(saved{})
		v := &view.View{ID: 1, Quorate: true, Members: []view.Member{m.self, peer}}
		_ = m.install(v, []view.State{{Data: m.exchange(&view.Event{View: v}, nil, time.Time{})}, {Data: state}}, true)
		_ = m.apply(1, message, time.Time{})
		for k := range m.table.claims {
			m.table.release(k)
		}
		require.Empty(t, m.table.locks)
	})
}
