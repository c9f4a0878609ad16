package cpg_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
)

// selectUntil is a select loop that takes one event for each receive.
func (m member) selectUntil(kind cpg.Kind) (e cpg.Event, err error) {
	for ok := false; err == nil && (!ok || e.Kind != kind); {
		await.Recv(m.tb, m.Ready())
		ok, err = m.TryNext(&e)
	}
	return e, err
}

func TestASelectLoopGetsEveryEventAndKeepsOldSendsOutOfANewEpoch(t *testing.T) {
	t.Parallel()
	node, ctx := testcluster.Start(t, nil).Node(1), await.Context(t)
	g := join(t, node, "select", noProbe)
	next := func(kind cpg.Kind) cpg.Event {
		e, err := g.selectUntil(kind)
		require.NoError(t, err)
		return e
	}
	next(cpg.RingChanged)
	untouched := cpg.Event{Data: []byte("mine")}
	ok, err := g.TryNext(&untouched)
	require.NoError(t, err)
	require.False(t, ok)
	assert.Equal(t, cpg.Event{Data: []byte("mine")}, untouched)

	var batch [][]byte
	for i, size := range []int{0, 1, 100_000, 100_000, 64, 3 << 20, 1} {
		batch = append(batch, bytes.Repeat([]byte{byte(i)}, size))
	}
	_, err = g.SendBatch(ctx, batch)
	require.NoError(t, err)
	for _, want := range batch {
		require.True(t, bytes.Equal(want, next(cpg.Message).Data))
	}

	require.NoError(t, node.Restart())
	next(cpg.Disconnected)
	await.Recv(t, g.Ready())
	_, err = g.TryNext(&untouched) // This one asks to join again.
	require.NoError(t, err)
	await.Until(t, "the group has joined again", func() bool { return g.Stats().Reconnects == 1 })
	requireNotSent(t, g.Send(ctx, nil), ipc.ErrDisconnected)
	next(cpg.Connected)
	g.say("new")

	require.NoError(t, g.Close())
	assert.Equal(t, "new", string(next(cpg.Message).Data))
	for range 3 {
		_, err = g.selectUntil(cpg.Message)
		assert.ErrorIs(t, err, ipc.ErrClosed)
	}
}
