package varint

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const sample = "\x00\xac\x02" + "\x01" + "\x02db" + "\x02\x07\x80\x01"

func TestFieldsHaveTheirBytesAndAreReadBack(t *testing.T) {
	b := AppendBytes(AppendUints(nil, 0, 300, Bit(true)), "db")
	b = AppendList(b, []uint32{7, 128}, AppendUint)
	require.Equal(t, sample, string(b))

	d := Decoder{Rest: append(b, 0xff)}
	assert.Zero(t, d.Uint())
	assert.EqualValues(t, 300, d.Int64())
	assert.True(t, d.Bool())
	name := d.Bytes()
	assert.Equal(t, "db!", string(append(name, '!')), "appending must not overwrite the next field")
	assert.Equal(t, []uint32{7, 128}, List(&d, (*Decoder).Uint32))
	assert.Equal(t, Decoder{Rest: []byte{0xff}}, d)
}

func TestDataThatIsCutShortIsMalformed(t *testing.T) {
	for n := range len(sample) {
		d := Decoder{Rest: []byte(sample[:n])}
		_, _, _, _, _ = d.Uint(), d.Uint(), d.Bool(), d.Bytes(), List(&d, (*Decoder).Uint)
		assert.Equal(t, Decoder{Err: ErrMalformed}, d, "%d bytes", n)
	}
}

func TestEachReaderRefusesTheFirstNumberPastItsLimit(t *testing.T) {
	for name, c := range map[string]struct {
		limit uint64
		read  func(*Decoder)
	}{
		"Bool":   {1, func(d *Decoder) { d.Bool() }},
		"Uint32": {math.MaxUint32, func(d *Decoder) { d.Uint32() }},
		"Int64":  {math.MaxInt64, func(d *Decoder) { d.Int64() }},
		"Count":  {2, func(d *Decoder) { d.Count(3) }},
		"Bytes":  {8, func(d *Decoder) { d.Bytes() }},
		"List":   {8, func(d *Decoder) { List(d, (*Decoder).Uint) }},
	} {
		for n, want := range map[uint64]error{c.limit: nil, c.limit + 1: ErrMalformed, math.MaxUint64: ErrMalformed} {
			d := Decoder{Rest: append(AppendUints(nil, n), make([]byte, 8)...)}
			c.read(&d)
			assert.Equal(t, want, d.Err, "%s of %d", name, n)
		}
	}
}

func TestTheFirstFailureIsKept(t *testing.T) {
	d, first := Decoder{Rest: []byte{1}}, errors.New("first")
	d.Fail(first)
	assert.Zero(t, d.Uint())
	assert.Equal(t, first, d.Err)
}
