package view

import (
	"context"
	"errors"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// An item is a queued event. A pack, whose body is the queue's payload, needs no
// more than its view and sender.
type item struct {
	epoch  ipc.Epoch
	view   *View
	from   Member
	other  *Event
	packed bool // other.Data is the body of a pack
}

// A reader is the machine's sink, and the program's end of the stream. Packs
// stay packed until their messages are taken.
type reader struct {
	queue     redial.Relay[item]
	installed atomic.Uint64 // the id of the last Installed taken

	turn    wait.Lock // for taking from the queue
	payload []byte    // under turn

	mu     sync.Mutex
	self   Member
	kind   Kind   // of the events that rest stands for
	opened item   // the pack that rest is of
	rest   []byte // its messages that have not been taken
}

func (r *reader) offer(e Event) error { return r.queue.Push(item{other: &e}, e.size(), nil) }

func (r *reader) offerPack(epoch ipc.Epoch, v *View, from Member, body []byte) error {
	return r.queue.Push(item{epoch: epoch, view: v, from: from}, 0, body)
}

func (r *reader) force(e Event, packed bool) {
	r.queue.Force(item{epoch: e.Epoch, view: e.View, other: &e, packed: packed}, e.size())
}

// unpackInto takes the next message of the opened pack, if there is one.
func (r *reader) unpackInto(e *Event) bool {
	r.mu.Lock()
	data, rest, ok := unpack(r.rest)
	if ok {
		r.rest = rest
		if data = append(e.Data[:0], data...); data == nil {
			data = []byte{}
		}
		*e = Event{}
		e.Kind, e.Epoch, e.View, e.From, e.Data = r.kind, r.opened.epoch, r.opened.view, r.opened.from, data
	}
	r.mu.Unlock()
	return ok
}

// takeInto waits for the next event.
func (r *reader) takeInto(ctx context.Context, e *Event) error {
	select {
	case <-r.turn:
		defer r.turn.Release()
	case <-ctx.Done():
		return ctx.Err()
	}
	for ctx.Err() == nil {
		if r.unpackInto(e) {
			return nil
		}
		it, payload, err := r.queue.Pop(ctx, r.payload[:0])
		if r.payload = payload; err != nil {
			return err
		}
		if !r.open(it, payload) {
			spare := e.Data[:0]
			if *e = *it.other; e.Data == nil {
				e.Data = spare
			}
			return nil
		}
	}
	return ctx.Err()
}

// open takes note of an item, and reports whether it is a pack.
func (r *reader) open(it item, payload []byte) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch e := it.other; {
	case e == nil:
		r.kind, r.opened, r.rest = Message, it, payload
	case it.packed:
		r.kind, r.opened, r.rest = e.Kind, it, e.Data
	case e.Kind == Connected:
		r.self = e.From
	case e.Kind == Installed:
		r.installed.Store(uint64(e.View.ID))
	}
	return len(r.rest) > 0
}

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
	if ctx.Err() == nil && g.reader.unpackInto(e) {
		return nil
	}
	err := g.reader.takeInto(ctx, e)
	if err != nil && errors.Is(err, ctx.Err()) {
		err = g.explain(err)
	}
	return wrap("next", err)
}

// Events yields what [Group.Next] returns. After Close or Leave it just ends;
// any other error is yielded, and ends it too.
func (g *Group) Events(ctx context.Context) iter.Seq2[Event, error] {
	return redial.Events(ctx, g.Next)
}

// Self returns this member as of the last [Connected] event taken, or at first
// as Join made it.
func (g *Group) Self() Member {
	g.reader.mu.Lock()
	defer g.reader.mu.Unlock()
	return g.reader.self
}
