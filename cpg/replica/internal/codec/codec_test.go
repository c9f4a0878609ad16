package codec_test

import (
	"hash/crc32"
	"io"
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
	time.Time
	X        bool `json:"-"`
	Text     string
	Bytes    []byte
	ID       [4]byte
	Empty    map[string]int `json:",omitempty"`
	Lists    [][]int
	Zero     *time.Time
	Limits   [2]int64
	Unsigned uint64
	Floats   []float32
	ByPoint  map[point][]string
	ByAddr   map[netip.Addr]netip.Prefix
	Big      *big.Int
	Nothing  [2]*struct{}
	Next     *everything
}

func sample() *everything {
	return &everything{
		point{1, -2}, time.Unix(1e13, 1).UTC(), true, "\xff\x00", []byte{}, [4]byte{3: 1}, map[string]int{}, [][]int{nil, {}, {0}}, new(time.Time),
		[2]int64{math.MinInt64, math.MaxInt64}, math.MaxUint64, []float32{0.1, float32(math.Inf(-1))},
		map[point][]string{{}: nil, {1, 0}: {"", "a"}, {0, 1}: {"b"}}, map[netip.Addr]netip.Prefix{{}: netip.MustParsePrefix("192.0.2.0/24"), netip.IPv6Loopback(): {}},
		new(big.Int).Lsh(big.NewInt(1), 99), [2]*struct{}{{}, {}}, &everything{Text: "next"},
	}
}

func encoded[T any](tb testing.TB, value *T) []byte {
	require.NoError(tb, codec.Check(reflect.TypeFor[T]()))
	data, err := codec.Encode(nil, value)
	require.NoError(tb, err)
	return data
}

func roundTrip[T any](t *testing.T, value *T) *T {
	decoded, err := codec.Decode[T](encoded(t, value))
	require.NoError(t, err)
	return decoded
}

func TestAValueComesBackAsItWas(t *testing.T) {
	assert.Equal(t, sample(), roundTrip(t, sample()))
	third := new(big.Float).SetPrec(200).SetRat(big.NewRat(1, 3))
	assert.Zero(t, third.Cmp(roundTrip(t, third)))
	assert.True(t, math.Signbit(*roundTrip(t, new(math.Copysign(0, -1)))))
}

func TestSharedPointersAndMapsStayShared(t *testing.T) {
	type user struct {
		Tags map[string]bool
		Next *user
	}
	type users struct{ ByID, ByName map[int]*user }
	tags, all := map[string]bool{}, users{map[int]*user{}, map[int]*user{}}
	for i := range 5000 { // They are in a ring.
		all.ByID[i] = &user{Tags: tags, Next: all.ByID[i-1]}
		all.ByName[-i] = all.ByID[i]
	}
	all.ByID[0].Next = all.ByID[len(all.ByID)-1]
	got := roundTrip(t, &all)
	got.ByID[1].Tags["new"] = true
	assert.True(t, got.ByID[2].Tags["new"] && got.ByID[7] == got.ByName[-7] && got.ByID[1].Next == got.ByID[0])
}

// Replicas of two releases compare these bytes, so they must never change.
func TestEqualValuesAlwaysHaveTheSameBytes(t *testing.T) {
	for range 20 {
		e := sample()
		e.Time = e.In(time.FixedZone("", 3600))
		require.Equal(t, uint32(0x70cd0c32), crc32.ChecksumIEEE(encoded(t, e)))
	}
	one := big.NewInt(1)
	assert.Equal(t, encoded(t, one.Sub(one, one)), encoded(t, roundTrip(t, one)))
}

func TestAnotherReleasesValueIsReadOnlyIfAllOfItFits(t *testing.T) {
	type later struct {
		Y, Z   int64
		Prefix netip.Prefix
		X      int8
	}
	assert.Equal(t, encoded(t, &point{1, 2}), encoded(t, &later{X: 1, Y: 2}))
	_, err := codec.Decode[point](encoded(t, &later{Z: 1}))
	assert.ErrorContains(t, err, `a field "Z", which codec_test.point lacks`)
	_, err = codec.Decode[later](encoded(t, &point{X: 200}))
	assert.ErrorContains(t, err, "is no int8")
	_, err = codec.Decode[[1]int](encoded(t, &[]int{1, 2}))
	assert.ErrorContains(t, err, "is no [1]int")
	_, err = codec.Decode[string](encoded(t, new(7)))
	assert.ErrorContains(t, err, "is no string")
}

type oneWay struct{ n int }

func (oneWay) MarshalText() ([]byte, error) { return nil, nil }
func (*oneWay) UnmarshalText([]byte) error  { return io.ErrUnexpectedEOF }

func TestWhatCouldNotBeReadBackIsNotEncoded(t *testing.T) {
	_, err := codec.Encode(nil, &[]oneWay{{1}})
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
}

func TestTypesThatWouldLoseSomethingAreRefusedByName(t *testing.T) {
	for text, bad := range map[string]reflect.Type{
		".A[].hidden is not exported": reflect.TypeFor[struct{ A []struct{ hidden int } }](),
		".Err is of type error":       reflect.TypeFor[struct{ Err error }](),
		"Mutex.mu is not exported":    reflect.TypeFor[struct{ sync.Mutex }](),
		"of type *int, for which ==":  reflect.TypeFor[map[*int]int](),
		".At is of type time.Time":    reflect.TypeFor[map[struct{ At time.Time }]time.Time](),
		".point is not exported":      reflect.TypeFor[struct{ *point }](),
		".hidden is not exported": reflect.TypeFor[struct {
			time.Time
			hidden int
		}](),
	} {
		assert.ErrorContains(t, codec.Check(bad), text)
	}
}

func FuzzWhatIsDecodedEncodesToTheSameValue(f *testing.F) {
	f.Add(encoded(f, sample()))
	f.Fuzz(func(t *testing.T, data []byte) {
		if value, err := codec.Decode[everything](data); err == nil {
			assert.Equal(t, encoded(t, value), encoded(t, roundTrip(t, value)))
		}
	})
}
