package sim_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func join(tb testing.TB, n *ipctest.Node) *cpg.Group {
	tb.Helper()
	return testutil.Closing(cpg.Join(await.Context(tb), "g", &cpg.Config{IPC: *n.IPC()}))(tb)
}

// next skips to an event of one of the given kinds.
func next(tb testing.TB, g *cpg.Group, kinds ...cpg.Kind) cpg.Event {
	tb.Helper()
	return await.First(tb, g.Next, func(e cpg.Event) bool { return slices.Contains(kinds, e.Kind) })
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

func logged(n *ipctest.Node, text string) bool { return strings.Contains(n.Log(), text) }

func dial(t *testing.T, n *ipctest.Node, service string) *ipc.Conn {
	t.Helper()
	return testutil.Closing(ipc.Dial(await.Context(t), service, n.IPC()))(t)
}

func call(t *testing.T, c *ipc.Conn, m wire.Message) (ipc.Message, error) {
	header := wire.NewReader(m)
	return c.Call(await.Context(t), header.ID(), m[wire.RequestHeaderSize:])
}
