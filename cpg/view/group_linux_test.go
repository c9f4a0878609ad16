package view_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
)

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}

func TestAllMembersGetAllStatesAndThenAllMessages(t *testing.T) {
	members := joinAll(t, shared(t))
	members[0].state, members[2].state = randomBytes(16<<20), []byte("three")
	for _, e := range awaitView(true, members...) {
		require.Equal(t, []ipc.NodeID{1, 2, 3}, e.View.Nodes)
		for i, m := range members {
			assert.Equal(t, m.Self(), e.States[i].From)
			assert.True(t, bytes.Equal(m.state, e.States[i].Data), "state %d", i)
		}
	}
	sizes := []int{0, 1, 64<<10 - 4, 64<<10 - 3, 64<<10 - 2, 64 << 10, 64<<10 + 1, 3 << 20, 7}
	for _, size := range sizes {
		require.NoError(t, members[1].Send(await.Context(t), randomBytes(size)))
	}
	for _, m := range members {
		for _, size := range sizes {
			e := m.next(view.Message)
			assert.Equal(t, members[1].Self(), e.From)
			assert.True(t, e.Data != nil && bytes.Equal(randomBytes(size), e.Data), "the message of %d bytes", size)
		}
	}
}

func TestSendersNeedNoReaderAndKeepTheirOrder(t *testing.T) {
	m := join(t, shared(t).Node(1), nil)
	awaitView(true, m)
	const senders, each = 4, 4000 // several windows
	var wg sync.WaitGroup
	for s := range senders {
		wg.Go(func() {
			message := make([]byte, 256)
			for i := range each {
				binary.BigEndian.PutUint32(message, uint32(s*each+i))
				assert.NoError(t, m.Send(m.ctx, message))
			}
		})
	}
	await.Return(t, wg.Wait)
	var counts [senders]int
	var e view.Event
	for range senders * each {
		require.NoError(t, m.NextInto(m.ctx, &e))
		n := int(binary.BigEndian.Uint32(e.Data))
		require.Equal(t, counts[n/each], n%each)
		counts[n/each]++
	}
}

func TestALeaveIsToldFromADeathAndFollowsTheMessages(t *testing.T) {
	members := joinAll(t, shared(t))
	first := awaitView(true, members...)[0].View
	a, b, c := members[0], members[1], members[2]

	require.NoError(t, b.Send(b.ctx, []byte("last words")))
	require.NoError(t, b.Leave(b.ctx))
	assert.Equal(t, "last words", string(a.next(view.Message).Data))
	assert.Equal(t, first, a.next(view.Ended).View)
	e := a.next(view.Exchange)
	assert.Equal(t, []view.Departure{{Member: b.Self(), Reason: cpg.ReasonLeave}}, e.Left)
	assert.Empty(t, e.Joined)
	assert.ErrorIs(t, a.Send(a.ctx, nil), view.ErrNoView)

	// A change during the exchange starts it again.
	require.NoError(t, c.Close())
	again := a.next(view.Exchange)
	assert.Equal(t, []view.Departure{{Member: c.Self(), Reason: cpg.ReasonProcDown}}, again.Left)
	require.NoError(t, a.HandOver(e.View.ID, []byte("stale")))
	require.NoError(t, a.HandOver(again.View.ID, []byte("fresh")))
	assert.Equal(t, []view.State{{From: a.Self(), Data: []byte("fresh")}}, a.next(view.Installed).States)
	assert.ErrorIs(t, a.SendIn(a.ctx, first.ID, nil), view.ErrNoView)

	var kinds []view.Kind
	for e, err := range b.Events(b.ctx) {
		require.NoError(t, err)
		kinds = append(kinds, e.Kind)
	}
	assert.ElementsMatch(t, []view.Kind{view.Message, view.Ended, view.QuorumLost, view.Disconnected}, kinds)
	assert.Equal(t, view.Disconnected, kinds[len(kinds)-1])
	for _, err := range []error{b.Send(b.ctx, nil), c.Send(c.ctx, nil), b.Leave(b.ctx), c.Leave(c.ctx)} {
		assert.ErrorIs(t, err, ipc.ErrClosed)
	}
}

func TestSilentAndForeignMembersAreNamed(t *testing.T) {
	c := shared(t)
	a := join(t, c.Node(1), &view.Config{OverdueAfter: 20 * time.Millisecond})
	awaitView(true, a)
	awaits := func(m cpg.Member) {
		_, err := a.until(func(e view.Event) bool { return len(e.Awaited) == 1 && e.Awaited[0] == m })
		require.NoError(t, err)
	}
	silent := join(t, c.Node(2), nil)
	awaits(silent.Self().Member)
	awaitView(true, a, silent)
	require.NoError(t, silent.Close())

	foreign, err := cpg.Join(a.ctx, t.Name(), &cpg.Config{IPC: *c.Node(3).IPC()})
	require.NoError(t, err)
	defer foreign.Close()
	require.NoError(t, foreign.Send(a.ctx, []byte("hello")))
	e := a.next(view.Foreign)
	assert.Equal(t, foreign.Self(), e.From.Member)
	assert.Equal(t, "hello", string(e.Data))
	awaits(foreign.Self())
	require.NoError(t, foreign.Leave(a.ctx))
	awaitView(true, a)
}

func TestAMemberThatCannotFollowIsDisconnectedAndComesBackAsANewOne(t *testing.T) {
	for cause, cfg := range map[error]*view.Config{
		ipc.ErrSlowConsumer: {IPC: ipc.Config{MaxQueueBytes: 100_000}},
		ipc.ErrTooLarge:     {MaxMessageBytes: 1000},
	} {
		a, b := join(t, shared(t).Node(1), nil), join(t, shared(t).Node(2), cfg)
		before, old := awaitView(true, a, b)[0].View, b.Self()
		for range 3 {
			if err := a.Send(a.ctx, randomBytes(200_000)); err != nil {
				require.ErrorIs(t, err, view.ErrNoView)
			}
		}
		e := a.next(view.Exchange)
		assert.Equal(t, []view.Departure{{Member: old, Reason: cpg.ReasonProcDown}}, e.Left)

		lost := b.next(view.Disconnected).Err
		assert.ErrorIs(t, lost, cause)
		assert.ErrorIs(t, b.Send(b.ctx, nil), ipc.ErrDisconnected)
		require.NoError(t, a.HandOver(e.View.ID, nil))
		awaitView(true, a) // b stays out until it asks for more
		assert.Greater(t, awaitView(true, a, b)[0].View.ID, before.ID)
		assert.Equal(t, old.Member, b.Self().Member)
		assert.NotEqual(t, old, b.Self())
		require.NoError(t, a.Close())
		require.NoError(t, b.Close())
	}
}

func TestMisuseGetsAClearError(t *testing.T) {
	refused := func(err error, text string) {
		t.Helper()
		var op *ipc.OpError
		require.ErrorAs(t, err, &op)
		assert.Equal(t, "view", op.Service)
		assert.ErrorContains(t, err, text)
	}
	nowhere := ipc.Config{SocketDir: t.TempDir()}
	for text, cfg := range map[string]view.Config{
		"MaxMessageBytes is -1": {IPC: nowhere, MaxMessageBytes: -1},
		"OverdueAfter":          {IPC: nowhere, OverdueAfter: -1},
		"ExcludeAfter":          {IPC: nowhere, ExcludeAfter: -1},
		"must not be negative":  {IPC: ipc.Config{SocketDir: nowhere.SocketDir, MaxQueueBytes: -1}},
		"gave up":               {IPC: ipc.Config{SocketDir: nowhere.SocketDir, NoReconnect: true}},
	} {
		_, err := view.Join(await.Context(t), "x", &cfg)
		refused(err, text)
	}
	_, err := view.Join(await.Context(t), strings.Repeat("x", 129), &view.Config{IPC: nowhere})
	refused(err, "129 bytes")

	m := join(t, shared(t).Node(1), &view.Config{MaxMessageBytes: 10})
	_, err = view.Join(m.ctx, t.Name(), &view.Config{IPC: *shared(t).Node(1).IPC()})
	refused(err, "already in group")
	id := m.next(view.Exchange).View.ID
	refused(m.Send(m.ctx, nil), "none is installed yet")
	refused(m.HandOver(id+1, nil), "no Exchange has announced")
	refused(m.HandOver(id, randomBytes(11)), "MaxMessageBytes is 10")

	cancelled, cancel := context.WithCancel(m.ctx)
	cancel()
	_, err = m.Next(cancelled)
	refused(err, "context canceled: the next view is waiting for [1/")
	require.NoError(t, m.HandOver(id, nil))
	refused(m.HandOver(id, nil), "already")
	m.next(view.Installed)
	refused(m.Send(m.ctx, randomBytes(11)), "not sent: message too large")
	refused(m.Send(cancelled, nil), "not sent: context canceled")
}

func TestSmallMessagesAllocateNothing(t *testing.T) {
	m := join(t, shared(t).Node(1), nil)
	awaitView(true, m)
	const burst = 10_000
	message := make([]byte, 64)
	var e view.Event
	var failed error
	perBurst := testing.AllocsPerRun(5, func() {
		for i := 0; i < burst && failed == nil; i++ {
			failed = m.Send(m.ctx, message)
		}
		for i := 0; i < burst && failed == nil; i++ {
			failed = m.NextInto(m.ctx, &e)
		}
	})
	require.NoError(t, failed)
	// The race detector makes pools drop some buffers.
	assert.Less(t, perBurst/burst, 0.05)
}

func TestHeartbeatsGoRoundDuringAnExchangeAndEndNoView(t *testing.T) {
	t.Parallel()
	c, ctx := testcluster.Simulate(t, 1), await.Context(t)
	g, err := view.Join(ctx, "g", &view.Config{IPC: *c.Node(1).IPC()})
	require.NoError(t, err)
	defer g.Close()
	expect := func(kind view.Kind) view.Event {
		e, err := g.Next(ctx)
		require.NoError(t, err)
		require.Equal(t, kind, e.Kind)
		return e
	}
	beat := func(v *view.View) {
		require.NoError(t, g.SendHeartbeat([]byte("alive")))
		e := expect(view.Heartbeat)
		assert.Equal(t, "alive", string(e.Data))
		assert.Equal(t, g.Self(), e.From)
		assert.Equal(t, &view.View{Members: []view.Member{{Member: e.From.Member}}, Ring: v.Ring, Nodes: v.Nodes, Quorate: true}, e.View)
	}
	expect(view.Connected)
	v := expect(view.Exchange).View
	beat(v)
	require.NoError(t, g.HandOver(v.ID, nil))
	expect(view.Installed)
	beat(v)
	g.RequestView()
	expect(view.Ended)
	assert.Equal(t, v.ID+1, expect(view.Exchange).View.ID)
	assert.ErrorIs(t, g.SendHeartbeat(make([]byte, 64<<10)), ipc.ErrInvalid)
}
