package view_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
)

var unprobed = &view.Config{IPC: ipc.Config{StallTimeout: -1}}

// simulatedView returns a member on each of some simulated nodes, in a quorate view.
func simulatedView(t *testing.T, nodes int) (*ipctest.Cluster, []*member) {
	c := testcluster.Simulate(t, nodes)
	var members []*member
	for _, n := range c.Nodes() {
		members = append(members, join(t, n, unprobed))
	}
	awaitView(true, members...)
	return c, members
}

func TestWhileQuorateEndsAtTheLossThoughTheReaderIsBehind(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, &ipctest.Config{Nodes: 2})
	a, b := join(t, c.Node(1), unprobed), join(t, c.Node(2), unprobed)
	assert.ErrorIs(t, context.Cause(a.WhileQuorate(t.Context())), view.ErrNoView)
	awaitView(true, a, b)
	cut, killed := a.WhileQuorate(t.Context()), b.WhileQuorate(t.Context())
	for range 1000 {
		require.NoError(t, a.Send(a.ctx, nil))
	}
	require.NoError(t, a.Flush(a.ctx))
	require.NoError(t, cut.Err())

	require.NoError(t, c.Node(2).Kill())
	await.Recv(t, killed.Done())
	await.Recv(t, cut.Done())
	assert.ErrorIs(t, context.Cause(killed), ipc.ErrDisconnected)
	assert.ErrorIs(t, context.Cause(cut), quorum.ErrInquorate)
	assert.GreaterOrEqual(t, a.Stats().QueuedEvents, 1000)
}

func TestWhileQuorateFollowsTheViewsThatWereTaken(t *testing.T) {
	t.Parallel()
	c, m := simulatedView(t, 3)
	first := m[0].WhileQuorate(t.Context())
	require.NoError(t, m[2].Leave(m[2].ctx))
	awaitView(true, m[0], m[1])
	require.NoError(t, first.Err(), "a change of members that keeps quorum")

	require.NoError(t, c.Partition([]ipc.NodeID{1}))
	await.Recv(t, first.Done())
	require.NoError(t, c.Heal())
	assert.Error(t, m[0].WhileQuorate(t.Context()).Err(), "quorum is back, but the program has yet to catch up")
	for m[0].WhileQuorate(t.Context()).Err() != nil || m[1].WhileQuorate(t.Context()).Err() != nil {
		awaitView(true, m[0], m[1])
	}
	second := m[0].WhileQuorate(t.Context())

	require.NoError(t, c.Partition([]ipc.NodeID{1}))
	m[0].next(view.QuorumLost)
	require.Error(t, second.Err(), "the stream must not be ahead of the context")
	awaitView(false, m[0])
	assert.ErrorIs(t, context.Cause(m[0].WhileQuorate(t.Context())), quorum.ErrInquorate)
}

func TestLeaveKeepsToItsContextUnderFlowControlAndASecondWaitsForIt(t *testing.T) {
	t.Parallel()
	c, members := simulatedView(t, 1)
	m := members[0]
	require.NoError(t, c.Node(1).SetFlowControl(true))
	require.NoError(t, m.Send(m.ctx, []byte("held back")))
	ctx, cancel := context.WithCancel(m.ctx)
	first := await.Go(func() (time.Time, error) {
		err := m.Leave(ctx)
		return time.Now(), err
	})
	await.Until(t, "the first has begun", func() bool { return errors.Is(m.SendIn(m.ctx, 0, nil), ipc.ErrClosed) })
	second := await.Go(func() (error, error) {
		err := m.Leave(m.ctx)
		return m.Err(), err
	})
	assert.ErrorIs(t, m.Flush(await.Within(t, 100*time.Millisecond)), context.DeadlineExceeded)
	require.NoError(t, m.Err())

	cancelled := time.Now()
	cancel()
	returned, err := first()
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, ipc.ErrUnconfirmed)
	assert.Less(t, returned.Sub(cancelled), 10*time.Second, "it waited for room in the daemon's queue, as Close does")
	ended, err := second()
	assert.ErrorIs(t, err, ipc.ErrClosed)
	assert.ErrorIs(t, ended, ipc.ErrClosed, "the second returned while the group was open")
}

func TestFlushAndStatsAccountForEveryMessage(t *testing.T) {
	t.Parallel()
	c, members := simulatedView(t, 1)
	m, node := members[0], c.Node(1)
	send := func(text string) { require.NoError(t, m.Send(m.ctx, []byte(text))) }
	send("a")
	send(string(make([]byte, 100_000)))
	require.NoError(t, m.Flush(m.ctx))
	stats := m.Stats()
	assert.Positive(t, stats.QueuedBytes)
	stats.QueuedBytes = 0
	assert.Equal(t, view.Stats{MessagesSent: 2, BytesSent: 100_001, MessagesReceived: 2, BytesReceived: 100_001, Views: 1, QueuedEvents: 2}, stats)

	var losses *cpg.LossError
	require.NoError(t, node.DropMessages(1))
	send("dropped")
	m.next(view.Lost)
	err := m.Flush(m.ctx)
	require.ErrorAs(t, err, &losses)
	assert.Equal(t, &cpg.LossError{Lost: [][]byte{[]byte("dropped")}}, losses)
	assert.NotErrorIs(t, err, ipc.ErrUnconfirmed)
	require.NoError(t, m.Flush(m.ctx), "a loss is reported once")

	m.next(view.Installed)
	require.NoError(t, node.Stop())
	send("in doubt")
	await.Until(t, "it has left the process", m.HasPacketsInFlight)
	require.NoError(t, node.Kill())
	err = m.Flush(m.ctx)
	require.ErrorAs(t, err, &losses)
	assert.Equal(t, &cpg.LossError{Unconfirmed: [][]byte{[]byte("in doubt")}}, losses)
	assert.ErrorIs(t, err, ipc.ErrUnconfirmed)
	m.next(view.Disconnected)
	stats = m.Stats()
	assert.Equal(t, []int{1, 1, 2, 0, 0}, []int{int(stats.Lost), int(stats.Unconfirmed), int(stats.Views), stats.QueuedEvents, stats.PendingBytes})
}

func TestASelectLoopGetsEachMessageOfAPackAndJoinsAgain(t *testing.T) {
	t.Parallel()
	c, members := simulatedView(t, 1)
	m := members[0]
	var e view.Event
	next := func(kind view.Kind) {
		for ok := false; !ok || e.Kind != kind; {
			await.Recv(t, m.Ready())
			var err error
			ok, err = m.TryNext(&e)
			require.NoError(t, err)
		}
	}
	for i := range math.MaxUint8 {
		require.NoError(t, m.Send(m.ctx, []byte{byte(i)}))
	}
	for i := range math.MaxUint8 {
		next(view.Message)
		require.Equal(t, []byte{byte(i)}, e.Data)
	}
	require.NoError(t, c.Node(1).Restart())
	next(view.Connected)
	assert.Equal(t, ipc.Epoch(2), e.Epoch)
}

func TestAGroupThatHasGivenUpIsDoneBeforeItsEventsAreTaken(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 1)
	m := join(t, c.Node(1), &view.Config{IPC: ipc.Config{StallTimeout: -1, NoReconnect: true, MaxQueueBytes: 10_000}})
	awaitView(true, m)
	for m.Send(m.ctx, make([]byte, 5000)) == nil {
		continue
	}
	await.Recv(t, m.Done())
	assert.ErrorIs(t, m.Err(), ipc.ErrSlowConsumer)
}

func TestACloseThatWaitsForTheDaemonRefusesSendsAndYieldsToALeave(t *testing.T) {
	t.Parallel()
	c, members := simulatedView(t, 1)
	m := members[0]
	require.NoError(t, c.Node(1).SetFlowControl(true))
	quorate, start := m.WhileQuorate(t.Context()), time.Now()
	closed := await.Background(m.Close)
	await.Recv(t, quorate.Done())
	assert.ErrorIs(t, m.Send(m.ctx, nil), ipc.ErrClosed)
	assert.ErrorIs(t, m.Leave(await.Within(t, time.Millisecond)), ipc.ErrClosed)
	assert.Less(t, time.Since(start), 10*time.Second, "it waited for room in the daemon's queue")
	assert.NoError(t, closed())
}
