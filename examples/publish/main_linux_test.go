package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/internal/clitest"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/internal/testutil/testenv"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestMain(m *testing.M) { clitest.Main(m, main) }

// A listener is a member of the group "out".
type listener struct {
	t   *testing.T
	ctx context.Context
	g   *cpg.Group
}

func listen(t *testing.T, node *ipctest.Node) listener {
	ctx := await.Context(t)
	g := testutil.Closing(cpg.Join(ctx, "out", &cpg.Config{IPC: *node.IPC()}))(t)
	return listener{t, ctx, g}
}

// receive returns up to limit messages. If a member goes first, it returns the
// messages so far and the reason why it went.
func (l listener) receive(limit int) (messages []string, reason cpg.Reason) {
	for len(messages) != limit {
		e, err := l.g.Next(l.ctx)
		require.NoError(l.t, err)
		if e.Left != nil {
			return messages, e.Left[0].Reason
		} else if e.Kind == cpg.Message {
			messages = append(messages, string(e.Data))
		}
	}
	return messages, 0
}

func TestEveryKindOfInputArrivesWholeBeforeTheLeave(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	node := testcluster.Start(t, nil).Node(1)
	l := listen(t, node)
	file, empty := filepath.Join(dir, "file"), filepath.Join(dir, "empty")
	require.NoError(t, os.WriteFile(file, []byte("two\r\nlines\x00\n"), 0o600))
	require.NoError(t, os.WriteFile(empty, nil, 0o600))
	long := strings.Repeat("0123456789", 1_200_000)
	var many []string
	for i := range 20_000 {
		many = append(many, fmt.Sprint(i))
	}

	for name, c := range map[string]struct {
		args  []string
		stdin string
		want  []string
	}{
		"texts":         {[]string{"--", "out", "a b", "", "-json"}, "ignored\n", []string{"a b", "", "-json"}},
		"file":          {[]string{"-file", file, "out"}, "", []string{"two\r\nlines\x00\n"}},
		"empty file":    {[]string{"-file", empty, "out"}, "", []string{""}},
		"stdin as file": {[]string{"-file", "-", "out"}, "a\nb\n", []string{"a\nb\n"}},
		"no lines":      {[]string{"out"}, "", nil},
		"odd lines":     {[]string{"out"}, "\uFEFFcrlf\r\n\n\r\ncr\rinside\nlast", []string{"crlf", "", "", "cr\rinside", "last"}},
		"long line":     {[]string{"out"}, "a\n" + long + "\r\nz\n", []string{"a", long, "z"}},
		"long tail":     {[]string{"out"}, strings.Join(many, "\n"), many},
	} {
		p := clitest.Start(t, node, strings.NewReader(c.stdin), c.args...)
		got, reason := l.receive(-1)
		p.RequireExit(0)
		assert.True(t, slices.Equal(c.want, got), "%s: got %.100q", name, got)
		assert.Equal(t, cpg.ReasonLeave, reason, name)
		assert.Empty(t, p.Stdout.String(), name)
	}

	p := clitest.Start(t, node, strings.NewReader("sent\n"+strings.Repeat("x", maxMessage+1)+"\nunsent\n"), "out")
	got, reason := l.receive(-1)
	p.RequireExit(1)
	assert.Equal(t, []string{"sent"}, got)
	assert.Equal(t, cpg.ReasonProcDown, reason, "a leave would say that it had finished")
	assert.Contains(t, p.Stderr.String(), "line 2 is longer")

	p = clitest.Start(t, node, strings.NewReader("\xff\xfea\x00\n\x00"), "out")
	p.RequireExit(1)
	assert.Contains(t, p.Stderr.String(), "UTF-16")
	clitest.Start(t, node, nil, "out", "-file", file).RequireExit(2)
	clitest.Start(t, node, nil, "-file", file, "out", "text").RequireExit(2)
	clitest.Start(t, node, nil, "-nul", "crmd", "text").RequireExit(2)
	clitest.Start(t, node, nil, "-force", "-nul", "crmd", "text").RequireExit(0)
	clitest.Start(t, node, nil, "-file", file+".missing", "out").RequireExit(1)
}

func pipe(t *testing.T, node *ipctest.Node, flags ...string) (*testenv.Process, io.WriteCloser) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	t.Cleanup(func() { _ = w.Close() })
	return clitest.Start(t, node, r, append(flags, "-json", "out")...), w
}

func TestALineIsSentAtOnceAndASignalLeaves(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, nil).Node(1)
	l := listen(t, node)
	p, stdin := pipe(t, node)
	fmt.Fprint(stdin, "now\nunfinished")
	got, _ := l.receive(1)
	assert.Equal(t, []string{"now"}, got)
	p.Terminate()
	got, reason := l.receive(-1)
	assert.Empty(t, got)
	assert.Equal(t, cpg.ReasonLeave, reason)
	p.RequireExit(0)
}

func TestItOutlivesTheDaemonAndFailsForWhatWasNotConfirmed(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, nil).Node(1)
	l := listen(t, node)
	p, stdin := pipe(t, node)
	fmt.Fprintln(stdin, "first")
	l.receive(1)
	// The daemon writes to one member after another. Once a later message is back,
	// it has also written the first line's echo for publish.
	require.NoError(t, l.g.SendConfirmed(l.ctx, nil))
	require.NoError(t, node.Stop())
	fmt.Fprintln(stdin, "doomed")
	// The call that waits is the marker that follows that line.
	p.Stderr.Expect(`publish: waiting for the daemon's reply.*`)
	require.NoError(t, node.Restart())
	p.Stderr.Expect(`publish: connected to corosync.*`)
	fmt.Fprintln(stdin, "last")
	require.NoError(t, stdin.Close())
	p.RequireExit(1)
	assert.JSONEq(t, `{"sent":3,"delivered":2,"lost":0,"unconfirmed":1}`, p.Stdout.String())
	assert.Contains(t, p.Stderr.String(), "2 of 3 messages were delivered back")
}

func TestWithoutADaemonItFailsRatherThanClaimSuccess(t *testing.T) {
	t.Parallel()
	node := testcluster.Start(t, nil).Node(1)
	l := listen(t, node)
	idle, stdin := pipe(t, node, "-give-up", "3s")
	fmt.Fprintln(stdin, "first")
	l.receive(1)
	require.NoError(t, node.Kill())

	waiting := clitest.Start(t, node, nil, "-json", "out", "important")
	waiting.Stderr.Expect(`publish: waiting for corosync.*`)
	waiting.Terminate()
	waiting.RequireExit(1)
	assert.JSONEq(t, `{"sent":0,"delivered":0,"lost":0,"unconfirmed":0}`, waiting.Stdout.String())

	idle.RequireExit(1)
	assert.Contains(t, idle.Stderr.String(), "gave up")
}
