package view

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/losslog"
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
	if g.group == nil {
		return wrap("hand over", errs.ErrZeroHandle)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	defer g.wake()
	return wrap("hand over", g.machine.handOver(id, state))
}

// Send is [Group.SendIn] for the view of the last [Installed] event taken.
func (g *Group) Send(ctx context.Context, data []byte) error {
	return g.SendIn(ctx, ID(g.consumer.installed.Load()), data)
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
	err := g.checkSend(ctx, id, data)
	if err == nil && g.machine.outbox.full() {
		err = g.awaitRoom(ctx, id, data)
	}
	if err == nil {
		g.machine.outbox.add(data)
		g.producer.stats.MessagesSent++
		g.producer.stats.BytesSent += uint64(len(data))
		g.wake()
	}
	g.mu.Unlock()
	if err != nil {
		return wrap("send", errs.NotSent(err))
	}
	return nil
}

// checkSend returns why a message cannot be accepted, or nil. The caller holds mu.
func (g *Group) checkSend(ctx context.Context, id ID, data []byte) error {
	switch {
	case g.group == nil:
		return errs.ErrZeroHandle
	case g.leaving.Load():
		return ipc.ErrClosed
	case g.ctx.Err() != nil:
		return context.Cause(g.ctx)
	}
	if err := g.machine.checkMessage(id, data); err != nil {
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
		case <-g.ctx.Done():
		case <-ctx.Done():
		}
		g.mu.Lock()
		err = g.checkSend(ctx, id, data)
	}
	if g.waiting--; g.waiting > 0 {
		wait.Signal(g.room) // What woke this send may concern the next one too.
	}
	if err != nil && errors.Is(err, ctx.Err()) {
		return fmt.Errorf("%w while waiting for earlier messages to come back", err)
	}
	return err
}

// Flush waits until every message sent so far has come back to this member, or is
// known not to come. It never waits for [Group.Next] or for a new view.
//
// The error wraps a [*cpg.LossError] with those that did not come back, unless an
// earlier Flush has reported them. The stream reports them regardless. The error
// wraps [ipc.ErrUnconfirmed] if members may have any of them, or if ctx has ended.
func (g *Group) Flush(ctx context.Context) error {
	if g.group == nil {
		return wrap("flush", errs.ErrZeroHandle)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	since := g.producer.losses.Cursor()
	if err := g.drain(ctx); err != nil {
		return wrap("flush", errs.Unconfirmed(err))
	}
	report := g.producer.losses.Take(since, losslog.AllEpochs)
	if report == nil && errors.Is(wait.Cause(g.ctx), ipc.ErrClosed) {
		return wrap("flush", ipc.ErrClosed)
	}
	return wrap("flush", report.Mark((*cpg.LossError)(report)))
}

// drain waits until all that is in the outbox now has left it, which the end of the
// epoch brings about too. The caller holds mu, which is released meanwhile.
func (g *Group) drain(ctx context.Context) error {
	o := &g.machine.outbox
	for target := o.removed + uint64(o.bytes); o.removed < target; {
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("%w while waiting for the messages to come back", err)
		}
		if g.progress == nil {
			g.progress = make(chan struct{})
		}
		progress := g.progress
		g.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		g.mu.Lock()
	}
	return nil
}
