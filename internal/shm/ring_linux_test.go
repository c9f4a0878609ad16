package shm

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// newPair returns both ends of a ring of one page.
func newPair(tb testing.TB) (writer, reader *Ring, path string) {
	path = filepath.Join(tb.TempDir(), "ring")
	writer, err := Create(path, 1000)
	require.NoError(tb, err)
	tb.Cleanup(writer.Close)
	reader, err = Open(path)
	require.NoError(tb, err)
	tb.Cleanup(reader.Close)
	return writer, reader, path
}

func TestChunksComeOutWholeAndInOrderAcrossWraps(t *testing.T) {
	for seed := range uint64(10) {
		w, r, _ := newPair(t)
		source := rand.NewChaCha8([32]byte{byte(seed)})
		random := rand.New(source)
		var queued [][]byte
		for range 3000 {
			if random.IntN(2) == 0 {
				data := make([]byte, []int{0, 1, 3, 4, random.IntN(w.MaxChunk()), w.MaxChunk()}[random.IntN(6)])
				_, _ = source.Read(data)
				cut := random.IntN(len(data) + 1)
				ok, err := w.Write(data[:cut], data[cut:])
				require.NoError(t, err)
				require.True(t, ok || len(queued) > 0, "seed %d: an empty ring refused %d bytes", seed, len(data))
				if ok {
					queued = append(queued, data)
				}
				continue
			}
			chunk, err := r.Peek()
			require.NoError(t, err)
			if len(queued) == 0 {
				require.Nil(t, chunk, "seed %d", seed)
				continue
			}
			require.Equal(t, queued[0], chunk, "seed %d", seed)
			r.Consume(chunk)
			queued = queued[1:]
		}
	}
}

func TestAChunkThatIsBeingWrittenIsNoMessage(t *testing.T) {
	w, r, _ := newPair(t)
	_, err := w.Write([]byte("data"), nil)
	require.NoError(t, err)
	w.data.u32(chunkMagic).Store(magicWriting)
	chunk, err := r.Peek()
	require.NoError(t, err)
	assert.Nil(t, chunk)
}

func TestTruncationIsAnErrorAndNoCrash(t *testing.T) {
	for i := range 2 {
		w, _, path := newPair(t)
		require.NoError(t, os.Truncate(Files(path)[i], 0))
		err := func() (err error) {
			defer Guard(debug.SetPanicOnFault(true), &err)
			_, err = w.Write([]byte("data"), nil)
			return err
		}()
		assert.ErrorIs(t, err, ErrTruncated)
		_, err = Open(path)
		assert.ErrorIs(t, err, ErrTruncated)
	}
}

func TestGuardPassesOtherPanicsOn(t *testing.T) {
	assert.PanicsWithValue(t, "bug", func() {
		var err error
		defer Guard(debug.SetPanicOnFault(true), &err)
		panic("bug")
	})
}

func TestUnknownLayoutsAreRefused(t *testing.T) {
	w, _, path := newPair(t)
	w.header.u32(headerSemaphore + glibc64Shared).Store(0x1234)
	_, err := Open(path)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "qb_ipc_type")

	require.NoError(t, os.Truncate(Files(path)[0], headerSize64+8))
	_, err = Open(path)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestThe32BitHeaderHasItsOwnFlowControlWord(t *testing.T) {
	w, _, path := newPair(t)
	clear(w.header[headerSemaphore:headerSize64])
	w.header.u32(headerSemaphore + glibc32Shared).Store(glibcShared)
	require.NoError(t, os.Truncate(Files(path)[0], 8236))
	r, err := Open(path)
	require.NoError(t, err)
	defer r.Close()
	assert.IsType(t, &glibc32{}, r.Semaphore)
	assert.False(t, r.FlowControl())
	w.header.u32(8224).Store(2)
	assert.True(t, r.FlowControl())
}

func FuzzCorruptMemory(f *testing.F) {
	w, r, _ := newPair(f)
	_, err := w.Write([]byte("a good chunk"), nil)
	require.NoError(f, err)
	f.Add(w.writeAt.Load(), uint32(0), []byte(append(memory{}, w.data[:32]...)))
	f.Add(uint32(3), w.words-1, []byte{0xFF, 0xFF, 0xFF, 0xFF, 0xA1, 0xA1, 0xA1, 0xA1})
	f.Add(w.words, uint32(1<<31), []byte{})
	f.Fuzz(func(t *testing.T, writeAt, readAt uint32, data []byte) {
		clear(w.data)
		copy(w.data[readAt%w.words*wordSize:][:w.words*wordSize], data)
		w.writeAt.Store(writeAt)
		w.readAt.Store(readAt)
		total := 0
		for chunk, _ := r.Peek(); chunk != nil; chunk, _ = r.Peek() {
			total += chunkData + len(chunk)
			require.LessOrEqual(t, total, int(w.words)*wordSize, "more was read than the ring holds")
			r.Consume(chunk)
		}
		if ok, _ := w.Write(data, nil); ok {
			require.Less(t, w.writeAt.Load(), w.words)
		}
	})
}
