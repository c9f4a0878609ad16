package locks

import (
	"context"
	"log/slog"
)

// An outlet does the writes to a file in the background, and drops them while
// that is blocked.
type outlet struct {
	writes       chan func() error
	closed, done chan struct{}
}

func newOutlet() *outlet {
	o := &outlet{make(chan func() error, 1024), make(chan struct{}), make(chan struct{})}
	go o.run()
	return o
}

func (o *outlet) run() {
	defer close(o.done)
	for {
		select {
		case write := <-o.writes:
			_ = write() // the service goes on without its output
		case <-o.closed:
			if len(o.writes) == 0 {
				return
			}
		}
	}
}

func (o *outlet) post(write func() error) {
	select {
	case o.writes <- write:
	default:
	}
}

// close waits for the writes so far, as long as ctx lasts.
func (o *outlet) close(ctx context.Context) {
	close(o.closed)
	select {
	case <-o.done:
	case <-ctx.Done():
	}
}

// An outletHandler passes log records through an outlet.
type outletHandler struct {
	slog.Handler
	outlet *outlet
}

func (h outletHandler) Handle(ctx context.Context, r slog.Record) error {
	r = r.Clone()
	h.outlet.post(func() error { return h.Handler.Handle(ctx, r) })
	return nil
}

func (h outletHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return outletHandler{h.Handler.WithAttrs(attrs), h.outlet}
}

func (h outletHandler) WithGroup(name string) slog.Handler {
	return outletHandler{h.Handler.WithGroup(name), h.outlet}
}
