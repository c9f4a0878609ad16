package cfg

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

func decode[T any](msg []byte, decoder func(*wire.Reader) T) (T, error) {
	r := wire.NewReader(msg)
	v := decoder(&r)
	return v, r.Err()
}

func addrsReply(family uint32, addrs ...netip.Addr) []byte {
	m := wire.NewMessage(11, 32+16*len(addrs))
	m.PutU32(24, family)
	m.PutU32(28, uint32(len(addrs)))
	for i, addr := range addrs {
		copy(m[32+16*i:], addr.AsSlice())
	}
	return m
}

func linksReply(name, status string) []byte {
	m := wire.NewMessage(0, 2080+512)
	m.PutU32(24, 1)
	m.PutString(32, name)
	m.PutString(2080, status)
	return m
}

func questionEvent(status ipc.Code) []byte {
	m := wire.NewMessage(10, 32)
	m.SetStatus(int32(status))
	m.PutU32(24, uint32(ShutdownRegardless))
	return m
}

func TestLinksCanMixFamilies(t *testing.T) {
	v4, v6 := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd77::1")
	for family, want := range map[uint32][]netip.Addr{2: {v4, v6, v4}, 10: {v6, v4, v6}} {
		got, err := decode(addrsReply(family, want...), decodeAddrs)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestLinksOfAllVersionsAreUnderstood(t *testing.T) {
	for name, want := range map[string]Link{
		"10.0.0.1": {Addr: netip.MustParseAddr("10.0.0.1"), Status: "ring 0 active with no faults"},
		"2 fe80::1%eth0": {Number: 2, Addr: netip.MustParseAddr("fe80::1%eth0"), Status: "7nd?0", Peers: []Peer{
			{LinkState: LinkState{true, true, true}}, {Local: true}, {Unknown: true}, {Unknown: true}, {},
		}},
	} {
		got, err := decode(linksReply(name, want.Status), decodeLinks)
		require.NoError(t, err)
		assert.Equal(t, []Link{want}, got)
	}
}

func TestTheNoticeOfATimeOutIsNoQuestion(t *testing.T) {
	for status, want := range map[ipc.Code]bool{ipc.CodeOK: true, ipc.CodeTimeout: false} {
		r := wire.NewReader(questionEvent(status))
		_, ok := decodeQuestion(&r)
		assert.Equal(t, want, ok)
	}
}

func FuzzAddrs(f *testing.F) {
	f.Add(addrsReply(2, netip.MustParseAddr("10.0.0.1"), netip.IPv6Loopback()))
	f.Fuzz(func(t *testing.T, msg []byte) {
		addrs, _ := decode(msg, decodeAddrs)
		require.LessOrEqual(t, 16*len(addrs), len(msg))
		require.NotContains(t, addrs, netip.Addr{})
	})
}

func FuzzLinks(f *testing.F) {
	f.Add(linksReply("1 10.0.0.1", "n31"))
	f.Fuzz(func(t *testing.T, msg []byte) {
		links, _ := decode(msg, decodeLinks)
		require.LessOrEqual(t, 512*len(links), len(msg))
		for _, link := range links {
			require.Contains(t, []int{0, len(link.Status)}, len(link.Peers))
		}
	})
}

func FuzzNodeStatus(f *testing.F) {
	seed := wire.NewMessage(16, 4200)
	seed.PutString(48, "10.0.0.1")
	seed.PutString(304, "fe80::1%eth0")
	f.Add([]byte(seed))
	f.Fuzz(func(t *testing.T, msg []byte) {
		s, err := decode(msg, decodeNodeStatus)
		require.Equal(t, len(msg) < len(seed), err != nil)
		require.LessOrEqual(t, len(s.Links), 8)
	})
}

func FuzzQuestion(f *testing.F) {
	f.Add(questionEvent(ipc.CodeOK))
	f.Fuzz(func(t *testing.T, msg []byte) {
		r := wire.NewReader(msg)
		mode, ok := decodeQuestion(&r)
		require.False(t, ok && len(msg) < 28)
		require.NotEmpty(t, mode.String())
	})
}
