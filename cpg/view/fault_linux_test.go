package view_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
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
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

func TestQuorumGainedWithoutANewRingGivesANewView(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, &ipctest.Config{Nodes: 4, Down: []ipc.NodeID{3, 4}, Settings: map[string]string{"totem.token": "5000"}})
	a, b := join(t, c.Node(1), nil), join(t, c.Node(2), nil)
	before := awaitView(false, a, b)[0].View
	votes, err := votequorum.Open(a.ctx, c.Node(1).IPC())
	require.NoError(t, err)
	defer votes.Close()
	require.NoError(t, votes.SetExpected(a.ctx, 2))
	after := awaitView(true, a, b)[0].View
	assert.Equal(t, before.Ring, after.Ring)
	assert.Greater(t, after.ID, before.ID)
}

func TestAStallEndsQuorumAndADeathLeavesMessagesUnconfirmed(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, nil).Node(1)
	m := join(t, n, &view.Config{IPC: ipc.Config{StallTimeout: time.Second}})
	first := awaitView(true, m)[0].View
	require.NoError(t, n.Stop())
	assert.ErrorIs(t, m.next(view.QuorumLost).Err, ipc.ErrStalled)
	require.NoError(t, n.Continue())
	second := awaitView(true, m)[0].View
	assert.Equal(t, first.Members, second.Members)

	// A send that waits for the window honours its context.
	require.NoError(t, n.Stop())
	accepted := 0
	for ; ; accepted++ {
		brief, cancel := context.WithTimeout(m.ctx, 100*time.Millisecond)
		err := m.Send(brief, make([]byte, 10_000))
		if cancel(); err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorIs(t, err, ipc.ErrNotSent)
			break
		}
	}
	waiting := make(chan error)
	go func() { waiting <- m.Send(m.ctx, make([]byte, 10_000)) }()
	require.NoError(t, n.Restart())
	if err := await.Recv(t, waiting); err == nil {
		accepted++
	}
	lost := 0
	e, err := m.until(func(e view.Event) bool {
		if e.Kind == view.Lost {
			lost++
		}
		return e.Kind == view.Disconnected
	})
	require.NoError(t, err)
	assert.NotEmpty(t, e.Unconfirmed)
	assert.Equal(t, accepted, lost+len(e.Unconfirmed))
	assert.Greater(t, awaitView(true, m)[0].View.ID, second.ID)
}

func TestALeaveDoesNotWaitForASilentMember(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 2)
	m := join(t, c.Node(1), nil)
	awaitView(true, m)
	require.NoError(t, c.Node(1).SetFlowControl(true))
	require.NoError(t, m.Send(m.ctx, []byte("overtaken")))
	silent, err := cpg.Join(m.ctx, t.Name(), &cpg.Config{IPC: *c.Node(2).IPC()})
	require.NoError(t, err)
	defer silent.Close()
	require.NoError(t, c.Node(1).SetFlowControl(false))
	assert.Equal(t, "overtaken", string(m.next(view.Lost).Data))
	assert.NoError(t, m.Leave(m.ctx))
}

func TestAGroupEndsWhenItMayNotReconnect(t *testing.T) {
	t.Parallel()
	n := testcluster.Start(t, &ipctest.Config{Settings: map[string]string{"quorum": ""}}).Node(1)
	_, err := view.Join(await.Context(t), "x", &view.Config{IPC: *n.IPC()})
	require.ErrorIs(t, err, quorum.ErrNoProvider)

	m := join(t, n, &view.Config{AllowNoProvider: true, IPC: ipc.Config{NoReconnect: true}})
	awaitView(true, m)
	require.NoError(t, n.Kill())
	assert.ErrorIs(t, m.next(view.Disconnected).Err, ipc.ErrDisconnected)
	_, err = m.Next(m.ctx)
	assert.ErrorIs(t, err, ipc.ErrGaveUp)
	assert.ErrorIs(t, m.Leave(m.ctx), ipc.ErrGaveUp)
}

func TestTheBoardFollowsAPartition(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, &ipctest.Config{Nodes: 3})
	var running sync.WaitGroup
	t.Cleanup(func() { await.Return(t, running.Wait) })
	var boards []*Board
	for _, m := range joinAll(t, c) {
		b := &Board{group: m.Group}
		running.Go(func() { assert.NoError(t, b.Run(context.Background())) })
		boards = append(boards, b)
	}
	post := func(round string) {
		for i, b := range boards {
			require.NoError(t, b.Post(await.Context(t), fmt.Sprint(round, i+1)))
		}
	}
	shows := func(b *Board, wantQuorate bool, want ...string) {
		await.Until(t, fmt.Sprint("a board shows ", want), func() bool {
			notices, quorate := b.Read()
			return quorate == wantQuorate && slices.Equal(slices.Sorted(maps.Values(notices)), want)
		})
	}

	post("a")
	shows(boards[0], true, "a1", "a2", "a3")
	require.NoError(t, c.Partition([]ipc.NodeID{1}))
	post("b")
	shows(boards[0], false, "b1")
	shows(boards[1], true, "b2", "b3")
	require.NoError(t, c.Heal())
	post("c")
	for _, b := range boards {
		shows(b, true, "c1", "c2", "c3")
	}
}
