package testcluster

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// An Ambush crashes a daemon between a request and its reply.
type Ambush struct {
	node *ipctest.Node
	log  await.Log
}

// NewAmbush returns an Ambush for one call on a node.
func NewAmbush(node *ipctest.Node) *Ambush { return &Ambush{node: node} }

// IPC returns the configuration for the client that makes the call.
func (a *Ambush) IPC() *ipc.Config {
	cfg := a.node.IPC()
	cfg.Logger = a.log.Logger()
	return cfg
}

// Spring returns the result of call, whose first request goes to a daemon that
// is then killed and started again.
func (a *Ambush) Spring(tb testing.TB, call func() error) error {
	tb.Helper()
	require.NoError(tb, a.node.Stop())
	result, sent := make(chan error, 1), a.log.UntilNext(tb, "waiting for the daemon's reply")
	go func() { result <- call() }()
	select {
	case err := <-result:
		tb.Fatalf("the call did not wait for the daemon: %v", err)
	case <-sent.Done():
		require.ErrorIs(tb, sent.Err(), context.Canceled, "no request has gone out")
	}
	require.NoError(tb, a.node.Restart())
	return <-result
}
