package replica

import "sync"

// A queue passes items to one worker without waiting. The core bounds how many there are.
type queue[T any] struct {
	ready chan struct{}

	mu    sync.Mutex
	items []T
}

func (q *queue[T]) init() { q.ready = make(chan struct{}, 1) }

func (q *queue[T]) push(items ...T) {
	if len(items) == 0 {
		return
	}
	q.mu.Lock()
	wasEmpty := len(q.items) == 0
	q.items = append(q.items, items...)
	q.mu.Unlock()
	if wasEmpty {
		select {
		case q.ready <- struct{}{}:
		default:
		}
	}
}

func (q *queue[T]) take() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.items
	q.items = nil
	return items
}

// serve starts the worker of a queue.
func serve[T any](r *Replica, q *queue[T], work func([]T)) {
	q.init()
	r.workers.Go(func() {
		for {
			select {
			case <-r.ctx.Done():
				return
			case <-q.ready:
				work(q.take())
			}
		}
	})
}

// each makes a worker that does one item at a time. An error ends the replica.
func each[T any](r *Replica, do func(T) error) func([]T) {
	return func(items []T) {
		for i := 0; i < len(items) && r.ctx.Err() == nil; i++ {
			if err := do(items[i]); err != nil {
				r.end(err)
			}
		}
	}
}
