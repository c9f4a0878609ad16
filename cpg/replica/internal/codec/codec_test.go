package codec_test

import (
	"math"
	"math/big"
	"net/netip"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/replica/internal/codec"
)

type point struct{ X, Y int }

type everything struct {
	point
	Text     string
	Bytes    []byte
	Empty    []int
	Nil      []int
	Zero     *int `json:",omitempty"`
	Limits   [2]int64
	Unsigned uint64
	Floats   []float64
	ByPoint  map[point][]string
	Prefix   netip.Prefix `cbor:",omitzero"`
	Time     time.Time
	Big      *big.Int
	Next     *everything
}

func sample() *everything {
	return &everything{
		point{1, 2}, "\xff\x00", []byte{0}, []int{}, nil, new(0), [2]int64{math.MinInt64, math.MaxInt64}, math.MaxUint64, []float64{0.1, math.Inf(-1)},
		map[point][]string{{}: nil, {1, 0}: {"", "a"}, {0, 1}: {"b"}}, netip.MustParsePrefix("192.0.2.0/24"), time.Unix(1e9, 1).UTC(),
		new(big.Int).Lsh(big.NewInt(1), 99), &everything{Text: "next"},
	}
}

func sum[T any](t *testing.T, value *T) codec.Summary {
	data, err := codec.Encode(value)
	require.NoError(t, err)
	return codec.Sum(data)
}

func TestAValueComesBackAsItWas(t *testing.T) {
	require.NoError(t, codec.Check(reflect.TypeFor[everything]()))
	data, err := codec.Encode(sample())
	require.NoError(t, err)
	got, err := codec.Decode[everything](data)
	require.NoError(t, err)
	assert.Equal(t, sample(), got)

	long := make([]bool, 200_000)
	data, err = codec.Encode(&long)
	require.NoError(t, err)
	_, err = codec.Decode[[]bool](data)
	assert.NoError(t, err, "the decoder's own limits do not apply")
}

// Replicas of two releases compare these sums, so they must never change.
func TestTheSumIsAlwaysTheSameAndSeesEachChange(t *testing.T) {
	want := codec.Summary{Hash: 0x461af4976705b30f, Weight: 328}
	for range 20 {
		require.Equal(t, want, sum(t, sample()))
	}
	for i, change := range []func(*everything){
		func(e *everything) { e.X, e.Y = e.Y, e.X },
		func(e *everything) { e.Text = "\xff" },
		func(e *everything) { e.Limits[0], e.Limits[1] = e.Limits[1], e.Limits[0] },
		func(e *everything) { e.Floats[0] = -0.1 },
		func(e *everything) { delete(e.ByPoint, point{}) },
		func(e *everything) {
			e.ByPoint[point{1, 0}], e.ByPoint[point{0, 1}] = e.ByPoint[point{0, 1}], e.ByPoint[point{1, 0}]
		},
		func(e *everything) { e.Time = e.Time.Add(1) },
		func(e *everything) { e.Next.X = -1 },
	} {
		e := sample()
		change(e)
		assert.NotEqual(t, want.Hash, sum(t, e).Hash, "change %d", i)
	}
	e := sample()
	e.Time = e.Time.In(time.FixedZone("", 3600))
	assert.Equal(t, want, sum(t, e))
	assert.Zero(t, sum(t, new(everything)))
}

func TestTypesThatWouldLoseSomethingAreRefusedByName(t *testing.T) {
	type Inner struct{ X int }
	for text, bad := range map[string]reflect.Type{
		".A[].hidden is not exported": reflect.TypeFor[struct{ A []struct{ hidden int } }](),
		".Err is of type error":       reflect.TypeFor[struct{ Err error }](),
		"Mutex.mu is not exported":    reflect.TypeFor[struct{ sync.Mutex }](),
		"two kinds of nil":            reflect.TypeFor[**int](),
		"pointers as keys":            reflect.TypeFor[map[*int]int](),
		".Inner is embedded":          reflect.TypeFor[struct{ *Inner }](),
		`.Secret has the tag "-"`: reflect.TypeFor[struct {
			Secret string `json:"-"`
		}](),
		".X has the name of another": reflect.TypeFor[struct {
			Inner
			X int
		}](),
		"embeds time.Time": reflect.TypeFor[struct {
			time.Time
			X int
		}](),
	} {
		assert.ErrorContains(t, codec.Check(bad), text)
	}
}
