// Package testutil has the smallest helpers of this module's tests. The packages below it
// have the others: await waits, testenv runs processes, and testcluster starts clusters.
package testutil

import (
	"io"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
)

// Closing fails the test on an error, and closes the handle when the test ends:
//
//	g := testutil.Closing(cpg.Join(ctx, "g", nil))(t)
func Closing[H io.Closer](handle H, err error) func(testing.TB) H {
	return func(tb testing.TB) H {
		tb.Helper()
		require.NoError(tb, err)
		tb.Cleanup(func() { require.NoError(tb, await.Result(tb, handle.Close)) })
		return handle
	}
}

// ErrorOf returns the second of a call's two results.
func ErrorOf[T any](_ T, err error) error { return err }

// OnlyFile returns the path of the one file in dir that matches a pattern.
func OnlyFile(tb testing.TB, dir, pattern string) string {
	tb.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, pattern))
	require.NoError(tb, err)
	require.Len(tb, paths, 1)
	return paths[0]
}
