package cpg_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/cpgwire"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/wire"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func requireNotSent(t *testing.T, err, cause error) {
	t.Helper()
	require.ErrorIs(t, err, ipc.ErrNotSent)
	require.ErrorIs(t, err, cause)
	require.NotErrorIs(t, err, ipc.ErrUnconfirmed)
}

// A member is a group that a test reads step by step.
type member struct {
	*cpg.Group
	tb testing.TB
}

func config(node *ipctest.Node, options ...func(*cpg.Config)) *cpg.Config {
	cfg := &cpg.Config{IPC: *node.IPC()}
	for _, option := range options {
		option(cfg)
	}
	return cfg
}

func sendOnly(c *cpg.Config) { c.SendOnly = true }
func noProbe(c *cpg.Config)  { c.IPC.StallTimeout = -1 }

func join(tb testing.TB, node *ipctest.Node, name string, options ...func(*cpg.Config)) member {
	tb.Helper()
	g := testutil.Closing(cpg.Join(await.Context(tb), name, config(node, options...)))(tb)
	return member{g, tb}
}

// next skips stalls and their ends, which a busy machine can add anywhere.
func (m member) next() cpg.Event {
	m.tb.Helper()
	return await.First(m.tb, m.Next, func(e cpg.Event) bool { return e.Kind != cpg.Stalled && e.Kind != cpg.Resumed })
}

// until skips to the next event of one of the kinds, within the epoch.
func (m member) until(kinds ...cpg.Kind) cpg.Event {
	m.tb.Helper()
	for {
		e := await.Next(m.tb, m.Next)
		if slices.Contains(kinds, e.Kind) {
			return e
		}
		require.NotContains(m.tb, []cpg.Kind{cpg.Disconnected, cpg.Lost}, e.Kind, "waiting for %v: %v", kinds, e.Err)
	}
}

func (m member) text() string {
	m.tb.Helper()
	return string(m.until(cpg.Message).Data)
}

func (m member) untilSize(n int) {
	m.tb.Helper()
	for len(m.until(cpg.MembersChanged).Members) != n {
		continue
	}
}

// departure skips to the next change in which somebody leaves.
func (m member) departure() []cpg.Change {
	m.tb.Helper()
	for {
		if left := m.until(cpg.MembersChanged).Left; left != nil {
			return left
		}
	}
}

func (m member) say(text string) {
	m.tb.Helper()
	require.NoError(m.tb, m.SendConfirmed(await.Context(m.tb), []byte(text)))
}

// A rawMember speaks the protocol by hand, under a pid of its choice.
type rawMember struct {
	*ipc.Conn
	tb testing.TB
}

func dialRaw(tb testing.TB, node *ipctest.Node) rawMember {
	c := testutil.Closing(ipc.Dial(await.Context(tb), "cpg", node.IPC()))(tb)
	return rawMember{c, tb}
}

func joinRaw(tb testing.TB, node *ipctest.Node, name string, pid uint32) rawMember {
	m := dialRaw(tb, node)
	require.NoError(tb, m.call(cpgwire.Join(name, pid), nil))
	return m
}

func (m rawMember) call(head, body []byte) error {
	ctx, cancel := context.WithTimeout(m.tb.Context(), await.Timeout)
	defer cancel()
	request := slices.Concat(head, body)
	r := wire.NewReader(request)
	_, err := m.Call(ctx, r.ID(), request[wire.RequestHeaderSize:])
	return err
}

// A groupLog keeps what a group has logged.
type groupLog struct{ await.Log }

func (l *groupLog) attach(c *cpg.Config) { c.IPC.Logger = l.Logger() }
