package redial

import (
	"context"
	"sync"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/liveness"
	"github.com/go-corosync/corosync/ipc"
)

const (
	// eventsPerPass bounds one pass over the waiting events, so that doorbells
	// and hang-ups are noticed during a flood.
	eventsPerPass = 1024
	// allWaiting is more events than a connection holds.
	allWaiting = 1 << 16
)

// An epoch feeds one link's events to its handler.
type epoch struct {
	link    *Link
	watcher *liveness.Watcher // nil if the probe is off
	pass    func(msg []byte) error

	mu         sync.Mutex // makes the handler's calls one at a time
	handler    Handler    // nil until the subscription is made
	discarding bool       // events are discarded from here on
}

// newEpoch starts the probe before the subscription is made, so that a stall in
// the midst of that is not missed.
func newEpoch(l *Link, opts conn.Options) *epoch {
	e := &epoch{link: l}
	e.pass = func(msg []byte) error {
		if !e.discarding {
			e.check(e.handler.Event(msg))
		}
		return nil // the connection is still needed to take leave
	}
	if limit := l.Config.StallTimeout; limit > 0 {
		e.watcher = liveness.Watch(l.Conn, opts, limit, e.stall)
	}
	return e
}

func (e *epoch) stopProbe() {
	if e.watcher != nil {
		e.watcher.Close()
	}
}

// start passes events to h from here on.
func (e *epoch) start(h Handler) {
	e.begin(h)
	e.link.Listen(func() conn.Outlook {
		switch n := e.drain(eventsPerPass); {
		case n == eventsPerPass:
			return conn.More
		case n > 0 && e.link.Flooded(): // what is due but does not come is no flood
			return conn.Flood
		}
		return conn.Calm
	})
	e.drain(allWaiting)
}

// begin reports a known stall before the first event. A daemon that has just
// woken up still describes the ring that it fell asleep in.
func (e *epoch) begin(h Handler) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.handler = h
	e.check(e.handler.Begin())
	if e.link.Stalled() && e.link.Err() == nil {
		e.check(e.handler.Stall(true))
	}
}

// check ends the epoch if the handler has failed. Nothing may follow an event
// that was refused, or the stream would have a gap.
func (e *epoch) check(err error) {
	if err != nil {
		e.discarding = true
		e.link.End(err)
	}
}

func (e *epoch) drain(limit int) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.read(limit)
}

func (e *epoch) read(limit int) int {
	n, err := e.link.ReadEvents(limit, e.pass)
	e.check(err)
	return n
}

func (e *epoch) stall(stalled bool) {
	if stalled {
		defer e.link.Config.Logger.Warn("corosync has stalled", "epoch", e.link.Epoch, "cause", ipc.ErrStalled)
	} else {
		defer e.link.Config.Logger.Info("corosync has resumed, and its ring is current", "epoch", e.link.Epoch)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.link.SetStalled(stalled)
	if e.handler == nil {
		return
	}
	e.read(allWaiting) // what the daemon said earlier comes first
	if e.link.Err() == nil {
		e.check(e.handler.Stall(stalled))
	}
}

// serve waits for the end of the epoch, which the end of ctx brings about too,
// and returns its cause.
func (e *epoch) serve(ctx context.Context) error {
	l := e.link
	select {
	case <-l.ctx.Done():
	case <-ctx.Done():
		l.End(ipc.ErrClosed)
	}
	if leaver, ok := e.handler.(Leaver); ok {
		leaver.Leave(func() bool { return e.watcher != nil && e.watcher.QueueHasRoom() })
	}
	e.drain(allWaiting)
	l.Close()
	e.stopProbe()
	e.handler.End(l.Err())
	return l.Err()
}
