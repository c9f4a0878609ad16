package sim_test

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
)

// requireLost checks that err reports these messages, and no others, as dropped.
func requireLost(t *testing.T, err error, texts ...string) {
	t.Helper()
	var want cpg.LossError
	for _, text := range texts {
		want.Lost = append(want.Lost, []byte(text))
	}
	var got *cpg.LossError
	require.ErrorAs(t, err, &got)
	assert.Equal(t, &want, got)
	assert.NotErrorIs(t, err, ipc.ErrUnconfirmed)
}

func TestDroppedMessageIsLostInItsPlace(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 2)
	g, peer := join(t, c.Node(1)), join(t, c.Node(2))
	send(t, g, "a")
	require.NoError(t, c.Node(1).DropMessages(2))
	send(t, g, "b", "", "c")

	assert.Equal(t, []string{"message a", "lost b", "lost ", "message c"}, nextOutcomes(t, g, 4))
	assert.Equal(t, []string{"message a", "message c"}, nextOutcomes(t, peer, 2))
	assert.EqualValues(t, 2, g.Stats().Lost)
	requireLost(t, g.Flush(await.Context(t)), "b", "")
	assert.NoError(t, g.Flush(await.Context(t)), "a loss is reported once")
}

func TestLastMessageIsFoundLostWithoutBeingAsked(t *testing.T) {
	t.Parallel()
	n := testcluster.Simulate(t, 1).Node(1)
	g := join(t, n)
	for _, text := range []string{"first", "after a pause"} {
		require.NoError(t, n.DropMessages(1))
		send(t, g, text)
		e := next(t, g, cpg.Message, cpg.Lost)
		assert.Equal(t, cpg.Lost, e.Kind)
		assert.Equal(t, text, string(e.Data))
		assert.ErrorIs(t, e.Err, ipc.ErrNotSent)
	}
}

func TestEqualMessagesAreEachAccountedFor(t *testing.T) {
	t.Parallel()
	n := testcluster.Simulate(t, 1).Node(1)
	g := join(t, n)
	require.NoError(t, n.DropMessages(1))
	send(t, g, "same", "same", "same")
	assert.ElementsMatch(t, []string{"message same", "message same", "lost same"}, nextOutcomes(t, g, 3))
}

func TestSendConfirmedReportsItsOwnLoss(t *testing.T) {
	t.Parallel()
	n := testcluster.Simulate(t, 1).Node(1)
	g := join(t, n)
	require.NoError(t, n.DropMessages(1))
	err := g.SendConfirmed(await.Context(t), []byte("a"))
	assert.ErrorIs(t, err, ipc.ErrNotSent)
	assert.NotErrorIs(t, err, ipc.ErrUnconfirmed)
	assert.ErrorContains(t, err, "dropped")

	assert.NoError(t, g.SendConfirmed(await.Context(t), []byte("b")))
	assert.NoError(t, g.Flush(await.Context(t)), "SendConfirmed has reported the loss")
	assert.Equal(t, []string{"lost a", "message b"}, nextOutcomes(t, g, 2))
}

func TestLeaveReportsLossesAndStillLeaves(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 2)
	g, peer := join(t, c.Node(1)), join(t, c.Node(2))
	next(t, peer, cpg.MembersChanged)
	require.NoError(t, c.Node(1).DropMessages(1))
	send(t, g, "a")
	requireLost(t, g.Leave(await.Context(t)), "a")
	assert.Equal(t, []cpg.Change{{Member: g.Self(), Reason: cpg.ReasonLeave}}, next(t, peer, cpg.MembersChanged, cpg.Message).Left)
}

func TestSendOnlyGroupReportsALossAtTheNextSend(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 2)
	peer := join(t, c.Node(2))
	g := testutil.Closing(cpg.Join(await.Context(t), "g", &cpg.Config{IPC: *c.Node(1).IPC(), SendOnly: true}))(t)
	require.NoError(t, c.Node(1).DropMessages(1))
	send(t, g, "a")
	await.Until(t, "the loss is known", func() bool { return g.Stats().Lost == 1 })

	requireLost(t, g.Send(await.Context(t), []byte("refused")), "a")
	send(t, g, "b")
	assert.NoError(t, g.Flush(await.Context(t)))
	assert.Equal(t, []string{"message b"}, nextOutcomes(t, peer, 1))
}

func TestWindowFullOfDroppedMessagesOpensAgain(t *testing.T) {
	t.Parallel()
	n := testcluster.Simulate(t, 1).Node(1)
	g := join(t, n)
	require.NoError(t, n.DropMessages(math.MaxInt))
	var texts, want []string
	for i := range 50 { // three windows
		texts = append(texts, fmt.Sprintf("%65536d", i))
		want = append(want, "lost "+texts[i])
	}
	send(t, g, texts...)
	require.NoError(t, n.DropMessages(0))
	send(t, g, "through")

	requireLost(t, g.Flush(await.Context(t)), texts...)
	assert.Equal(t, append(want, "message through"), nextOutcomes(t, g, len(texts)+1))
	assert.Zero(t, g.Stats().PendingBytes)
}

func TestLargeMessageShowsUpAnEarlierLoss(t *testing.T) {
	t.Parallel()
	n := testcluster.Simulate(t, 1).Node(1)
	g := join(t, n)
	require.NoError(t, n.DropMessages(math.MaxInt))
	send(t, g, "a")
	large := bytes.Repeat([]byte("large"), 1<<19)
	require.NoError(t, g.SendConfirmed(await.Context(t), large))
	assert.Equal(t, []string{"lost a"}, nextOutcomes(t, g, 1))
	assert.True(t, bytes.Equal(large, next(t, g, cpg.Message).Data))
}

func TestLostEventsCountTowardTheQueuesBound(t *testing.T) {
	t.Parallel()
	n := testcluster.Simulate(t, 1).Node(1)
	cfg := &cpg.Config{IPC: *n.IPC()}
	cfg.IPC.MaxQueueBytes = 16 << 10
	g, err := cpg.Join(await.Context(t), "g", cfg)
	require.NoError(t, err)
	defer g.Close()
	require.NoError(t, n.DropMessages(10))
	_, err = g.SendBatch(await.Context(t), slices.Repeat([][]byte{make([]byte, 10_000)}, 10))
	require.NoError(t, err)
	await.Recv(t, g.Session().Context().Done())
	for range 10 {
		require.Equal(t, cpg.Lost, next(t, g, cpg.Lost, cpg.Disconnected).Kind)
	}
	assert.ErrorIs(t, next(t, g, cpg.Lost, cpg.Disconnected).Err, ipc.ErrSlowConsumer)
}
