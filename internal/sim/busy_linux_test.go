package sim_test

import (
	"bytes"
	"context"
	"log/slog"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

// A waitLog passes on the lines that give the cause of a long wait.
type waitLog chan string

func (l waitLog) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("cause=")) && len(l) < cap(l) {
		l <- string(line)
	}
	return len(line), nil
}

func watchWaits(config *ipc.Config) waitLog {
	causes := make(waitLog, 1)
	config.Logger = slog.New(slog.NewTextHandler(causes, nil))
	return causes
}

// An expiry is a context whose deadline passes when a long wait is logged. A
// deadline by the clock could pass before the call has met what is in its way.
type expiry struct{ context.Context }

func (e expiry) Err() error {
	if e.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

// Value hides the inner context, whose error a child would take for its own.
func (expiry) Value(any) any { return nil }

func untilLogged(t *testing.T, causes waitLog) context.Context {
	ctx, cancel := context.WithCancel(deadline(t))
	go func() {
		defer cancel()
		select {
		case <-causes:
		case <-ctx.Done():
		}
	}()
	return expiry{ctx}
}

func TestTryAgainIsWaitedOut(t *testing.T) {
	t.Parallel()
	c := start(t, 2)
	n, peer := c.Node(1), join(t, c.Node(2))
	next(t, peer, cpg.MembersChanged)

	require.NoError(t, n.RefuseRequests(5))
	g := join(t, n)
	assert.Len(t, next(t, peer, cpg.MembersChanged).Joined, 1)

	require.NoError(t, n.RefuseRequests(5))
	large := bytes.Repeat([]byte("large"), 1<<19)
	require.NoError(t, g.SendConfirmed(deadline(t), large))
	assert.True(t, bytes.Equal(large, next(t, peer, cpg.Message).Data))

	require.NoError(t, n.RefuseRequests(5))
	require.NoError(t, g.Leave(deadline(t)))
	assert.Equal(t, []cpg.Change{{Member: g.Self(), Reason: cpg.ReasonLeave}}, next(t, peer, cpg.MembersChanged, cpg.Message).Left)

	require.NoError(t, n.RefuseRequests(5))
	require.NoError(t, closing(cfg.Open(deadline(t), n.IPC()))(t).Kill(deadline(t), 2, "after five refusals"))
	assert.Equal(t, cpg.Disconnected, next(t, peer, cpg.Disconnected).Kind)
	assert.Equal(t, 20, bytes.Count([]byte(n.Log()), []byte("TRY_AGAIN")))
}

func TestDeadlineNamesTryAgain(t *testing.T) {
	t.Parallel()
	n := start(t, 1).Node(1)
	config := n.IPC()
	causes := watchWaits(config)
	client := closing(cfg.Open(deadline(t), config))(t)
	require.NoError(t, n.RefuseRequests(math.MaxInt))

	_, joinErr := cpg.Join(untilLogged(t, causes), "g", &cpg.Config{IPC: *config})
	killErr := client.Kill(untilLogged(t, causes), 1, "refused")
	for _, err := range []error{joinErr, killErr} {
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, ipc.CodeTryAgain)
	}

	require.NoError(t, n.RefuseRequests(0))
	assert.NoError(t, client.Reload(deadline(t)), "the daemon lives, and the connection is usable")
	join(t, n)
}

func TestSendWaitsOutFlowControl(t *testing.T) {
	t.Parallel()
	c := start(t, 2)
	n, peer := c.Node(1), join(t, c.Node(2))
	config := n.IPC()
	causes := watchWaits(config)
	g := closing(cpg.Join(deadline(t), "g", &cpg.Config{IPC: *config}))(t)
	require.NoError(t, n.SetFlowControl(true))

	sent, ctx := make(chan error, 1), deadline(t)
	go func() { sent <- g.SendConfirmed(ctx, []byte("held")) }()
	select {
	case cause := <-causes:
		assert.Contains(t, cause, "holding back requests")
	case err := <-sent:
		require.Fail(t, "the send has not waited", "%v", err)
	}
	send(t, peer, "overtakes")
	assert.Equal(t, []string{"message overtakes"}, story(t, g, 1))

	require.NoError(t, n.SetFlowControl(false))
	require.NoError(t, <-sent)
	assert.Equal(t, []string{"message overtakes", "message held"}, story(t, peer, 2))
	assert.Greater(t, g.Stats().FlowControlTime, time.Duration(0))
}

func TestDeadlineNamesFlowControl(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T, *ipc.Config) func(context.Context) error{
		"cpg": func(t *testing.T, c *ipc.Config) func(context.Context) error {
			g := closing(cpg.Join(deadline(t), "g", &cpg.Config{IPC: *c}))(t)
			return func(ctx context.Context) error { return g.Send(ctx, nil) }
		},
		"quorum": func(t *testing.T, c *ipc.Config) func(context.Context) error {
			q := closing(quorum.Open(deadline(t), c))(t)
			return func(ctx context.Context) error { return errorOf(q.Quorate(ctx)) }
		},
		"votequorum": func(t *testing.T, c *ipc.Config) func(context.Context) error {
			v := closing(votequorum.Open(deadline(t), c))(t)
			return func(ctx context.Context) error { return v.SetExpected(ctx, 1) }
		},
		"cfg": func(t *testing.T, c *ipc.Config) func(context.Context) error {
			return closing(cfg.Open(deadline(t), c))(t).Reload
		},
		"cmap": func(t *testing.T, c *ipc.Config) func(context.Context) error {
			m := closing(cmap.Open(deadline(t), c))(t)
			return func(ctx context.Context) error { return cmap.Set(ctx, m, "some.key", "x") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := start(t, 1).Node(1)
			config := n.IPC()
			causes := watchWaits(config)
			call := open(t, config)
			require.NoError(t, n.SetFlowControl(true))
			err := call(untilLogged(t, causes))
			require.NoError(t, n.SetFlowControl(false))

			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorIs(t, err, ipc.ErrNotSent)
			assert.ErrorContains(t, err, "holding back requests")
			assert.NoError(t, call(deadline(t)))
		})
	}
}

func errorOf[T any](_ T, err error) error { return err }
