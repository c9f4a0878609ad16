package testenv

import (
	"regexp"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
)

// Output is what a process has written to one of its files.
type Output struct {
	p       *Process
	written chan struct{} // which wakes Expect

	mu   sync.Mutex
	text strings.Builder
	seen int // by Expect
}

func newOutput(p *Process) *Output { return &Output{p: p, written: make(chan struct{}, 1)} }

func (o *Output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case o.written <- struct{}{}:
	default:
	}
	return o.text.Write(data)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

const timestamp = `\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}(Z|[+-]\d\d:\d\d)`

var lineTime = regexp.MustCompile(`(?m)^` + timestamp + ` |,"time":"` + timestamp + `"`)

// Untimed returns the output without the time of each line.
func (o *Output) Untimed() string { return lineTime.ReplaceAllString(o.String(), "") }

// RequireTimes fails the test unless there are lines, and each has its time.
func (o *Output) RequireTimes() {
	o.p.tb.Helper()
	require.NotEmpty(o.p.tb, o.String())
	for line := range strings.Lines(o.String()) {
		require.Regexp(o.p.tb, lineTime, line)
	}
}

// Expect reads on to the next whole line that matches the pattern, its time aside, and returns it.
func (o *Output) Expect(pattern string) string {
	o.p.tb.Helper()
	line := regexp.MustCompile("(?m)^(?:" + pattern + ")\n")
	for ctx, exited := await.Context(o.p.tb), false; ; {
		unseen := o.Untimed()[o.seen:]
		if at := line.FindStringIndex(unseen); at != nil {
			o.seen += at[1]
			return unseen[at[0] : at[1]-1]
		}
		require.False(o.p.tb, exited || ctx.Err() != nil, "no line matches %s in:\n%s\nstderr:\n%s", pattern, unseen, o.p.Stderr)
		select {
		case <-o.p.exited:
			exited = true
		case <-o.written:
		case <-ctx.Done():
		}
	}
}
