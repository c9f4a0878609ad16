package shm

import (
	"fmt"
	"sync/atomic"

	"github.com/go-corosync/corosync/internal/wire"
)

// A chunk is a length word, a magic word, and data padded to whole words.
const (
	wordSize   = 4
	chunkMagic = 4
	chunkData  = 8
	chunkSlack = 12 // free bytes that a writer needs beyond its data

	magicReady    = 0xA1A1A1A1
	magicWriting  = 0xA110CED0
	magicConsumed = 0xD0D0D0D0
)

// A Ring carries chunks from one writer to one reader. Its semaphore counts
// the chunks that the reader may take.
type Ring struct {
	Semaphore

	header memory
	data   memory // mapped twice, so that a chunk that wraps is contiguous
	words  uint32

	writeAt, readAt, flow *atomic.Uint32
	peeked                uint32 // where the chunk from Peek starts
}

// pointers returns the write and read positions, in words.
func (r *Ring) pointers() (w, rd uint32, err error) {
	w, rd = r.writeAt.Load(), r.readAt.Load()
	if w >= r.words || rd >= r.words {
		return 0, 0, wire.Malformed(fmt.Sprintf("ring pointers %d and %d lie outside its %d words", w, rd, r.words))
	}
	return w, rd, nil
}

// distance returns the number of words from one position on to another.
func (r *Ring) distance(from, to uint32) uint32 {
	if to < from {
		to += r.words
	}
	return to - from
}

// after returns the position behind a chunk of n bytes.
func (r *Ring) after(at uint32, n int) uint32 {
	return (at + uint32(chunkData+n+wordSize-1)/wordSize) % r.words
}

// MaxChunk returns the length of the longest chunk that an empty ring takes.
func (r *Ring) MaxChunk() int { return int(r.words-1)*wordSize - chunkSlack }

// Write appends head and body as one chunk, or reports that there is no room.
// The reader takes it only after a Post.
func (r *Ring) Write(head, body []byte) (bool, error) {
	w, rd, err := r.pointers()
	n := len(head) + len(body)
	if err != nil || int(r.words-1-r.distance(rd, w))*wordSize < n+chunkSlack {
		return false, err
	}
	chunk := r.data[w*wordSize:]
	copy(chunk[chunkData:], head)
	copy(chunk[chunkData+len(head):], body)
	chunk.u32(0).Store(uint32(n))
	chunk.u32(chunkMagic).Store(magicReady)
	r.writeAt.Store(r.after(w, n))
	return true, nil
}

// Peek returns the oldest chunk in place, or nil if none is complete. The
// bytes are valid until Consume.
func (r *Ring) Peek() ([]byte, error) {
	w, rd, err := r.pointers()
	if err != nil || w == rd {
		return nil, err
	}
	chunk := r.data[rd*wordSize:]
	magic := chunk.u32(chunkMagic).Load()
	if magic == magicWriting {
		return nil, nil
	}
	n := chunk.u32(0).Load()
	if magic != magicReady || uint64(n)+chunkData > uint64(r.distance(rd, w))*wordSize {
		return nil, wire.Malformed(fmt.Sprintf("a chunk in the ring has magic %#x and length %d", magic, n))
	}
	r.peeked = rd
	return chunk[chunkData : chunkData+n : chunkData+n], nil
}

// Consume gives the room of the chunk from Peek back to the writer.
func (r *Ring) Consume(peeked []byte) {
	// Mark it first: once the pointer has moved, these words are the writer's.
	chunk := r.data[r.peeked*wordSize:]
	chunk.u32(0).Store(0)
	chunk.u32(chunkMagic).Store(magicConsumed)
	r.readAt.Store(r.after(r.peeked, len(peeked)))
}

// Empty reports whether all chunks have been consumed.
func (r *Ring) Empty() bool { return r.writeAt.Load() == r.readAt.Load() }

// FlowControl reports whether the reader is holding back this ring's chunks.
func (r *Ring) FlowControl() bool { return r.flow.Load() != 0 }

// SetFlowControl is the daemon's side of FlowControl.
func (r *Ring) SetFlowControl(level uint32) { r.flow.Store(level) }
