package cpg_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
)

// A caller that waits for a lone echo reads the connection itself.
func TestACallerThatAwaitsALoneEchoGetsItsBytesBackWhenTheDaemonDies(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, nil).Node(1)
	for _, size := range []int{64, 64 << 10} {
		next, flush := join(t, node, "next", noProbe), join(t, node, "flush", noProbe)
		next.until(cpg.RingChanged)
		require.NoError(t, node.Stop())
		want := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(want)
		data := bytes.Clone(want)
		require.NoError(t, next.Send(await.Context(t), data))
		require.NoError(t, flush.Send(await.Context(t), data))
		clear(data)

		waiting := make(chan struct{}, 100)
		ctx := await.OnWait(await.Context(t), func() { waiting <- struct{}{} })
		event := await.Go(func() (cpg.Event, error) { return next.Next(ctx) })
		await.Recv(t, waiting)
		flushed := await.Background(func() error { return flush.Flush(ctx) })
		require.NoError(t, node.Kill())

		end, err := event()
		require.NoError(t, err)
		assert.Equal(t, [][]byte{want}, end.Unconfirmed)
		var losses *cpg.LossError
		require.ErrorAs(t, flushed(), &losses)
		assert.Equal(t, &cpg.LossError{Unconfirmed: [][]byte{want}}, losses)
		require.NoError(t, next.Close())
		require.NoError(t, flush.Close())
		require.NoError(t, node.Restart())
	}
}

func TestCancelledWaitsForLoneEchoesLoseAndReorderNothing(t *testing.T) {
	t.Parallel()
	g := join(t, testcluster.Start(t, testcluster.Stable(2)).Node(1), "cancel")
	for i := range 500 {
		data := []byte{byte(i), byte(i >> 8)}
		require.NoError(t, g.Send(await.Context(t), data))
		ctx, cancel := context.WithCancel(t.Context())
		e, err := g.Next(await.OnWait(ctx, func() { go cancel() }))
		cancel()
		if err != nil {
			require.ErrorIs(t, err, context.Canceled)
		}
		if e.Kind != cpg.Message {
			require.NotContains(t, []cpg.Kind{cpg.Lost, cpg.Disconnected}, e.Kind)
			e = g.until(cpg.Message)
		}
		require.Equal(t, data, e.Data)
	}
}
