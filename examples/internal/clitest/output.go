package clitest

import (
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
)

// Output is what a process has written to one of its files.
type Output struct {
	p *Process

	mu   sync.Mutex
	text strings.Builder
	seen int // by Expect
}

func (o *Output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(data)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// Expect reads on to the next whole line that matches the pattern.
func (o *Output) Expect(pattern string) {
	o.p.tb.Helper()
	line := regexp.MustCompile("(?m)^(?:" + pattern + ")\n")
	for ctx, exited := await.Context(o.p.tb), false; ; {
		unseen := o.String()[o.seen:]
		if at := line.FindStringIndex(unseen); at != nil {
			o.seen += at[1]
			return
		}
		require.False(o.p.tb, exited || ctx.Err() != nil, "no line matches %s in:\n%s\nstderr:\n%s", pattern, unseen, o.p.Stderr)
		select {
		case <-o.p.exited:
			exited = true
		case <-time.After(5 * time.Millisecond):
		}
	}
}
