package quorum

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/internal/wait"
	"github.com/go-corosync/corosync/ipc"
)

// WaitQuorate blocks until the present state is [Quorate]. It fails when the
// Watcher has ended, or when ctx has; the error then also says what stood in the
// way. It takes nothing from the stream, and nobody needs to read that.
func (w *Watcher) WaitQuorate(ctx context.Context) error {
	if w.stream == nil {
		return w.Err()
	}
	return redial.Wrap(service, "wait for quorum", w.waitQuorate(ctx))
}

func (w *Watcher) waitQuorate(ctx context.Context) error {
	for {
		w.mu.Lock()
		why, changed := w.present.whyNotQuorate(), w.changed
		w.mu.Unlock()
		switch {
		case w.stream.Cause() != nil:
			return w.stream.Cause()
		case why == nil:
			return ctx.Err()
		case ctx.Err() != nil && errors.Is(why, ipc.ErrDisconnected):
			return w.stream.Explain(fmt.Errorf("%w: %w", ctx.Err(), why))
		case ctx.Err() != nil:
			return fmt.Errorf("%w: %w", ctx.Err(), why)
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-w.stream.Context().Done():
		}
	}
}

// WhileQuorate returns a child of ctx that ends as soon as the status is not
// [Quorate], and has ended already if it is not now. A change of members that
// keeps quorum does not end it, and regaining quorum does not revive it.
// [context.Cause] wraps [ErrInquorate], or the reason for an [Unknown] state.
//
// Nobody needs to read the stream. The context ends before the stream shows why.
// To release it earlier, cancel ctx.
func (w *Watcher) WhileQuorate(ctx context.Context) context.Context {
	w.mu.Lock()
	period := w.quorate
	w.mu.Unlock()
	if period == nil {
		period = wait.EndedPeriod(w.Err()) // The Watcher is a zero value.
	}
	return period.Context(ctx)
}
