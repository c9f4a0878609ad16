package main

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
)

func TestKeysArePrintedWithTheirTypes(t *testing.T) {
	ctx, cluster := start(t, nil)
	node := cluster.Node(1)
	assert.Equal(t, corotool.Run(t, node, "cmapctl", "totem."), output(t, node, "-keys", "totem."))
	assert.Contains(t, output(t, node, "-keys", ""), "\ntotem.token (u32) = 1000\n")
	assert.Contains(t, output(t, node, "-keys", "stats.srp."), "stats.srp.orf_token_rx (u64) = ")
	stats := output(t, node, "-keys", "stats.")
	assert.Regexp(t, `(?s)^stats.ipcs.global.active .*\nstats.knet.*\nstats.srp.`, stats)
	assert.NotContains(t, stats, "stats.ipcs.service")
	assert.Contains(t, output(t, node, "-keys", "stats.ipcs.service"), ".procname (str) = ")

	c, err := cmap.Open(ctx, node.IPC())
	require.NoError(t, err)
	defer c.Close()
	for key, v := range map[string]cmap.Value{
		"test.a": cmap.ValueOf(uint64(math.MaxUint64)), "test.b": cmap.ValueOf(float32(0.1)), "test.c": cmap.ValueOf(math.Inf(-1)),
		"test.d": cmap.ValueOf("12"), "test.e": cmap.ValueOf("\x1b\xff"), "test.f": cmap.ValueOf([]byte("hi")), "test.g": cmap.ValueOf([]byte{}),
	} {
		require.NoError(t, c.Set(ctx, key, v))
	}
	want := `{"key":"test.a","type":"u64","value":18446744073709551615}
{"key":"test.b","type":"flt","value":0.1}
{"key":"test.c","type":"dbl","value":"-Inf"}
{"key":"test.d","type":"str","value":"12"}
{"key":"test.e","type":"str","value":"\u001b\ufffd","data":"G/8="}
{"key":"test.f","type":"bin","value":"aGk="}
{"key":"test.g","type":"bin","value":""}
`
	assert.Equal(t, want, output(t, node, "-json", "-keys", "test."))
	assert.Equal(t, `test.e (str) = \x1b\xff`+"\n", output(t, node, "-keys", "test.e"))

	assert.Equal(t, 2, run(t, node, "-keys", "a b").status)
	assert.Equal(t, 2, run(t, node, "extra").status)
}
