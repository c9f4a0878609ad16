package lockhost

import "context"

// An asyncWriter writes to a file in the background. While the file is blocked and
// the queue is full, it drops new writes.
type asyncWriter struct {
	writes       chan func() error
	closed, done chan struct{}
}

func newAsyncWriter() *asyncWriter {
	w := &asyncWriter{make(chan func() error, 1024), make(chan struct{}), make(chan struct{})}
	go w.run()
	return w
}

func (w *asyncWriter) run() {
	defer close(w.done)
	for {
		select {
		case write := <-w.writes:
			_ = write() // the service goes on without its output
		case <-w.closed:
			if len(w.writes) == 0 {
				return
			}
		}
	}
}

func (w *asyncWriter) post(write func() error) {
	select {
	case w.writes <- write:
	default:
	}
}

// close waits for the writes so far, as long as ctx lasts.
func (w *asyncWriter) close(ctx context.Context) {
	close(w.closed)
	select {
	case <-w.done:
	case <-ctx.Done():
	}
}
