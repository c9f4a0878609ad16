package contracts

import (
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(pausedEnv); dir != "" {
		reportStalls(dir)
	}
	goleak.VerifyTestMain(m)
}

// closing fails the test on an error, and closes the handle when the test ends.
func closing[H io.Closer](handle H, err error) func(testing.TB) H {
	return func(tb testing.TB) H {
		tb.Helper()
		require.NoError(tb, err)
		tb.Cleanup(func() { require.NoError(tb, handle.Close()) })
		return handle
	}
}
