package quorum

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-corosync/corosync/internal/redial"
	"github.com/go-corosync/corosync/ipc"
)

// WaitQuorate blocks until the present state is [Quorate]. It fails when the
// Watcher has ended, or when ctx has; the error then also says what stood in the
// way. It takes nothing from the stream, and nobody needs to read that.
func (w *Watcher) WaitQuorate(ctx context.Context) error {
	return redial.Wrap(service, "wait for quorum", w.waitQuorate(ctx))
}

func (w *Watcher) waitQuorate(ctx context.Context) error {
	for {
		w.mu.Lock()
		why, changed := w.present.whyNotQuorate(), w.changed
		w.mu.Unlock()
		switch {
		case w.stream.Err() != nil:
			return w.stream.Err()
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

// A tenure is a context from WhileQuorate that has not ended.
type tenure struct{ end context.CancelCauseFunc }

// WhileQuorate returns a child of ctx that ends as soon as the status is not
// [Quorate], and has ended already if it is not now. A change of members that
// keeps quorum does not end it, and regaining quorum does not revive it.
// [context.Cause] wraps [ErrInquorate], or the reason for an [Unknown] state.
//
// Nobody needs to read the stream. The context ends before the stream shows why.
// To release it earlier, cancel ctx.
func (w *Watcher) WhileQuorate(ctx context.Context) context.Context {
	ctx, end := context.WithCancelCause(ctx)
	t := &tenure{end}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tenures[t] = true
	w.endTenures()
	context.AfterFunc(ctx, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.tenures, t)
	})
	return ctx
}

// endTenures does so unless the present state is quorate. The caller holds mu.
func (w *Watcher) endTenures() {
	if w.present.Status == Quorate {
		return
	}
	cause := redial.Wrap(service, "watch", w.present.whyNotQuorate())
	for t := range w.tenures {
		t.end(cause)
	}
	clear(w.tenures)
}
