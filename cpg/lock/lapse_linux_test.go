package lock

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock/internal/core"
	"github.com/go-corosync/corosync/cpg/lock/internal/table"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// lapsedLock returns a lock as a process finds it that has been frozen since the machine's
// start: the lease has run out, and no goroutine has noticed.
func lapsedLock(t *testing.T) *Held {
	c := core.New(core.Config{Process: 1})
	c.Configure(core.Cluster{Nodes: []ipc.NodeID{1}})
	h := &Held{request: core.Request{Name: "x", Mode: table.Exclusive}}
	self, now := view.Member{Member: cpg.Member{Node: 1, PID: 1}, Incarnation: 1}, time.Millisecond
	v := &view.View{ID: 1, Members: []view.Member{self}, Ring: ipc.RingID{Node: 1, Seq: 4}, Nodes: []ipc.NodeID{1}, Quorate: true}
	observe := func(kind view.Kind, data []byte) {
		require.NoError(t, c.Observe(&view.Event{Kind: kind, From: self, View: v, Data: data}, now))
	}
	observe(view.Connected, nil)
	require.NoError(t, c.Lock(&h.request, now))
	state := c.Exchange(&view.Event{View: v}, nil, now, time.Now())
	require.NoError(t, c.Install(&view.Event{View: v, States: []view.State{{From: self, Data: state}}}, true, now))
	for ; c.Stats().Held == 0; now += time.Millisecond {
		require.Less(t, now, time.Second)
		if renewal := c.Flush(now).Renewal; renewal != nil {
			observe(view.Heartbeat, renewal)
		}
		if data, in := c.NextMessage(nil); in != 0 {
			observe(view.Message, data)
		}
	}
	observe(view.Ended, nil) // The space then needs no group to send to.
	h.space = &Space{core: c, log: slog.New(slog.DiscardHandler), timer: time.NewTimer(maxWait), requests: map[uint64]*Held{h.request.ID: h}}
	h.space.expiry.Store(int64(c.Expiry()))
	return h
}

func TestEachFirstLookAfterAPauseFindsTheLockLost(t *testing.T) {
	assert.True(t, wait.IsClosed(lapsedLock(t).Context().Done()))
	assert.Error(t, lapsedLock(t).Context().Err())
	assert.ErrorIs(t, context.Cause(lapsedLock(t).Context()), ErrExpired)
	assert.Zero(t, lapsedLock(t).Expiry())
	assert.ErrorIs(t, lapsedLock(t).SetValue(nil), ErrExpired)
	assert.ErrorIs(t, lapsedLock(t).Convert(t.Context(), Shared), ErrExpired)

	ctx, release := lapsedLock(t).bind(t.Context())
	defer release()
	assert.Error(t, ctx.Err())

	h := lapsedLock(t)
	h.Unlock()
	_, valid := h.Value()
	assert.False(t, valid)
}
