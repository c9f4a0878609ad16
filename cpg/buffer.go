package cpg

import (
	"math/bits"
	"sync"
)

// minBuffer is the length from which a message in flight has a buffer of its own.
const minBuffer = 16 << 10

// A buffer holds a long message from its send until the program takes its echo.
// It has one owner at a time: the record in flight, and then the queued event.
type buffer struct{ data []byte }

// spareBuffers has a pool for each capacity. There are four capacities to each
// power of two, so a buffer wastes less than a quarter.
var spareBuffers [4 * bits.UintSize]sync.Pool

func bufferClass(length int) (pool *sync.Pool, capacity uint) {
	shift := max(bits.Len(uint(length-1))-3, 0)
	top := uint(length-1) >> shift
	return &spareBuffers[4*shift+int(top)], (top + 1) << shift
}

// newBuffer returns a copy of data, which is not empty.
func newBuffer(data []byte) *buffer {
	pool, capacity := bufferClass(len(data))
	b, ok := pool.Get().(*buffer)
	if !ok {
		b = &buffer{make([]byte, 0, capacity)}
	}
	b.data = append(b.data[:0], data...)
	return b
}

func (b *buffer) release() {
	pool, _ := bufferClass(len(b.data))
	pool.Put(b)
}

// moveTo returns the message in the memory of dst if that has room, and otherwise
// in the buffer's own. The program's memory never enters the pool, since the
// program may still refer to it.
func (b *buffer) moveTo(dst []byte) []byte {
	if cap(dst) < len(b.data) {
		return b.data
	}
	defer b.release()
	return append(dst[:0], b.data...)
}
