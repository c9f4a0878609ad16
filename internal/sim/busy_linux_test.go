package sim_test

import (
	"bytes"
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

// A logDeadline is a context whose deadline passes when a long wait is logged. A
// deadline by the clock could pass before the call has met what is in its way.
type logDeadline struct{ context.Context }

func (d logDeadline) Err() error {
	if d.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

// Value hides the inner context, whose error a child would take for its own.
func (logDeadline) Value(any) any { return nil }

func untilLogged(t *testing.T, log *await.Log) context.Context {
	return logDeadline{log.UntilNext(t, "cause=")}
}

func TestTryAgainIsWaitedOut(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 2)
	n, peer := c.Node(1), join(t, c.Node(2))
	next(t, peer, cpg.MembersChanged)

	require.NoError(t, n.RefuseRequests(5))
	g := join(t, n)
	assert.Len(t, next(t, peer, cpg.MembersChanged).Joined, 1)

	require.NoError(t, n.RefuseRequests(5))
	large := bytes.Repeat([]byte("large"), 1<<19)
	require.NoError(t, g.SendConfirmed(await.Context(t), large))
	assert.True(t, bytes.Equal(large, next(t, peer, cpg.Message).Data))

	require.NoError(t, n.RefuseRequests(5))
	require.NoError(t, g.Leave(await.Context(t)))
	assert.Equal(t, []cpg.Change{{Member: g.Self(), Reason: cpg.ReasonLeave}}, next(t, peer, cpg.MembersChanged, cpg.Message).Left)

	require.NoError(t, n.RefuseRequests(5))
	require.NoError(t, testutil.Closing(cfg.Open(await.Context(t), n.IPC()))(t).Kill(await.Context(t), 2, "after five refusals"))
	assert.Equal(t, cpg.Disconnected, next(t, peer, cpg.Disconnected).Kind)
	assert.Equal(t, 20, bytes.Count([]byte(n.Log()), []byte("TRY_AGAIN")))
}

func TestDeadlineNamesTryAgain(t *testing.T) {
	t.Parallel()
	n := testcluster.Simulate(t, 1).Node(1)
	config := n.IPC()
	causes := testcluster.LogOf(config)
	client := testutil.Closing(cfg.Open(await.Context(t), config))(t)
	require.NoError(t, n.RefuseRequests(math.MaxInt))

	_, joinErr := cpg.Join(untilLogged(t, causes), "g", &cpg.Config{IPC: *config})
	killErr := client.Kill(untilLogged(t, causes), 1, "refused")
	for _, err := range []error{joinErr, killErr} {
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, ipc.CodeTryAgain)
	}

	require.NoError(t, n.RefuseRequests(0))
	_, err := client.LocalNode(await.Context(t))
	assert.NoError(t, err, "the daemon lives, and the connection is usable")
	join(t, n)
}

func TestSendWaitsOutFlowControl(t *testing.T) {
	t.Parallel()
	c := testcluster.Simulate(t, 2)
	n, peer := c.Node(1), join(t, c.Node(2))
	config := n.IPC()
	causes := testcluster.LogOf(config)
	g := testutil.Closing(cpg.Join(await.Context(t), "g", &cpg.Config{IPC: *config}))(t)
	require.NoError(t, n.SetFlowControl(true))

	sent, ctx, held := make(chan error, 1), await.Context(t), causes.UntilNext(t, "cause=")
	go func() { sent <- g.SendConfirmed(ctx, []byte("held")) }()
	select {
	case <-held.Done():
		assert.True(t, causes.Has("holding back requests"))
	case err := <-sent:
		require.Fail(t, "the send has not waited", "%v", err)
	}
	send(t, peer, "overtakes")
	assert.Equal(t, []string{"message overtakes"}, nextOutcomes(t, g, 1))

	require.NoError(t, n.SetFlowControl(false))
	require.NoError(t, await.Recv(t, sent))
	assert.Equal(t, []string{"message overtakes", "message held"}, nextOutcomes(t, peer, 2))
	assert.Greater(t, g.Stats().FlowControlTime, time.Duration(0))
}

func TestDeadlineNamesFlowControl(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T, *ipc.Config) func(context.Context) error{
		"cpg": func(t *testing.T, c *ipc.Config) func(context.Context) error {
			g := testutil.Closing(cpg.Join(await.Context(t), "g", &cpg.Config{IPC: *c}))(t)
			return func(ctx context.Context) error { return g.Send(ctx, nil) }
		},
		"quorum": func(t *testing.T, c *ipc.Config) func(context.Context) error {
			q := testutil.Closing(quorum.Open(await.Context(t), c))(t)
			return func(ctx context.Context) error { return testutil.ErrorOf(q.Quorate(ctx)) }
		},
		"votequorum": func(t *testing.T, c *ipc.Config) func(context.Context) error {
			v := testutil.Closing(votequorum.Open(await.Context(t), c))(t)
			return func(ctx context.Context) error { return v.SetExpected(ctx, 1) }
		},
		"cfg": func(t *testing.T, c *ipc.Config) func(context.Context) error {
			return testutil.Closing(cfg.Open(await.Context(t), c))(t).Reload
		},
		"cmap": func(t *testing.T, c *ipc.Config) func(context.Context) error {
			m := testutil.Closing(cmap.Open(await.Context(t), c))(t)
			return func(ctx context.Context) error { return cmap.Set(ctx, m, "some.key", "x") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := testcluster.Simulate(t, 1).Node(1)
			config := n.IPC()
			causes := testcluster.LogOf(config)
			call := open(t, config)
			require.NoError(t, n.SetFlowControl(true))
			err := call(untilLogged(t, causes))
			require.NoError(t, n.SetFlowControl(false))

			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorIs(t, err, ipc.ErrNotSent)
			assert.ErrorContains(t, err, "holding back requests")
			assert.NoError(t, call(await.Context(t)))
		})
	}
}
