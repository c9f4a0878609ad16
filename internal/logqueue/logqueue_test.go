package logqueue

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
)

func TestABlockedHandlerHoldsUpNobodyAndIsToldWhatItMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		logger, flush := New(slog.New(slog.NewTextHandler(w, nil)))
		logger = logger.With("service", "cpg")
		logger.Info("record", "n", 0)
		synctest.Wait() // The handler is blocked now.
		for n := 1; n <= maxRecords+7; n++ {
			logger.Info("record", "n", n)
		}
		flush()

		lines := bufio.NewScanner(r)
		for n := range maxRecords + 1 {
			require.True(t, lines.Scan())
			require.Regexp(t, fmt.Sprintf("msg=record service=cpg n=%d$", n), lines.Text())
		}
		require.True(t, lines.Scan())
		assert.Regexp(t, `were dropped" service=cpg count=7$`, lines.Text())
	})
}

func TestFlushWaitsForAHandlerThatKeepsUpAndItsLevelHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log await.Log
		logger, flush := New(log.Logger())
		logger.Debug("too detailed")
		logger.Info("last words")
		flush()
		assert.True(t, log.Has("last words"))
		assert.False(t, log.Has("too detailed"))
	})
}

func TestWithoutALoggerWarningsGoToTheDefaultOfTheirTime(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	synctest.Test(t, func(t *testing.T) {
		logger, flush := New(nil)
		logger = logger.With("service", "cpg").WithGroup("g")
		var texts [2]strings.Builder
		for n := range texts {
			slog.SetDefault(slog.New(slog.NewTextHandler(&texts[n], &slog.HandlerOptions{Level: slog.LevelDebug})))
			for _, level := range []slog.Level{slog.LevelDebug, slog.LevelInfo, slog.LevelWarn, slog.LevelError} {
				logger.Log(t.Context(), level, "text", "n", n)
			}
		}
		flush()
		for n := range texts {
			assert.Regexp(t, fmt.Sprintf(`^\S+ level=WARN msg=text service=cpg g.n=%d\n\S+ level=ERROR .*\n$`, n), texts[n].String())
		}
	})
}

// A stuckHandler blocks in WithAttrs, as one does whose methods share a mutex.
type stuckHandler struct {
	slog.Handler
	release chan struct{}
}

func (h stuckHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	<-h.release
	return h.Handler.WithAttrs(attrs)
}

func TestAddingAttributesDoesNotCallTheHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log await.Log
		h := stuckHandler{log.Logger().Handler(), make(chan struct{})}
		logger, flush := New(slog.New(h))
		logger.With("service", "cpg").Info("text")
		close(h.release)
		flush()
		assert.True(t, log.Has("msg=text service=cpg"))
	})
}
