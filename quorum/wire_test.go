package quorum

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/wire"
)

func message(id int32, size int, words map[int]uint32) []byte {
	m := wire.NewMessage(id, size)
	for at, word := range words {
		m.PutU32(at, word)
	}
	return m
}

func TestCountsBeyondTheMessageAreMalformed(t *testing.T) {
	for _, msg := range [][]byte{
		message(3, 52, map[int]uint32{40: 3}),
		message(6, 60, map[int]uint32{48: 1 << 30}),
		message(7, 68, map[int]uint32{40: 1, 48: 0xffffffff}),
		message(7, 68, map[int]uint32{40: 1, 48: 1, 56: 1}),
	} {
		_, err := decodeNotice(msg)
		require.ErrorIs(t, err, wire.ErrMalformed)
	}
}

func FuzzNotices(f *testing.F) {
	list := message(7, 80, map[int]uint32{24: 1, 40: 2, 48: 1, 56: 1, 60: 2, 64: 1, 68: 2, 72: 2})
	f.Add(list, message(6, 64, map[int]uint32{24: 1, 32: 1, 48: 2, 52: 1, 56: 2}), true)
	f.Add(message(3, 52, map[int]uint32{24: 1, 40: 1, 44: 7}), list, false)
	f.Fuzz(func(t *testing.T, first, second []byte, provider bool) {
		tr := tracker{provider: provider}
		for _, msg := range [][]byte{first, second, first} {
			n, err := decodeNotice(msg)
			if err != nil {
				require.ErrorIs(t, err, wire.ErrMalformed)
				return
			}
			require.LessOrEqual(t, 4*(len(n.members)+len(n.left)), len(msg))
			tr.take(n)
			if s, news := tr.next(); news {
				require.Equal(t, s.Status == Unknown, s.Err != nil)
				require.True(t, slices.IsSorted(s.Members))
				require.Empty(t, without(s.Joined, s.Members))
			}
		}
	})
}

func FuzzReplies(f *testing.F) {
	f.Add(message(4, 32, map[int]uint32{24: 1}))
	f.Add(message(4, 24, nil))
	f.Fuzz(func(t *testing.T, reply []byte) {
		r := wire.NewReader(reply)
		provider := decodeProvider(&r)
		err := r.Err()
		if len(reply) < 28 {
			require.ErrorIs(t, err, wire.ErrMalformed)
			return
		}
		require.NoError(t, err)
		require.Equal(t, [4]byte(reply[24:28]) != [4]byte{}, provider)
	})
}
