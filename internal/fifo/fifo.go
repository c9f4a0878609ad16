// Package fifo provides a first-in, first-out queue that allocates nothing in
// steady state, never copies to grow, and gives its memory back when it shrinks.
package fifo

import (
	"iter"
	"reflect"
	"sync"
)

const blockBytes = 16 << 10

type block[T any] struct {
	items []T
	next  *block[T]
}

// A Queue holds items in a chain of blocks. The zero value is empty. It is not
// safe for concurrent use.
type Queue[T any] struct {
	head, tail *block[T]
	first, end int // of the items in head, and in tail
	n          int
	spare      sync.Pool
}

// Len returns the number of items.
func (q *Queue[T]) Len() int { return q.n }

func (q *Queue[T]) newBlock() *block[T] {
	if b, ok := q.spare.Get().(*block[T]); ok {
		return b
	}
	return &block[T]{items: make([]T, blockBytes/reflect.TypeFor[T]().Size())}
}

// Push appends items. If reading them faults, the queue is unchanged.
func (q *Queue[T]) Push(items ...T) {
	if q.head == nil {
		q.head = q.newBlock()
		q.tail = q.head
	}
	tail, end, n := q.tail, q.end, len(items)
	for len(items) > 0 {
		if end == len(tail.items) {
			tail.next = q.newBlock()
			tail, end = tail.next, 0
		}
		copied := copy(tail.items[end:], items)
		items, end = items[copied:], end+copied
	}
	q.tail, q.end, q.n = tail, end, q.n+n
}

// Front returns the oldest item of a queue that is not empty, in place.
func (q *Queue[T]) Front() *T { return &q.head.items[q.first] }

// Back returns the newest item of a queue that is not empty, in place. An item
// does not move while it is in the queue.
func (q *Queue[T]) Back() *T { return &q.tail.items[q.end-1] }

// Pop removes and returns the oldest item of a queue that is not empty.
func (q *Queue[T]) Pop() T {
	var zero T
	item := *q.Front()
	*q.Front() = zero
	q.Discard(1)
	return item
}

// PopAppend moves the n oldest items to the end of dst.
func (q *Queue[T]) PopAppend(dst []T, n int) []T {
	for run := range q.Runs(0, n) {
		dst = append(dst, run...)
	}
	q.Discard(n)
	return dst
}

// Discard removes the n oldest items. Unlike Pop it does not clear them, so
// it is for items without pointers.
func (q *Queue[T]) Discard(n int) {
	q.n -= n
	q.first += n
	for q.head != q.tail && q.first >= len(q.head.items) {
		done := q.head
		q.head, done.next = done.next, nil
		q.first -= len(done.items)
		q.spare.Put(done)
	}
	if q.n == 0 {
		q.first, q.end = 0, 0
	}
}

// Runs yields the n items behind the skip oldest, in place, in contiguous runs.
func (q *Queue[T]) Runs(skip, n int) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		at, left := q.first+skip, n
		for b := q.head; left > 0; b = b.next {
			if at >= len(b.items) {
				at -= len(b.items)
				continue
			}
			run := b.items[at:min(at+left, len(b.items))]
			if !yield(run) {
				return
			}
			at, left = 0, left-len(run)
		}
	}
}
