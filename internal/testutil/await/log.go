package await

import (
	"context"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"testing"
)

var delays = regexp.MustCompile(`.*(waiting for (the daemon|the join|the leave|another handle)|corosync has (stalled|resumed)).*\n`)

// WithoutDelays returns a log without the lines that say only that the daemon is slow,
// as it can really be on a busy machine.
func WithoutDelays(log string) string { return delays.ReplaceAllString(log, "") }

// A Log keeps what a handle logs, which is how a test learns that a call has
// begun to wait. The zero value is ready, and is safe for concurrent use.
type Log struct {
	mu      sync.Mutex
	text    strings.Builder
	watches []watch
}

type watch struct {
	text   string
	cancel context.CancelFunc
}

// Logger returns a logger that writes to l.
func (l *Log) Logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

// Write takes one line.
func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, w := range l.watches {
		if strings.Contains(string(line), w.text) {
			w.cancel()
		}
	}
	return l.text.Write(line)
}

// String returns all that has been logged.
func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Has reports whether the text has been logged.
func (l *Log) Has(text string) bool { return strings.Contains(l.String(), text) }

// Await waits until the text has been logged, which may have been before.
func (l *Log) Await(tb testing.TB, text string) {
	tb.Helper()
	Until(tb, "the log says "+text, func() bool { return l.Has(text) })
}

// UntilNext is [Context] that is also cancelled when the text is next logged.
func (l *Log) UntilNext(tb testing.TB, text string) context.Context {
	ctx, cancel := context.WithCancel(Context(tb))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watches = append(l.watches, watch{text, cancel})
	return ctx
}
