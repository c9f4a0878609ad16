package wait

import "context"

// Signal leaves a token in ch, which has room for one, unless one is there.
func Signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// A Lock is a fair mutex that can be waited for under a context. Receiving
// from it acquires it.
type Lock chan struct{}

// NewLock returns a Lock that is free.
func NewLock() Lock {
	l := make(Lock, 1)
	l.Release()
	return l
}

// Acquire takes the lock, as a part of w.
func (l Lock) Acquire(ctx context.Context, w *Wait, what string) error { return w.For(ctx, what, l) }

// Release frees the lock.
func (l Lock) Release() { l <- struct{}{} }
