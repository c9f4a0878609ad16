package redial

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
)

func TestEmptyEventsCountTowardTheBound(t *testing.T) {
	q := NewQueue[int](10 * entryCost)
	for i := range 11 {
		require.NoError(t, q.Push(i, 0, nil))
	}
	assert.ErrorIs(t, q.Push(11, 0, nil), ipc.ErrSlowConsumer)
}

func TestOneEventOfAnySizeIsAdmittedBeyondTheBound(t *testing.T) {
	q := NewQueue[int](1000)
	huge := bytes.Repeat([]byte("huge"), 100_000)
	require.NoError(t, q.Push(1, 0, []byte("before")))
	require.NoError(t, q.Push(2, 0, huge))
	require.NoError(t, q.Push(3, 0, []byte("behind")))
	for i, want := range [][]byte{[]byte("before"), huge} {
		require.ErrorIs(t, q.Push(4, 0, huge), ipc.ErrSlowConsumer)
		event, payload, err := q.Pop(await.Context(t), nil)
		require.NoError(t, err)
		assert.Equal(t, i+1, event)
		assert.Equal(t, want, payload)
	}
	require.NoError(t, q.Push(4, 0, huge))
}

func TestACancelledPopTakesNothing(t *testing.T) {
	q := NewQueue[int](1000)
	q.Force(1, 0)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, _, err := q.Pop(ctx, nil)
	require.ErrorIs(t, err, context.Canceled)
	events, _ := q.Len()
	assert.Equal(t, 1, events)
}

func TestSeveralTakersGetEachEventOnceAndAllSeeTheEnd(t *testing.T) {
	const count = 20000
	q := NewQueue[int](1 << 30)
	var sum atomic.Int64
	var takers sync.WaitGroup
	for range 4 {
		takers.Go(func() {
			event, _, err := q.Pop(await.Context(t), nil)
			for ; err == nil; event, _, err = q.Pop(await.Context(t), nil) {
				sum.Add(int64(event))
			}
			assert.ErrorIs(t, err, ipc.ErrClosed)
		})
	}
	for i := range count {
		require.NoError(t, q.Push(i+1, 0, nil))
	}
	q.End(ipc.ErrClosed)
	await.Return(t, takers.Wait)
	assert.Equal(t, int64(count*(count+1)/2), sum.Load())
}
