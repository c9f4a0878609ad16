package cfg

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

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
			{LinkState: LinkState{true, true, true}}, {Unknown: true}, {Unknown: true}, {Unknown: true}, {},
		}},
	} {
		got, err := decode(linksReply(name, want.Status), decodeLinks)
		require.NoError(t, err)
		assert.Equal(t, []Link{want}, got)
	}
}

func TestOnlyANodeWithAnNOnEveryLinkIsTakenForLocal(t *testing.T) {
	for statuses, want := range map[string]int{"n31": 0, "3nd 1n3": 1, "nn3 3n3": 1, "333": -1, "33n n33": -1, "3n 3": -1} {
		var links []Link
		for status := range strings.FieldsSeq(statuses) {
			links = append(links, Link{Status: status, Peers: parsePeers(status)})
		}
		assert.Equal(t, want, localPosition(links), statuses)
	}
}

func TestLinksGetTheirNumbersWhetherOrNotTheGapsAreClosed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		numbers := rapid.SliceOfNDistinct(rapid.IntRange(0, 7), 1, 8, rapid.ID).Draw(t, "numbers")
		slices.Sort(numbers)
		packed := rapid.Bool().Draw(t, "packed")
		var own []Link
		var got, want []NodeLink
		for slot, number := range numbers {
			addr := netip.AddrFrom4([4]byte{10, 0, 0, rapid.ByteRange(1, 3).Draw(t, "host")}) // links can share one
			own, want = append(own, Link{Number: number, Addr: addr}), append(want, NodeLink{Number: number, Local: addr})
			if !packed {
				slot = number
			}
			got = append(got, NodeLink{Number: slot, Local: addr})
		}
		renumber(got, own)
		require.Equal(t, want, got)
	})
}

func TestVersionsCompareByNumberAndPrintAsRanges(t *testing.T) {
	v := Version{"3.1.7", "3.1.9"}
	assert.True(t, v.AtLeast(3, 1, 7) && v.AtLeast(2, 4, 99) && Version{Oldest: "3.1.10"}.AtLeast(3, 1, 9))
	assert.False(t, v.AtLeast(3, 1, 8) || v.AtLeast(3, 1, 10) || v.AtLeast(4, 0, 0) || Version{}.AtLeast(0, 0, 0))
	assert.Equal(t, "[3.1.7 to 3.1.9 3.1.6 3.1.10 or later unknown]", fmt.Sprint([]Version{v, {"3.1.6", "3.1.6"}, {"3.1.10", ""}, {}}))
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
