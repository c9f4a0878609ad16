package redial

import (
	"context"

	"github.com/go-corosync/corosync/internal/conn"
	"github.com/go-corosync/corosync/internal/liveness"
	"github.com/go-corosync/corosync/ipc"
)

// An epoch is the [conn.Handler] of a stream's link. It passes events on to the
// service's handler, and ends the link if that refuses one. The connection stays,
// since a [Finalizer] needs it.
type epoch struct {
	link    *Link
	watcher *liveness.Watcher // It is nil if the probe is off.
	handler Handler
	refused bool // Nothing may follow a refused event, or the stream would have a gap.
}

// newEpoch starts the probe before the subscription is made, so that a stall
// during the subscription is not missed.
func newEpoch(l *Link, opts conn.Options) *epoch {
	e := &epoch{link: l}
	if limit := l.Config.StallTimeout; limit > 0 {
		e.watcher = liveness.Watch(l.Conn, opts, limit, e.setStalled)
	}
	return e
}

// setStalled runs on the probe's goroutine, and leaves the handler to the reader.
func (e *epoch) setStalled(cause error) {
	if cause != nil {
		e.link.Config.Logger.Warn("the connection to corosync has stalled", "epoch", e.link.Epoch, "cause", cause)
	} else {
		e.link.Config.Logger.Info("corosync has resumed, and its ring is current", "epoch", e.link.Epoch)
	}
	e.link.SetStalled(cause)
}

func (e *epoch) stopProbe() {
	if e.watcher != nil {
		e.watcher.Close()
	}
}

// start passes events to the handler from here on.
func (e *epoch) start() {
	e.check(e.handler.Begin())
	e.link.Listen(e)
}

func (e *epoch) Event(msg []byte) {
	if !e.refused {
		e.check(e.handler.Event(msg))
	}
}

func (e *epoch) Stall(cause error) {
	if e.link.Err() == nil {
		e.check(e.handler.Stall(cause))
	}
}

func (e *epoch) check(err error) {
	if err != nil {
		e.refused = true
		e.link.End(err)
	}
}

// serve waits for the end of the epoch, which the end of ctx brings about too,
// and returns its cause.
func (e *epoch) serve(ctx context.Context) error {
	defer e.stopProbe()
	l := e.link
	select {
	case <-l.ctx.Done():
	case <-ctx.Done():
		l.End(ipc.ErrClosed)
	}
	if f, ok := e.handler.(Finalizer); ok {
		f.Finalize(func() bool { return e.watcher != nil && e.watcher.QueueHasRoom() })
	}
	l.Close()
	e.handler.End(l.Err())
	return l.Err()
}
