package view

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// ErrNoView means that the view of a send has ended, or that none has been
// installed yet. The next [Installed] event brings another.
var ErrNoView = errors.New("the view has ended, or none is installed yet")

// HandOver answers the [Exchange] of a view with this member's state, which can
// be empty. It does not wait, and does not keep state. If a change has overtaken
// that exchange it does nothing, since another Exchange or a [Disconnected] is
// on its way.
//
// After an error, such as [ipc.ErrTooLarge], the members are still waiting: hand
// over something else, or close the group.
func (g *Group) HandOver(id ID, state []byte) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	defer g.wake()
	return wrap("hand over", g.machine.handOver(id, state))
}

// Send is [Group.SendIn] for the view of the last [Installed] event taken.
func (g *Group) Send(ctx context.Context, data []byte) error {
	return g.SendIn(ctx, ID(g.reader.installed.Load()), data)
}

// SendIn sends a message to all members of a view, this one included. It is
// delivered in that view or not at all. Small messages are packed together when
// they come faster than the ring turns, and never wait for a timer.
//
// SendIn waits while 1 MiB is on its way, but never for [Group.Next] or for a
// new view. It does not keep data. An error wraps [ipc.ErrNotSent], and also
// [ErrNoView] if the view has ended. Success does not yet mean delivery.
func (g *Group) SendIn(ctx context.Context, id ID, data []byte) error {
	g.mu.Lock()
	err := g.admit(ctx, id, data)
	if err == nil && g.machine.outbox.full() {
		err = g.awaitRoom(ctx, id, data)
	}
	if err == nil {
		g.machine.outbox.add(data)
		g.wake()
	}
	g.mu.Unlock()
	if err != nil {
		return wrap("send", errs.NotSent(err))
	}
	return nil
}

// admit returns why a message cannot be accepted, or nil. The caller holds mu.
func (g *Group) admit(ctx context.Context, id ID, data []byte) error {
	if g.leaving.Load() {
		return ipc.ErrClosed
	}
	if err := g.machine.admits(id, data); err != nil {
		if final := wait.Cause(g.ctx); final != nil {
			return final
		}
		return err
	}
	return ctx.Err()
}

// awaitRoom waits until the outbox is not full. The caller holds mu.
func (g *Group) awaitRoom(ctx context.Context, id ID, data []byte) (err error) {
	g.waiting++
	for err == nil && g.machine.outbox.full() {
		g.mu.Unlock()
		select {
		case <-g.room:
		case <-ctx.Done():
		}
		g.mu.Lock()
		err = g.admit(ctx, id, data)
	}
	if g.waiting--; g.waiting > 0 {
		wait.Signal(g.room) // what woke this send may concern the next one too
	}
	if err != nil && errors.Is(err, ctx.Err()) {
		return fmt.Errorf("%w while waiting for earlier messages to come back", err)
	}
	return err
}
