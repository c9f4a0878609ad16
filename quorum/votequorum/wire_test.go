package votequorum

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

var someRing = ipc.RingID{Node: 4000000000, Seq: 0x1122334455667788}

func ringMessage(seqAt int) []byte {
	m := wire.NewMessage(5, 64)
	m.PutU64(32, ^uint64(0)) // padding holds leftovers
	m.PutU64(40, ^uint64(0))
	m.PutU32(32, uint32(someRing.Node))
	m.PutU64(seqAt, someRing.Seq)
	m.PutU32(48, 2)
	m.PutU32(56, 9)
	m.PutU32(60, 3)
	return m
}

func TestTheRingIDFollowsTheDaemonsLayout(t *testing.T) {
	for layout, at := range map[ringLayout]struct{ event, poll int }{alignedRing: {40, 288}, i386Ring: {36, 284}} {
		e, err := decodeEvent(ringMessage(at.event), layout)
		require.NoError(t, err)
		require.Equal(t, Event{Kind: RingChanged, Ring: someRing, Members: []ipc.NodeID{3, 9}}, e)

		poll := wire.NewReader(pollRequest("d", someRing, true, layout).Message)
		require.Equal(t, uint32(someRing.Node), poll.U32(280))
		require.Equal(t, someRing.Seq, poll.U64(at.poll))
		require.EqualValues(t, 296, poll.Size())
	}
	require.Equal(t, alignedRing, layoutOf(conn.Daemon{}))
	x86 := runtime.GOARCH == "amd64" || runtime.GOARCH == "386"
	require.Equal(t, x86, layoutOf(conn.Daemon{Is32Bit: true}) == i386Ring)
}

func TestAnEventOfALaterCorosyncIsSkipped(t *testing.T) {
	require.NoError(t, newSubscription(&redial.Link{Conn: &conn.Conn{}}, nil).Event(wire.NewMessage(7, 48)))
}

func TestFlagsHaveNames(t *testing.T) {
	require.Equal(t, "0", Flags(0).String())
	require.Equal(t, "TwoNode|DeviceMasterWins|0x400", Flags(1|512|1024).String())
	require.False(t, TwoNode.Has(TwoNode|Quorate))
}

func FuzzEvent(f *testing.F) {
	nodes := wire.NewMessage(3, 64)
	nodes.PutU32(40, 2)
	nodes.PutU32(48, 1)
	f.Add([]byte(nodes), false)
	f.Add([]byte(wire.NewMessage(4, 40)), false)
	f.Add(ringMessage(36), true)
	f.Fuzz(func(t *testing.T, msg []byte, i386 bool) {
		e, err := decodeEvent(msg, layoutOf(conn.Daemon{Is32Bit: i386}))
		if err != nil {
			require.ErrorIs(t, err, wire.ErrMalformed)
		}
		require.LessOrEqual(t, 4*len(e.Members)+8*len(e.Nodes), len(msg))
	})
}

func FuzzInfo(f *testing.F) {
	m := wire.NewMessage(1, 320)
	m.PutString(60, "device")
	f.Add([]byte(m))
	f.Fuzz(func(t *testing.T, msg []byte) {
		r := wire.NewReader(msg)
		info := decodeInfo(&r)
		require.Equal(t, len(msg) < 315, r.Err() != nil)
		require.NotContains(t, info.DeviceName, "\x00")
		require.NotEmpty(t, info.Flags.String())
		require.NotEmpty(t, info.State.String())
	})
}
