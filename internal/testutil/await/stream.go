package await

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
)

// UpTo takes from a stream up to the first element that matches, and returns all that it took.
func UpTo[E any](tb testing.TB, next func(context.Context) (E, error), match func(E) bool) (taken []E) {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), Timeout) // Benchmarks would pile up cleanups.
	defer cancel()
	for {
		e, err := next(ctx)
		require.NoError(tb, err, "after %d others", len(taken))
		if taken = append(taken, e); match(e) {
			return taken
		}
	}
}

// First is [UpTo] that returns only the element that matches.
func First[E any](tb testing.TB, next func(context.Context) (E, error), match func(E) bool) E {
	tb.Helper()
	taken := UpTo(tb, next, match)
	return taken[len(taken)-1]
}

// Next takes one element from a stream.
func Next[E any](tb testing.TB, next func(context.Context) (E, error)) E {
	tb.Helper()
	return First(tb, next, func(E) bool { return true })
}
