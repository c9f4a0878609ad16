package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
)

// Next waits for the next event, whose slices the caller owns. Calling it after
// [Disconnected] makes the group join again.
//
// If ctx ends, the group stays usable and no event is lost. Any other error is
// final, and comes after all events: it wraps [ipc.ErrClosed] after Close or
// Leave, [ipc.ErrGaveUp], or a failure that retrying cannot cure.
//
// A program that leaves more than [ipc.Config.MaxQueueBytes] untaken is
// disconnected with [ipc.ErrSlowConsumer]. One event can go beyond that bound.
func (g *Group) Next(ctx context.Context) (Event, error) {
	var e Event
	err := g.NextInto(ctx, &e)
	return e, err
}

// NextInto is [Group.Next] that overwrites e and reuses the memory of e.Data,
// so that small messages need no allocation. On an error it leaves e alone.
func (g *Group) NextInto(ctx context.Context, e *Event) error {
	if ctx.Err() == nil { // Most calls find the next message of a pack.
		if ok, _ := g.take(e); ok {
			return nil
		}
	}
	err := wait.Until(ctx, g.Ready(), func() (bool, error) { return g.take(e) })
	if err != nil && errors.Is(err, ctx.Err()) && g.group != nil {
		err = g.explain(err)
	}
	return wrap("next", err)
}

// explain adds to the error of an ended context what the group was waiting for.
func (g *Group) explain(err error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if lost := wait.Cause(g.session.Context()); lost != nil && g.ctx.Err() == nil {
		return fmt.Errorf("%w: %w", err, lost)
	}
	if g.machine.changing() {
		awaited, why := g.machine.whyOverdue()
		return fmt.Errorf("%w: the next view is waiting for %v: %s", err, awaited, why)
	}
	return err
}

// TryNext is [Group.NextInto] that never waits. If no event is there, ok is false
// and that is no error. Use it with [Group.Ready].
func (g *Group) TryNext(e *Event) (ok bool, err error) {
	ok, err = g.take(e)
	return ok, wrap("next", err)
}

func (g *Group) take(e *Event) (bool, error) {
	switch {
	case g.group == nil:
		return false, errs.ErrZeroHandle
	case e == nil:
		return false, errs.Invalid("the event to fill in is nil")
	}
	return g.consumer.take(e)
}

// Ready returns a channel for a select loop, as [cpg.Group.Ready] does. Call
// [Group.TryNext] at least once after each receive from it.
func (g *Group) Ready() <-chan struct{} {
	if g.group == nil {
		return wait.Closed // TryNext has an error to give.
	}
	return g.consumer.queue.Ready
}

// Events yields what [Group.Next] returns. After Close or Leave it just ends;
// any other error is yielded, and ends it too.
func (g *Group) Events(ctx context.Context) iter.Seq2[Event, error] {
	return redial.Events(ctx, g.Next)
}

// Self returns this member as of the last [Connected] event taken, or at first
// as Join made it.
func (g *Group) Self() Member {
	g.consumer.mu.Lock()
	defer g.consumer.mu.Unlock()
	return g.consumer.self
}

// WhileQuorate returns a child of ctx that ends when the program must stop acting
// for the cluster. It ends at the loss itself, however many events wait before
// [QuorumLost], and [context.Cause] gives the reason. To release it earlier,
// cancel ctx.
//
// Call it after taking the [Installed] event of a quorate view. It lasts through
// the quorate views that follow. It has ended already if the last Installed event
// taken was inquorate, or if quorum has been lost since, even if it is back by now.
func (g *Group) WhileQuorate(ctx context.Context) context.Context {
	g.consumer.mu.Lock()
	period := g.consumer.quorate
	g.consumer.mu.Unlock()
	if period == nil {
		period = wait.EndedPeriod(wrap("quorum", cmp.Or(g.Err(), ErrNoView)))
	}
	return period.Context(ctx)
}
