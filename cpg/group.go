package cpg

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"

	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/ipc"
)

// A Group is this process's membership of one group. Its methods are safe for
// concurrent use, but events keep their order only for a single reader.
type Group struct {
	name        string
	sendOnly    bool
	maxMessage  int
	reservation reservation

	stream     *redial.Stream[item]
	session    atomic.Pointer[Session] // that sends go to
	latest     atomic.Pointer[Session] // whose Connected may not have been taken
	leaving    atomic.Bool
	losses     *lossLog
	stats      counters
	queueEmpty func() bool // the queue is empty; a field, so that passing it allocates nothing
}

// An item is a queued event. An ordinary message, whose data is the queue's
// payload, needs no more than its sender.
type item struct {
	epoch ipc.Epoch
	from  Member
	other *Event
}

func wrap(op string, err error) error { return redial.Wrap(cpgwire.Service, op, err) }

var errSendOnly = errors.New("a SendOnly group has no events to read")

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
	if g.sendOnly {
		return wrap("next", errSendOnly)
	}
	g.fetch(ctx)
	it, data, err := g.stream.Next(ctx, e.Data[:0])
	switch {
	case err != nil:
		return err
	case it.other == nil:
		if data == nil {
			data = []byte{}
		}
		*e = Event{Kind: Message, Epoch: it.epoch, From: it.from, Data: data}
		return nil
	}
	*e = *it.other
	if e.Data == nil {
		e.Data = data
	}
	if e.Kind == Connected {
		g.session.Store(e.Session)
	}
	return nil
}

// fetch lets a reader that would have to wait for an echo read it itself.
func (g *Group) fetch(ctx context.Context) {
	s := g.Session()
	if s.link.Flooded() || !g.queueEmpty() {
		return
	}
	if s.link.Due.Load() > 0 {
		s.link.ReadSoon(ctx, g.queueEmpty)
	}
	if g.queueEmpty() {
		s.link.ReadInBackground()
	}
}

// Events yields what [Group.Next] returns. After Close or Leave it just ends;
// any other error is yielded, and ends it too.
func (g *Group) Events(ctx context.Context) iter.Seq2[Event, error] {
	return redial.Events(ctx, g.Next)
}

// Done returns a channel that is closed when the group has ended for good. A
// group with a stream learns that from [Group.Next] too, behind its last events.
func (g *Group) Done() <-chan struct{} { return g.stream.Context().Done() }

// Err returns nil until Done is closed, and then the reason, as [Group.Next] does.
func (g *Group) Err() error { return wrap("connection", g.stream.Err()) }

// Session returns the session of the last [Connected] event taken, or at first
// the one that Join made. For a SendOnly group it is the latest.
func (g *Group) Session() *Session { return g.session.Load() }

// Self returns this process as the members see it.
func (g *Group) Self() Member { return g.Session().self }
