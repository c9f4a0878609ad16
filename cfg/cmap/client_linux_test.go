package cmap_test

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
)

// bothWays has each side read what the other has set. The tool takes x as
// given, and shows it as shown.
func bothWays[T cmap.Native](ctx context.Context, f fixture, x T, typ, given, shown string) {
	ours, theirs := "test.ours."+typ, "test.theirs."+typ
	require.NoError(f.t, cmap.Set(ctx, f.c, ours, x))
	assert.Equal(f.t, []corotool.Key{{Name: ours, Type: typ, Value: shown}}, corotool.Keys(f.t, f.node, "-b", "-g", ours))

	corotool.Run(f.t, f.node, "cmapctl", "-s", "--", theirs, typ, given)
	got, err := cmap.Get[T](ctx, f.c, theirs)
	require.NoError(f.t, err)
	assert.Equal(f.t, x, got)
	assert.Equal(f.t, typ, cmap.ValueOf(x).Type().String())
}

func integer[T cmap.Native](ctx context.Context, f fixture, x T, typ string) {
	bothWays(ctx, f, x, typ, fmt.Sprint(x), cmap.ValueOf(x).String())
}

func TestAllTypesAgreeWithCmapctlBothWays(t *testing.T) {
	ctx, f := start(t, nil)
	integer[int8](ctx, f, math.MinInt8, "i8")
	integer[uint8](ctx, f, math.MaxUint8, "u8")
	integer[int16](ctx, f, math.MinInt16, "i16")
	integer[uint16](ctx, f, math.MaxUint16-1, "u16")
	integer[int32](ctx, f, math.MinInt32, "i32")
	integer[uint32](ctx, f, math.MaxUint32-1, "u32")
	integer[int64](ctx, f, math.MinInt64, "i64")
	integer[uint64](ctx, f, math.MaxInt64-1, "u64")
	bothWays[float32](ctx, f, -1.25, "flt", "-1.25", "-1.250000")
	bothWays(ctx, f, 1234567.0625, "dbl", "1234567.0625", "1234567.062500")
	bothWays(ctx, f, "a b", "str", "a b", "a b")
	file := filepath.Join(t.TempDir(), "value")
	require.NoError(t, os.WriteFile(file, []byte("a\x00\x7f"), 0o600))
	bothWays(ctx, f, []byte("a\x00\x7f"), "bin", file, `a\x00\x7F`)

	require.NoError(t, f.c.Delete(ctx, "test.theirs.str"))
	assert.NotContains(t, corotool.Run(t, f.node, "cmapctl", "test."), "test.theirs.str")
	corotool.Run(t, f.node, "cmapctl", "-d", "test.ours.str")
	_, err := f.c.Get(ctx, "test.ours.str")
	assert.ErrorIs(t, err, ipc.CodeNotExist)
}

func TestTheLongestAndShortestSurvive(t *testing.T) {
	ctx, f := start(t, nil)
	for _, key := range []string{"a/:", "Z_-9" + strings.Repeat(".", 251)} {
		for _, v := range []cmap.Value{
			cmap.ValueOf(""), cmap.ValueOf([]byte{}), cmap.ValueOf("\xff not UTF-8"),
			cmap.ValueOf(strings.Repeat("s", cmap.MaxValueBytes-1)),
			cmap.ValueOf(strings.Repeat("s", cmap.MaxValueBytes)),
			cmap.ValueOf(bytes.Repeat([]byte{0, 1}, cmap.MaxValueBytes/2)),
			cmap.ValueOf(uint64(math.MaxUint64)), cmap.ValueOf(math.NaN()),
		} {
			require.NoError(t, f.c.Set(ctx, key, v))
			entries, err := collect(f.c.Entries(ctx, key))
			require.NoError(t, err)
			assert.Equal(t, []cmap.Entry{{Key: key, Value: v}}, entries)
		}
	}
}

func TestErrorsNameTheCauseAndTheKey(t *testing.T) {
	ctx, f := start(t, nil)
	one, long := cmap.ValueOf(uint8(1)), strings.Repeat("k", 256)
	get := func(key string) error {
		_, err := cmap.Get[string](ctx, f.c, key)
		return err
	}
	require.NoError(t, cmap.Set(ctx, f.c, "test.text", "t"))
	_, errList := collect(f.c.Keys(ctx, "a b"))
	_, errWatch := cmap.Watch(ctx, "ab", &cmap.Config{IPC: *f.node.IPC(), Exact: true})
	for _, test := range []struct {
		err, is    error
		key, cause string
	}{
		{get("totem.token"), cmap.ErrWrongType, "totem.token", "is u32, not str"},
		{f.c.Adjust(ctx, "test.text", 1), cmap.ErrWrongType, "test.text", "not an integer"},
		{f.c.Set(ctx, "test.zero", cmap.Value{}), cmap.ErrWrongType, "test.zero", "ValueOf"},
		{get("test.none"), ipc.CodeNotExist, "test.none", "no such key"},
		{get("stats.srp.mcast_tx"), ipc.CodeNotExist, "stats.srp.mcast_tx", "OpenStats"},
		{f.c.Set(ctx, "ab", cmap.Value{}), cmap.ErrBadKey, "ab", "at least 3"},
		{f.c.Delete(ctx, "test.none"), ipc.CodeNotExist, "test.none", "no such key"},
		{f.c.Adjust(ctx, "test.none", 1), ipc.CodeNotExist, "test.none", "no such key"},
		{f.c.Set(ctx, "totem.version", one), ipc.CodeAccess, "totem.version", "read-only"},
		{f.c.Delete(ctx, "totem.version"), ipc.CodeAccess, "totem.version", "read-only"},
		{f.c.Adjust(ctx, "totem.version", 1), ipc.CodeAccess, "totem.version", "read-only"},
		{f.c.Set(ctx, "ab", one), cmap.ErrBadKey, "ab", "at least 3"},
		{f.c.Set(ctx, long, one), cmap.ErrBadKey, long, "at most 255"},
		{get("totem.token\x00x"), cmap.ErrBadKey, "totem.token\x00x", `'\x00' is not`},
		{f.c.Delete(ctx, "tëst"), cmap.ErrBadKey, "tëst", "'ë' is not"},
		{f.c.Adjust(ctx, long, 1), cmap.ErrBadKey, long, "at most 255"},
		{errList, cmap.ErrBadKey, "a b", "' ' is not"},
		{errWatch, cmap.ErrBadKey, "ab", "at least 3"},
		{cmap.Set(ctx, f.c, "test.big", make([]byte, 16385)), ipc.ErrTooLarge, "test.big", "16385 bytes"},
		{cmap.Set(ctx, f.c, "test.big", strings.Repeat("s", 16385)), ipc.ErrTooLarge, "test.big", "takes 16384"},
		{cmap.Set(ctx, f.c, "test.text", "a\x00"), ipc.ErrNotSent, "test.text", "NUL"},
	} {
		assert.ErrorIs(t, test.err, test.is)
		assert.ErrorAs(t, test.err, new(*ipc.OpError))
		assert.ErrorContains(t, test.err, fmt.Sprintf("%q", test.key))
		assert.ErrorContains(t, test.err, test.cause)
		assert.NotContains(t, fmt.Sprint(test.err), "\n")
	}
	assert.Equal(t, []corotool.Key{{Name: "test.text", Type: "str", Value: "t"}}, corotool.Keys(t, f.node, "test."))
}

func TestAdjustAddsAndWrapsRound(t *testing.T) {
	ctx, f := start(t, nil)
	require.NoError(t, cmap.Set(ctx, f.c, "test.u8", uint8(250)))
	require.NoError(t, cmap.Set(ctx, f.c, "test.i64", int64(5)))
	require.NoError(t, f.c.Adjust(ctx, "test.u8", 10))
	require.NoError(t, f.c.Adjust(ctx, "test.i64", -7))
	assert.Equal(t, []corotool.Key{{Name: "test.i64", Type: "i64", Value: "-2"}, {Name: "test.u8", Type: "u8", Value: "4"}},
		corotool.Keys(t, f.node, "test."))
}

func TestAdjustIsNotRepeatedAfterALoss(t *testing.T) {
	ctx, f := start(t, nil)
	crash := testcluster.NewMidCallCrash(f.node)
	c := f.open(ctx, crash.IPC())
	err := crash.Run(t, func() error { return c.Adjust(ctx, "totem.token", 1) })
	assert.ErrorIs(t, err, ipc.ErrUnconfirmed)
	assert.ErrorIs(t, err, ipc.ErrDisconnected)
	token, err := cmap.Get[uint32](ctx, c, "totem.token")
	require.NoError(t, err)
	assert.Equal(t, uint32(1000), token)
}

func TestAListStartsAgainAfterALoss(t *testing.T) {
	ctx, f := start(t, nil)
	crash := testcluster.NewMidCallCrash(f.node)
	c := f.open(ctx, crash.IPC())
	var keys []string
	require.NoError(t, crash.Run(t, func() (err error) {
		keys, err = collect(c.Keys(ctx, "totem.crypto_"))
		return err
	}))
	assert.Equal(t, []string{"totem.crypto_cipher", "totem.crypto_hash"}, keys)
}
