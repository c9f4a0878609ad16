package cpg

import (
	"context"
	"iter"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// An item is a queued event. An ordinary message needs no more than its sender,
// since its data is the queue's payload or the kept buffer.
type item struct {
	epoch ipc.Epoch
	from  Member
	kept  *buffer
	other *Event // It is nil for an ordinary message.
}

var errSendOnly = errs.Invalid("a SendOnly group has no events to read")

// Next waits for the next event, whose slices the caller owns. Calling it after
// [Disconnected] makes the group join again.
//
// If ctx ends, the group stays usable and no event is lost. Any other error is
// final, and comes after all events: it wraps [ipc.ErrClosed] after Close or
// Leave, [ipc.ErrGaveUp], or a failure that retrying cannot cure.
func (g *Group) Next(ctx context.Context) (Event, error) {
	var e Event
	err := g.NextInto(ctx, &e)
	return e, err
}

// NextInto is [Group.Next] that overwrites e and reuses the memory of e.Data,
// so that messages need no allocation. On an error it leaves e alone.
func (g *Group) NextInto(ctx context.Context, e *Event) error {
	if err := g.checkNext(e); err != nil {
		return err
	}
	return g.stream.NextError(ctx, wait.Until(ctx, g.stream.Queue.Ready, func() (bool, error) {
		if ok, err := g.take(e); ok || err != nil {
			return ok, err
		}
		if g.Session().link.AwaitEcho(ctx, g.hasEvents) {
			return g.take(e)
		}
		return false, nil
	}))
}

func (g *Group) hasEvents() bool {
	events, _ := g.stream.Queue.Len()
	return events > 0
}

// TryNext is [Group.NextInto] that never waits. If no event is there, ok is false
// and that is no error. Use it with [Group.Ready]. Like Next, a call after
// [Disconnected] makes the group join again.
func (g *Group) TryNext(e *Event) (ok bool, err error) {
	if err := g.checkNext(e); err != nil {
		return false, err
	}
	ok, err = g.take(e)
	return ok, wrap("next", err)
}

// Ready returns a channel for a select loop, which is always the same one. A value
// can be received from it when [Group.TryNext] may have an event or an error.
// Call TryNext at least once after each receive; the channel is ready again if
// there is more to do.
//
// Prefer this to a goroutine that copies events into a channel. That would take
// [Connected] before the program has dealt with [Disconnected], and so let sends
// that were meant for the old epoch into the new one.
func (g *Group) Ready() <-chan struct{} {
	if g.stream == nil || g.sendOnly {
		return wait.Closed // TryNext has an error to give.
	}
	return g.stream.Queue.Ready
}

// Events yields what [Group.Next] returns. After Close or Leave it just ends;
// any other error is yielded, and ends it too.
func (g *Group) Events(ctx context.Context) iter.Seq2[Event, error] {
	return redial.Events(ctx, g.Next)
}

func (g *Group) checkNext(e *Event) error {
	switch {
	case g.stream == nil:
		return wrap("next", errs.ErrZeroHandle)
	case g.sendOnly:
		return wrap("next", errSendOnly)
	case e == nil:
		return wrap("next", errs.Invalid("the event to fill in is nil"))
	}
	return nil
}

// take moves the oldest queued event into e, if there is one.
func (g *Group) take(e *Event) (bool, error) {
	it, data, ok, err := g.stream.Queue.TryPop(e.Data[:0])
	switch {
	case !ok:
		return false, err
	case it.other != nil:
		*e = *it.other
		if e.Data == nil {
			e.Data = data
		}
		if e.Kind == Connected {
			g.session.Store(e.Session)
		}
		return true, nil
	case it.kept != nil:
		data = it.kept.moveTo(data)
	case data == nil:
		data = []byte{}
	}
	*e = Event{Kind: Message, Epoch: it.epoch, From: it.from, Data: data}
	return true, nil
}
