package sim_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

const tick = time.Millisecond

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func start(tb testing.TB, nodes int) *ipctest.Cluster {
	tb.Helper()
	return ipctest.Start(tb, &ipctest.Config{Simulated: true, Nodes: nodes})
}

// closing fails the test on an error, and closes the handle when the test ends.
func closing[H interface{ Close() error }](handle H, err error) func(testing.TB) H {
	return func(tb testing.TB) H {
		tb.Helper()
		require.NoError(tb, err)
		tb.Cleanup(func() { require.NoError(tb, handle.Close()) })
		return handle
	}
}

func join(tb testing.TB, n *ipctest.Node) *cpg.Group {
	tb.Helper()
	return closing(cpg.Join(await.Context(tb), "g", &cpg.Config{IPC: *n.IPC()}))(tb)
}

// next skips to an event of one of the given kinds.
func next(tb testing.TB, g *cpg.Group, kinds ...cpg.Kind) cpg.Event {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), await.Timeout)
	defer cancel()
	for {
		e, err := g.Next(ctx)
		require.NoError(tb, err)
		if slices.Contains(kinds, e.Kind) {
			return e
		}
	}
}

// nextOutcomes returns what became of the next n messages, such as "lost a".
func nextOutcomes(tb testing.TB, g *cpg.Group, n int) (told []string) {
	tb.Helper()
	for range n {
		e := next(tb, g, cpg.Message, cpg.Lost)
		told = append(told, e.Kind.String()+" "+string(e.Data))
	}
	return told
}

func send(tb testing.TB, g *cpg.Group, texts ...string) {
	tb.Helper()
	for _, text := range texts {
		require.NoError(tb, g.Send(await.Context(tb), []byte(text)))
	}
}

// withoutProbe turns the probe off, for a test that a loaded machine must not stall.
func withoutProbe(n *ipctest.Node) ipc.Config {
	config := *n.IPC()
	config.StallTimeout = -1
	return config
}

func logged(n *ipctest.Node, text string) bool { return strings.Contains(n.Log(), text) }

func dial(t *testing.T, n *ipctest.Node, service string) *ipc.Conn {
	t.Helper()
	return closing(ipc.Dial(await.Context(t), service, n.IPC()))(t)
}

func call(t *testing.T, c *ipc.Conn, m wire.Message) (ipc.Message, error) {
	header := wire.NewReader(m)
	return c.Call(await.Context(t), header.ID(), m[wire.RequestHeaderSize:])
}
