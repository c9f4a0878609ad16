// Package await is how this module's tests wait: for a condition, a log line or
// a goroutine, and never for a fixed time. It imports no other package of the
// module, so that the tests of each can use it.
package await

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Timeout is the generous bound on all that should succeed.
const Timeout = 2 * time.Minute

// Tick is the pause between two looks of testify's EventuallyWithT.
const Tick = 20 * time.Millisecond

// Context returns a context that ends with the test, or after Timeout.
func Context(tb testing.TB) context.Context { return Within(tb, Timeout) }

// Briefly returns the context for a call that cannot succeed, however slow the machine is.
func Briefly(tb testing.TB) context.Context { return Within(tb, 300*time.Millisecond) }

// Within returns a context that ends with the test, or after d.
func Within(tb testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), d)
	tb.Cleanup(cancel)
	return ctx
}

// OnWait returns a context like ctx that calls f whenever a call asks for its Done
// channel, as one does when it begins to wait.
func OnWait(ctx context.Context, f func()) context.Context { return watchedContext{ctx, f} }

type watchedContext struct {
	context.Context
	waiting func()
}

func (c watchedContext) Done() <-chan struct{} {
	c.waiting()
	return c.Context.Done()
}

// Until waits until a condition holds. Unlike testify's Eventually it asks on
// the caller's goroutine, so the condition may fail the test. It asks less often
// as time passes, so that a long wait leaves the processors to what it waits for.
func Until(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for ctx, start := Context(tb), time.Now(); !holds(); {
		require.NoError(tb, ctx.Err(), "waiting until %s", what)
		time.Sleep(min(2*time.Millisecond+time.Since(start)/50, 25*time.Millisecond))
	}
}

// Recv receives from ch, and fails the test after Timeout. A closed channel
// gives the zero value. It may be called from a cleanup function.
func Recv[T any](tb testing.TB, ch <-chan T) T {
	tb.Helper()
	value, err := recv(ch)
	require.NoError(tb, err, "receiving from a channel")
	return value
}

// Cause waits for the end of a context, and returns why it came.
func Cause(tb testing.TB, ctx context.Context) error {
	tb.Helper()
	Recv(tb, ctx.Done())
	return context.Cause(ctx)
}

// Return calls f, and fails the test if f has not returned after Timeout. It
// is for calls that take no context, such as a WaitGroup's Wait. Since f runs
// on another goroutine, it must not call FailNow.
func Return(tb testing.TB, f func()) {
	tb.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	_, err := recv(done)
	require.NoError(tb, err, "waiting for a call to return")
}

// Result is [Return] for a function with one result, such as a command's Wait.
func Result[T any](tb testing.TB, f func() T) T {
	tb.Helper()
	var result T
	Return(tb, func() { result = f() })
	return result
}

// Go runs f in the background. The function that it returns waits for f, and
// returns an error if f is still running after Timeout.
func Go[T any](f func() (T, error)) func() (T, error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = f()
		done <- err
	}()
	return sync.OnceValues(func() (T, error) {
		err, timeout := recv(done)
		if timeout != nil {
			var zero T
			return zero, timeout
		}
		return result, err
	})
}

// Background is [Go] for a function that returns only an error.
func Background(f func() error) func() error {
	wait := Go(func() (struct{}, error) { return struct{}{}, f() })
	return func() error {
		_, err := wait()
		return err
	}
}

// errTimeout is not context.DeadlineExceeded, which a test may be expecting.
var errTimeout = fmt.Errorf("await: still waiting after %v", Timeout)

func recv[T any](ch <-chan T) (T, error) {
	select {
	case value := <-ch:
		return value, nil
	case <-time.After(Timeout):
		var zero T
		return zero, errTimeout
	}
}
