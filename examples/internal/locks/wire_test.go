package locks

import (
	"encoding/hex"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/examples/internal/fence"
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
	claims: []*claim{{key: key{id: 8}, name: "db", pid: 99, held: true, token: 300}, {key: key{id: 9}, name: "db", pid: 98, shared: true, ticket: 12}},
}

// These are the bytes of version 1, which must never change.
func TestStatesAndMessagesHaveTheBytesOfTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/view-format.md")
	require.NoError(t, err)
	for golden, got := range map[string][]byte{
		"01 01 ac02 c0843d 03 01 09 07  03 01 02 03  01 02 4d 05  01 03 06  02 08 04 63 00 ac02 02 6462 09 01 62 0c 00 02 6462": sample.encode(),

		"01 01 0a 03 63 00 00 02 6462": acquireMessage(&claim{key: key{id: 10}, name: "db", pid: 99, shared: true, try: true}),
		"01 02 0a":                     releaseMessage(10),
		"01 03 03 06":                  fencedMessage(sample.fenceState.Pending[0]),
		"01 04 0a":                     echoMessage(10),
	} {
		assert.Equal(t, strings.ReplaceAll(golden, " ", ""), hex.EncodeToString(got))
		assert.Contains(t, string(manual), golden)
	}
}

func TestAStateMayBeLongerButNotShorter(t *testing.T) {
	data := sample.encode()
	s, err := decodeState(append(data, 0xff), 0)
	require.NoError(t, err)
	assert.Equal(t, sample, s)
	for n := range data {
		_, err := decodeState(data[:n], 0)
		assert.ErrorIs(t, err, errShort)
	}
}

func FuzzBytesFromAPeerLeaveTheTableSound(f *testing.F) {
	f.Add(sample.encode(), releaseMessage(8))
	f.Add(sample.encode(), acquireMessage(&claim{key: key{id: 9}, name: "db"}))
	f.Fuzz(func(t *testing.T, state, message []byte) {
		m, peer := newMachine(false), view.Member{Incarnation: 1}
		v := &view.View{ID: 1, Quorate: true, Members: []view.Member{m.self, peer}}
		_ = m.install(v, []view.State{{Data: m.exchange(&view.Event{}, time.Time{})}, {Data: state}})
		_ = m.apply(1, message, time.Time{})
		for k := range m.table.claims {
			m.table.release(k)
		}
		require.Empty(t, m.table.locks)
	})
}
