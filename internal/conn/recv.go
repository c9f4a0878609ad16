package conn

import (
	"bytes"
	"context"

	"github.com/go-corosync/corosync/internal/errs"
	"github.com/go-corosync/corosync/internal/wait"
)

// ReadEvents passes up to limit waiting events to f, on a connection without a
// handler. It does not block. Each event has at least a header, and is valid only
// until f returns. An error from f ends the connection. Events stay readable from
// the daemon's death until Close.
func (r *Reader) ReadEvents(limit int, f func(msg []byte) error) error {
	r.readMu.Lock()
	defer r.readMu.Unlock()
	if r.conn.closed {
		return r.conn.Err()
	}
	if _, err := r.conn.t.events(limit, f); err != nil {
		_ = r.conn.Fail(err)
		return errs.Disconnected(err)
	}
	return nil
}

// TryRecv returns a copy of the next event, or nil if there is none. Once the
// connection has ended and its events are read, it returns the reason.
func (r *Reader) TryRecv() ([]byte, error) {
	ended := r.conn.Err()
	var event []byte
	err := r.ReadEvents(1, func(msg []byte) error {
		event = bytes.Clone(msg)
		return nil
	})
	if event != nil || err != nil {
		return event, err
	}
	return nil, ended
}

// Recv waits for the next event, on a connection without a handler. If what is
// not empty, it names the event in errors and in the log of a long wait.
func (r *Reader) Recv(ctx context.Context, what string) ([]byte, error) {
	w := r.conn.NewWait(r.conn.ctx)
	if what == "" {
		what, w.Log = "an event", nil
	}
	for ctx.Err() == nil {
		if event, err := r.TryRecv(); event != nil || err != nil {
			wait.Signal(r.arrived) // Another receiver may be waiting for the next one.
			return event, err
		}
		_ = w.For(ctx, what, r.arrived) // If it fails, the next iteration finds out why.
	}
	return nil, w.Check(ctx, what)
}
