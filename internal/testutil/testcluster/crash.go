package testcluster

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// A MidCallCrash crashes a daemon between a request and its reply.
type MidCallCrash struct {
	node *ipctest.Node
	log  await.Log
}

// NewMidCallCrash returns a MidCallCrash for one call on a node.
func NewMidCallCrash(node *ipctest.Node) *MidCallCrash { return &MidCallCrash{node: node} }

// IPC returns the configuration for the client that makes the call.
func (a *MidCallCrash) IPC() *ipc.Config {
	cfg := a.node.IPC()
	cfg.Logger = a.log.Logger()
	return cfg
}

// Run returns the result of call, whose first request goes to a daemon that
// is then killed and started again.
func (a *MidCallCrash) Run(tb testing.TB, call func() error) error {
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
	return await.Recv(tb, result)
}
