// Package await is how this module's tests wait: for a condition, a log line or
// a goroutine, and never for a fixed time. It imports no other package of the
// module, so that the tests of each can use it.
package await

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience is the generous bound on all that should succeed.
const Patience = 2 * time.Minute

// Context returns a context that ends with the test, or after Patience.
func Context(tb testing.TB) context.Context { return Within(tb, Patience) }

// Within returns a context that ends with the test, or after d.
func Within(tb testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), d)
	tb.Cleanup(cancel)
	return ctx
}

// Until waits until a condition holds. Unlike testify's Eventually it asks on
// the caller's goroutine, so the condition may fail the test.
func Until(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for ctx := Context(tb); !holds(); time.Sleep(5 * time.Millisecond) {
		require.NoError(tb, ctx.Err(), "waiting until %s", what)
	}
}

// Go runs f in the background. The function that it returns waits for f.
func Go[T any](f func() (T, error)) func() (T, error) {
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = f()
		done <- err
	}()
	return sync.OnceValues(func() (T, error) {
		err := <-done
		return result, err
	})
}
