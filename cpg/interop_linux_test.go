package cpg_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/corotool"
	"github.com/go-corosync/corosync/internal/testutil/cpeer"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
)

func TestGoAndLibcpgMembersSeeTheSameBytesInTheSameOrder(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Stable(3))
	ctx := await.Context(t)
	// Each member sends 12 MB, so every ring wraps a dozen times or more.
	sizes := []int{0, 1, 3, 4, 4095, 64 << 10, 1_047_552, 1_047_553, 5 << 20}
	for i := range 600 {
		sizes = append(sizes, i*i%16001)
	}
	var gos []member
	var peers []*cpeer.Peer
	for _, node := range cluster.Nodes() {
		gos, peers = append(gos, join(t, node, "mixed")), append(peers, cpeer.Start(t, node, "mixed"))
	}
	for _, g := range gos {
		g.untilSize(6)
	}

	var senders sync.WaitGroup
	defer await.Return(t, senders.Wait)
	for i := range gos {
		senders.Go(func() {
			for n, size := range sizes {
				assert.NoError(t, gos[i].Send(ctx, cpeer.Payload(size, uint32(n))))
			}
			assert.NoError(t, gos[i].Flush(ctx))
		})
		senders.Go(func() {
			for n, size := range sizes {
				assert.NoError(t, peers[i].Send(ctx, size, uint32(n)))
			}
		})
	}

	sent := map[cpg.Member]int{}
	for range 6 * len(sizes) {
		e := gos[0].until(cpg.Message)
		n := sent[e.From]
		sent[e.From]++
		require.True(t, bytes.Equal(cpeer.Payload(sizes[n], uint32(n)), e.Data), "message %d of %v", n, e.From)
		for _, g := range gos[1:] {
			other := g.until(cpg.Message)
			require.Equal(t, e.From, other.From)
			require.True(t, bytes.Equal(e.Data, other.Data), "message %d of %v", n, e.From)
		}
		want := cpeer.MessageRecord(cpeer.Member(e.From), e.Data)
		for _, p := range peers {
			got, err := p.NextMessage(ctx)
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
	}

	assert.Contains(t, corotool.Run(t, cluster.Node(2), "cpgtool", "-n"), "mixed")
	out := corotool.Run(t, cluster.Node(2), "cpgtool")
	for _, node := range cluster.Nodes() {
		assert.Regexp(t, fmt.Sprintf(`\s%d\s+%d \(`, os.Getpid(), node.ID()), out)
	}
}

// It is not parallel. Under the race detector, copying so much can pause the whole
// process, which the groups of other tests would report as a stall.
func TestALargeMessageSurvivesMembersComingAndGoing(t *testing.T) {
	cluster := testcluster.Start(t, testcluster.Stable(2))
	ctx := await.Context(t)
	peer := cpeer.Start(t, cluster.Node(2), "large")
	sender := join(t, cluster.Node(1), "large")
	data := cpeer.Payload(24<<20, 1)

	// A raw member sees the fragments. While node 2 holds up the ring, a join is queued
	// behind the first of them. That member leaves when the message has started again.
	spy, visitor := joinRaw(t, cluster.Node(2), "large", 1), dialRaw(t, cluster.Node(1))
	sender.untilSize(3)
	require.NoError(t, cluster.Node(2).Stop())
	sent := await.Background(func() error { return sender.SendConfirmed(ctx, data) })
	await.Until(t, "the first fragment has been accepted", func() bool { return sender.Stats().PendingBytes > 1<<20 })
	require.NoError(t, visitor.call(cpgwire.Join("large", 2), nil))
	require.NoError(t, cluster.Node(2).Continue())
	starts := 0
	for done := false; !done; {
		m, err := spy.Recv(ctx)
		require.NoError(t, err)
		if m.ID != cpgwire.FragmentEvent {
			continue
		}
		r := wire.NewReader(append(make([]byte, wire.ReplyHeaderSize), m.Body...))
		p := cpgwire.ReadPiece(&r)
		if done = p.Part == cpgwire.Last; p.Part == cpgwire.First && int(p.Total) == len(data) {
			if starts++; starts == 2 {
				require.NoError(t, visitor.call(cpgwire.Leave("large", 2), nil))
			}
		}
	}
	err := sent()
	require.NoError(t, err)
	assert.Greater(t, starts, 1, "the message was never interrupted")

	sender.say("end")
	assert.True(t, bytes.Equal(data, sender.until(cpg.Message).Data))
	assert.Equal(t, "end", sender.text())
	for _, want := range [][]byte{data, []byte("end")} {
		got, err := peer.NextMessage(ctx)
		require.NoError(t, err)
		assert.Equal(t, cpeer.MessageRecord(cpeer.Member(sender.Self()), want), got)
	}
}

func TestAnAbandonedLargeMessageReachesNobody(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, nil).Node(1)
	peer := cpeer.Start(t, node, "abandoned")
	g := join(t, node, "abandoned")
	require.NoError(t, node.Stop())
	ctx, cancel := context.WithCancel(t.Context())
	sent := await.Background(func() error { return g.Send(ctx, make([]byte, 3<<20)) })
	await.Until(t, "the first fragment is out", func() bool { return g.Stats().PendingBytes > 0 })
	cancel()
	err := sent()
	require.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, ipc.ErrNotSent)
	assert.NotErrorIs(t, err, ipc.ErrUnconfirmed)
	require.NoError(t, node.Continue())

	// The marker that follows it is as invisible to libcpg.
	await.Until(t, "all is back", func() bool { return g.Stats().PendingBytes == 0 })
	g.say("after")
	assert.Equal(t, "after", g.text())
	got, err := peer.NextMessage(await.Context(t))
	require.NoError(t, err)
	assert.Equal(t, cpeer.MessageRecord(cpeer.Member(g.Self()), []byte("after")), got)
}
