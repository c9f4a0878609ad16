package wire

import (
	"encoding/binary"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFieldsReadBackAsWritten(t *testing.T) {
	m := NewMessage(-7, 56)
	m.SetStatus(6)
	m.PutU16(24, 0xBEEF)
	m.PutU32(28, 1<<31+1)
	m.PutU64(32, 1<<40+2)
	m.PutString(40, "name")
	r := NewReader(m)
	assert.Equal(t, []int32{-7, 56, 6}, []int32{r.ID(), r.Size(), r.Status()})
	assert.Equal(t, uint16(0xBEEF), binary.NativeEndian.Uint16(r.Bytes(24, 2)))
	assert.Equal(t, []uint32{1<<31 + 1}, U32s[uint32](&r, 1, 28))
	assert.Equal(t, uint64(1<<40+2), r.U64(32))
	assert.Equal(t, "name", r.String(40, 16))
	assert.Equal(t, "na", r.String(40, 2), "an array without a NUL ends with itself")
	require.NoError(t, r.Err())
}

func TestAFieldOutsideTheMessageIsZeroAndAnError(t *testing.T) {
	for name, read := range map[string]func(*Reader) int{
		"across the end":   func(r *Reader) int { return int(r.U32(6)) },
		"negative offset":  func(r *Reader) int { return int(r.U8(-1)) },
		"negative length":  func(r *Reader) int { return len(r.Bytes(0, -1)) },
		"huge length":      func(r *Reader) int { return len(r.Bytes(4, math.MaxInt)) },
		"one too many":     func(r *Reader) int { return r.Count(3, 0, 4) },
		"count that wraps": func(r *Reader) int { return r.Count(1<<62, 0, 4) },
		"array":            func(r *Reader) int { return len(U32s[uint32](r, math.MaxUint32, 0)) },
	} {
		r := NewReader([]byte("12345678"))
		assert.Zero(t, read(&r), name)
		assert.ErrorIs(t, r.Err(), ErrMalformed, name)
	}
}
