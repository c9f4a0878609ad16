package soak

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"sync"
)

const (
	headSize = 12 // sender, sequence number and size
	// maxSingle is the longest message that is not fragmented.
	maxSingle = 1<<20 - 1024
	maxSize   = 5 << 19
	shifts    = 251
)

var randomBytes = sync.OnceValue(func() []byte {
	b := make([]byte, maxSize+shifts)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
})

// filler differs between neighbouring messages, so that one pieced together
// from the fragments of two is found out.
func filler(id ID, size int) []byte {
	return randomBytes()[(id.Sender*31+id.Seq)%shifts:][:size-headSize]
}

func payload(id ID, size int) []byte {
	data := make([]byte, 0, size)
	for _, v := range []uint32{id.Sender, id.Seq, uint32(size)} {
		data = binary.BigEndian.AppendUint32(data, v)
	}
	return append(data, filler(id, size)...)
}

// identify returns the id of a payload, or the zero ID if it is damaged.
func identify(data []byte) ID {
	if len(data) < headSize || len(data) > maxSize || binary.BigEndian.Uint32(data[8:]) != uint32(len(data)) {
		return ID{}
	}
	id := ID{binary.BigEndian.Uint32(data), binary.BigEndian.Uint32(data[4:])}
	if !bytes.Equal(data[headSize:], filler(id, len(data))) {
		return ID{}
	}
	return id
}

func identifyAll(messages [][]byte) (ids []ID) {
	for _, data := range messages {
		ids = append(ids, identify(data))
	}
	return ids
}

// drawSize gives mostly small messages, since large ones cost the daemons CPU.
func drawSize(r *rand.Rand) int {
	switch n := r.IntN(500); {
	case n == 0:
		return maxSingle + 1 + r.IntN(maxSize-maxSingle)
	case n < 10:
		return headSize + r.IntN(64<<10)
	default:
		return headSize + r.IntN(300)
	}
}
