package wait

import "context"

// Closed is a channel that is closed.
var Closed = func() <-chan struct{} {
	ch := make(chan struct{})
	close(ch)
	return ch
}()

// IsClosed reports whether ch is closed. Nothing may ever be sent on it.
func IsClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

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

// Held reports whether somebody has the lock at this moment.
func (l Lock) Held() bool { return len(l) == 0 }

// Release frees the lock.
func (l Lock) Release() { l <- struct{}{} }

// Until calls done now and after each token from ready, until it reports true or
// fails, or ctx ends. It never takes a token without calling done.
func Until(ctx context.Context, ready <-chan struct{}, done func() (bool, error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ready:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
