package view

import (
	"cmp"
	"context"
	"errors"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// Leave waits for the messages sent so far, leaves the group, and closes it.
// The members see [cpg.ReasonLeave], which is a promise that this one has
// stopped acting for the cluster and need not be fenced. So use Close after an
// error.
//
// The group is closed whatever Leave returns. If it could not leave, as during
// an outage or when ctx ends, the members see another reason. Messages that are
// lost meanwhile do not keep it from leaving; the error then wraps
// [ipc.ErrNotSent], and the stream has them. Leave never waits for another member.
// A second Leave waits for the first, and gives [ipc.ErrClosed].
func (g *Group) Leave(ctx context.Context) error {
	if g == nil || g.group == nil {
		return wrap("leave", errs.ErrZeroHandle)
	}
	defer g.Close()
	ended := wait.Cause(g.ctx)
	if !g.leaving.Swap(true) && ended == nil {
		return wrap("leave", g.leave(ctx))
	}
	select {
	case <-g.consumer.queue.Done:
	case <-ctx.Done():
		_ = g.group.Leave(ctx) // Unlike Close, this does not wait for the daemon once ctx has ended.
	}
	return wrap("leave", cmp.Or(ended, ipc.ErrClosed))
}

func (g *Group) leave(ctx context.Context) error {
	wait.Signal(g.room) // The sends that wait must see that the group is leaving.
	g.mu.Lock()
	before, pending, epoch := g.producer.stats.Lost, !g.machine.outbox.empty(), g.session.Context()
	err := g.drain(ctx)
	lost := g.producer.stats.Lost != before
	g.mu.Unlock()
	if err == nil && pending {
		err = wait.Cause(epoch)
	}
	_ = g.group.Flush(ctx) // Otherwise cpg would report lost packets that the protocol has made up for.
	switch leaveErr := g.group.Leave(ctx); {
	case err != nil:
		return errs.Unconfirmed(err)
	case leaveErr == nil && lost:
		return errs.NotSent(errors.New("the view ended before the last messages were delivered"))
	default:
		return leaveErr
	}
}

// Close ends the membership without a leave: the members see
// [cpg.ReasonProcDown]. It does not wait for messages that are on their way.
// The stream then yields what was queued, a last [Disconnected] unless it ends
// with one already, and [ipc.ErrClosed].
//
// Close takes as long as [cpg.Group.Close]. It may be called again, from any
// goroutine, and returns nil.
func (g *Group) Close() error {
	if g == nil || g.group == nil {
		return wrap("close", errs.ErrZeroHandle)
	}
	g.stop(ipc.ErrClosed)
	g.running.Wait()
	g.consumer.queue.End(ipc.ErrClosed)
	return nil
}

// stop makes the group's goroutines end.
func (g *Group) stop(cause error) {
	g.cancel(cause)
	_ = g.group.Close()
	_ = g.watcher.Close()
}

// Done returns a channel that is closed when the group has ended for good, and its
// name can be joined again. It does not wait for queued events to be taken.
func (g *Group) Done() <-chan struct{} {
	if g == nil || g.group == nil {
		return wait.Closed
	}
	return g.consumer.queue.Done
}

// Err returns nil until Done is closed, and then the reason for the end.
func (g *Group) Err() error {
	switch {
	case g.group == nil:
		return wrap("connection", errs.ErrZeroHandle)
	case !wait.IsClosed(g.consumer.queue.Done):
		return nil
	}
	return wrap("connection", context.Cause(g.ctx))
}
