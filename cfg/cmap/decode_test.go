package cmap

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

// Recent daemons publish the ids that they derive, so a test on a real daemon
// would not reach this code.
func TestMissingIDsAreDerivedFromAddresses(t *testing.T) {
	values := map[string]Value{
		"nodelist.node.0.ring0_addr":  ValueOf("192.168.0.1"),
		"nodelist.node.10.ring0_addr": ValueOf("localhost"),
	}
	for clearHighBit, want := range map[bool]map[ipc.NodeID]string{
		false: {0xc0a80001: "192.168.0.1", 0x7f000001: "localhost"},
		true:  {0x40a80001: "192.168.0.1", 0x7f000001: "localhost"},
	} {
		list, err := parseNodes(await.Context(t), values, clearHighBit)
		require.NoError(t, err)
		require.Len(t, list, len(want))
		for id, label := range want {
			assert.Equal(t, label, list.Label(id))
		}
	}
	_, err := parseNodes(await.Context(t), map[string]Value{"nodelist.node.3.ring0_addr": ValueOf("fd77::1")}, false)
	assert.ErrorContains(t, err, "nodelist.node.3 has no nodeid")
}

func getReply(typ Type, data string) []byte {
	m := wire.NewMessage(2, 40+len(data))
	m.PutU64(24, uint64(len(data)))
	m[32] = byte(typ)
	m.PutString(40, data)
	return m
}

func TestOddValuesAreToldFromBrokenOnes(t *testing.T) {
	r := wire.NewReader(getReply(200, ""))
	assert.Equal(t, "Type(200)", decodeGet(&r).Type().String())
	assert.NoError(t, r.Err())

	r = wire.NewReader(getReply(TypeUint32, "abc"))
	decodeGet(&r)
	assert.ErrorIs(t, r.Err(), wire.ErrMalformed)
}

func checkValue(t *testing.T, v Value, msg []byte) {
	require.LessOrEqual(t, len(v.data), len(msg))
	if v.typ.width() != 0 {
		require.Len(t, v.data, v.typ.width())
		require.NotEmpty(t, v.String())
	}
	if v.typ == TypeString {
		require.NotContains(t, v.String(), "\x00")
	}
}

func FuzzGet(f *testing.F) {
	for typ := range TypeBinary + 1 {
		f.Add(getReply(typ, "1234567\x00"[8-typ.width():]))
	}
	f.Fuzz(func(t *testing.T, msg []byte) {
		r := wire.NewReader(msg)
		if v := decodeGet(&r); r.Err() == nil {
			checkValue(t, v, msg)
		}
	})
}

func FuzzKey(f *testing.F) {
	f.Add([]byte(keyRequest(5, 280, "totem.token")))
	f.Add([]byte(strings.Repeat("k", 280)))
	f.Fuzz(func(t *testing.T, msg []byte) {
		r := wire.NewReader(msg)
		request := keyRequest(1, 280, decodeKey(&r, wire.RequestHeaderSize))
		require.Zero(t, request[279], "a listed key is terminated when it is sent back")
	})
}

func FuzzChange(f *testing.F) {
	for _, kind := range []int32{trackAdd, trackDelete} {
		m := wire.NewMessage(9, 340)
		m.PutString(40, "test.key")
		m.PutI32(296, kind)
		m[304] = byte(TypeUint32)
		m.PutU64(320, 4)
		f.Add([]byte(m))
	}
	f.Fuzz(func(t *testing.T, msg []byte) {
		r := wire.NewReader(msg)
		c, ok := decodeChange(&r)
		if !ok {
			return
		}
		checkValue(t, c.Value, msg)
		m := mirror{}
		_, changed := m.apply(c)
		require.Equal(t, !c.deleted, changed)
		_, changed = m.apply(c)
		require.False(t, changed)
	})
}
