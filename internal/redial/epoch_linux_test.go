package redial_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
)

// A stallReporter queues what it is told of stalls.
type stallReporter struct{ queue *redial.Queue[bool] }

func (stallReporter) Begin() error              { return nil }
func (stallReporter) Event([]byte) error        { return nil }
func (r stallReporter) Stall(cause error) error { return r.queue.Push(cause != nil, 0, nil) }
func (stallReporter) End(error)                 {}

// A daemon that wakes up answers a subscription with the ring it fell asleep in.
func TestAStallBetweenHandshakeAndSubscriptionIsReported(t *testing.T) {
	t.Parallel()
	ctx := await.Context(t)
	node := testcluster.Start(t, nil).Node(1)
	cfg := node.IPC()
	cfg.StallTimeout = 500 * time.Millisecond

	s, err := redial.OpenStream(ctx, redial.StreamConfig[bool]{
		Service: "quorum",
		IPC:     cfg,
		Subscribe: func(_ context.Context, l *redial.Link, q *redial.Queue[bool]) (redial.Handler, error) {
			require.NoError(t, node.Stop())
			await.Until(t, "the probe has found the stall", l.Stalled)
			return stallReporter{q}, nil
		},
	})
	require.NoError(t, err)
	defer s.Close()
	require.NoError(t, node.Continue())

	for _, want := range []bool{true, false} {
		stalled, err := s.Next(ctx)
		require.NoError(t, err)
		assert.Equal(t, want, stalled)
	}
}
