package cpg

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

func TestInterleavedMessagesComeOutWholeOrNotAtAll(t *testing.T) {
	type sender struct {
		message []byte
		pieces  [][]byte
		at      int
		heard   bool // since its first fragment
	}
	for seed := range uint64(100) {
		source := rand.NewChaCha8([32]byte{byte(seed)})
		random := rand.New(source)
		a := reassembly{maxMessage: 300, maxHeld: 2000}
		var senders [4]sender
		for range 500 {
			node := random.IntN(len(senders))
			s, from := &senders[node], Member{ipc.NodeID(node), 7}
			if random.IntN(20) == 0 { // as if the receiver had joined only now
				a.drop(from)
				s.heard = false
			}
			if random.IntN(20) == 0 || s.at == len(s.pieces) { // a restart, or the next
				*s = sender{message: make([]byte, 100+random.IntN(201))}
				_, _ = source.Read(s.message)
				s.pieces = slices.Collect(slices.Chunk(s.message, 10+random.IntN(80)))
			}
			part := cpgwire.Continued
			if s.at == 0 {
				part, s.heard = cpgwire.First, true
			} else if s.at == len(s.pieces)-1 {
				part = cpgwire.Last
			}
			got, err := a.add(cpgwire.Piece{Node: uint32(node), PID: 7, Part: part, Total: uint32(len(s.message)), Data: s.pieces[s.at]})
			require.NoError(t, err, "seed %d", seed)
			if s.at++; part == cpgwire.Last && s.heard {
				require.Equal(t, s.message, got, "seed %d", seed)
			} else {
				require.Nil(t, got, "seed %d", seed)
			}
		}
		for node := range senders {
			a.drop(Member{ipc.NodeID(node), 7})
		}
		require.Zero(t, a.held, "seed %d", seed)
	}
}

func TestAClaimedLengthAllocatesNothing(t *testing.T) {
	a := reassembly{maxMessage: 1 << 30, maxHeld: 1 << 20}
	for pid := range uint32(100) {
		_, err := a.add(cpgwire.Piece{PID: pid, Part: cpgwire.First, Total: 1 << 30, Data: make([]byte, 100)})
		require.NoError(t, err)
	}
	assert.Less(t, a.held, 50_000)
	_, err := a.add(cpgwire.Piece{Node: 3, PID: 9, Part: cpgwire.First, Total: 1<<30 + 1})
	assert.ErrorIs(t, err, ipc.ErrTooLarge)
	assert.ErrorContains(t, err, "3/9")
}

func TestFragmentsThatDoNotAddUpAreAnError(t *testing.T) {
	for _, next := range []cpgwire.Piece{
		{Part: cpgwire.Last, Data: make([]byte, 4)},
		{Part: cpgwire.Last, Data: make([]byte, 6)},
		{Part: cpgwire.Continued, Data: make([]byte, 6)},
		{Part: 4, Data: make([]byte, 5)},
	} {
		a := reassembly{maxMessage: 100, maxHeld: 100}
		_, err := a.add(cpgwire.Piece{Part: cpgwire.First, Total: 10, Data: make([]byte, 5)})
		require.NoError(t, err)
		_, err = a.add(next)
		assert.ErrorContains(t, err, "broken large message")
	}
}

func FuzzReassembly(f *testing.F) {
	f.Add([]byte{0, 1, 20, 10, 0, 3, 20, 10, 1, 1, 8, 8, 2, 1, 200, 0})
	f.Fuzz(func(t *testing.T, script []byte) {
		a := reassembly{maxMessage: 200, maxHeld: 1000}
		for ; len(script) >= 4; script = script[4:] {
			got, err := a.add(cpgwire.Piece{PID: uint32(script[0]), Part: cpgwire.Part(script[1] % 5), Total: uint32(script[2]), Data: make([]byte, script[3])})
			if err != nil {
				return
			}
			require.LessOrEqual(t, len(got), a.maxMessage)
			require.LessOrEqual(t, a.held, a.maxHeld+a.maxMessage+partialCost)
		}
	})
}

// FuzzDecoders feeds the same bytes to the decoder of every reply and event.
func FuzzDecoders(f *testing.F) {
	seed := wire.NewMessage(0, 300)
	for _, countAt := range []int{24, 40, 160, 168, 176} {
		seed.PutU32(countAt, 1)
	}
	f.Add([]byte(seed))
	f.Fuzz(func(t *testing.T, msg []byte) {
		for name, decode := range map[string]func(*wire.Reader) (size int){
			"message":  func(r *wire.Reader) int { _, _, data := cpgwire.Message(r); return len(data) },
			"fragment": func(r *wire.Reader) int { p := cpgwire.ReadPiece(r); p.Marker(); return len(p.Data) },
			"members": func(r *wire.Reader) int {
				e := decodeMembers(r)
				return 24 * (len(e.Members) + len(e.Joined) + len(e.Left))
			},
			"ring":  func(r *wire.Reader) int { _, _, nodes := cpgwire.Ring[ipc.NodeID](r); return 4 * len(nodes) },
			"list":  func(r *wire.Reader) int { return 24 * len(decodeMemberList(r)) },
			"entry": func(r *wire.Reader) int { name, _ := decodeGroupEntry(r); return len(name) },
		} {
			r := wire.NewReader(msg)
			require.LessOrEqual(t, decode(&r), len(msg), "%s made more than the message holds", name)
		}
	})
}
