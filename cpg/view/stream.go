package view

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/go-corosync/corosync/internal/losslog"
	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

// An item is a queued event. A pack needs no more than its view and sender, since
// its body is the queue's payload. It stays packed until its messages are taken.
type item struct {
	epoch   ipc.Epoch
	view    *View
	from    Member
	event   *Event       // It is nil for a pack of Message events.
	packed  bool         // event.Data is the body of a pack.
	quorate *wait.Period // for Installed, the time in which the view lets the program act
}

// A producer is the machine's sink. Its fields are under the group's lock.
type producer struct {
	queue  *redial.Queue[item]
	losses *losslog.Log
	epoch  context.Context
	stats  Stats // with QueuedEvents counting all that were ever queued

	quorate    *wait.Period // It is nil unless a run of quorate views is under way.
	stopEnding func() bool  // It keeps the end of the epoch from ending quorate.
}

func (p *producer) push(e Event) error {
	it := item{event: &e}
	if e.Kind == Installed {
		it.quorate = p.period(e.View)
	}
	if err := p.queue.Push(it, e.size(), nil); err != nil {
		return err
	}
	p.stats.QueuedEvents++
	switch e.Kind {
	case Installed:
		p.stats.Views++
	case Message:
		p.stats.MessagesReceived++
		p.stats.BytesReceived += uint64(len(e.Data))
	}
	return nil
}

func (p *producer) pushPack(epoch ipc.Epoch, v *View, from Member, body []byte) error {
	if err := p.queue.Push(item{epoch: epoch, view: v, from: from}, 0, body); err != nil {
		return err
	}
	messages, bytes := measurePack(body)
	p.stats.QueuedEvents += messages
	p.stats.MessagesReceived += uint64(messages)
	p.stats.BytesReceived += uint64(bytes)
	return nil
}

func (p *producer) force(e Event, packed bool) {
	events := 1
	switch e.Kind {
	case Lost:
		lost := (&batch{data: e.Data, large: !packed}).messages(nil)
		for _, message := range lost {
			p.losses.Add(e.Epoch, message, true)
		}
		events = len(lost)
		p.stats.Lost += uint64(len(lost))
	case Disconnected:
		for _, message := range e.Unconfirmed {
			p.losses.Add(e.Epoch, message, false)
		}
		p.stats.Unconfirmed += uint64(len(e.Unconfirmed))
		p.endPeriod(e.Err)
	case QuorumLost:
		p.endPeriod(e.Err)
	}
	p.stats.QueuedEvents += events
	p.queue.Force(item{epoch: e.Epoch, view: e.View, event: &e, packed: packed}, e.size())
}

// period returns the time in which a view that is being installed lets the program
// act. That ends with the epoch too, however far the machine is behind.
func (p *producer) period(v *View) *wait.Period {
	switch {
	case !v.Quorate:
		return wait.EndedPeriod(wrap("quorum", fmt.Errorf("%w: %v", quorum.ErrInquorate, v)))
	case p.epoch.Err() != nil:
		return wait.EndedPeriod(wrap("quorum", context.Cause(p.epoch)))
	case p.quorate == nil:
		period, epoch := new(wait.Period), p.epoch
		p.quorate = period
		p.stopEnding = context.AfterFunc(epoch, func() { period.End(wrap("quorum", context.Cause(epoch))) })
	}
	return p.quorate
}

func (p *producer) endPeriod(cause error) {
	if p.quorate != nil {
		p.quorate.End(cause)
		p.stopEnding()
		p.quorate = nil
	}
}

// A consumer is the program's end of the queue. It knows what the program has seen.
type consumer struct {
	queue     *redial.Queue[item]
	installed atomic.Uint64 // the id of the last Installed taken

	mu      sync.Mutex
	taken   int
	self    Member
	quorate *wait.Period // that of the last Installed taken
	payload []byte
	kind    Kind   // of the events that rest stands for
	opened  item   // the pack that rest belongs to
	rest    []byte // its messages that have not been taken
}

// take moves the oldest event into e, if there is one.
func (c *consumer) take(e *Event) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.rest) == 0 {
		it, payload, ok, err := c.queue.TryPop(c.payload[:0])
		c.payload = payload
		switch {
		case !ok:
			return false, err
		case it.event == nil:
			c.kind, c.opened, c.rest = Message, it, payload
		case it.packed:
			c.kind, c.opened, c.rest = it.event.Kind, it, it.event.Data
		default:
			c.takeWhole(it, e)
			return true, nil
		}
	}
	var data []byte
	data, c.rest, _ = unpack(c.rest)
	data = append(e.Data[:0], data...)
	if data == nil {
		data = []byte{}
	}
	*e = Event{} // This and the next line are faster than one literal.
	e.Kind, e.Epoch, e.View, e.From, e.Data = c.kind, c.opened.epoch, c.opened.view, c.opened.from, data
	c.taken++
	if len(c.queue.Ready) == 0 { // The queue does not signal for the rest of the pack, which has left it.
		wait.Signal(c.queue.Ready)
	}
	return true, nil
}

func (c *consumer) takeWhole(it item, e *Event) {
	spare := e.Data[:0]
	*e = *it.event
	if e.Data == nil {
		e.Data = spare
	}
	c.taken++
	switch e.Kind {
	case Connected:
		c.self = e.From
	case Installed:
		c.installed.Store(uint64(e.View.ID))
		c.quorate = it.quorate
	}
}
