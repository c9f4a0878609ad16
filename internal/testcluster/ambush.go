package testcluster

import (
	"bytes"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// An Ambush crashes a daemon between a request and its reply.
type Ambush struct {
	node    *ipctest.Node
	waiting chan struct{}
}

// NewAmbush returns an Ambush for one call on a node.
func NewAmbush(node *ipctest.Node) *Ambush { return &Ambush{node, make(chan struct{}, 1)} }

// IPC returns the configuration for the client that makes the call.
func (a *Ambush) IPC() *ipc.Config {
	cfg := a.node.IPC()
	cfg.Logger = slog.New(slog.NewTextHandler(a, nil))
	return cfg
}

// Write takes the client's log, which tells when its request is out.
func (a *Ambush) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("waiting for the daemon's reply")) {
		select {
		case a.waiting <- struct{}{}:
		default:
		}
	}
	return len(line), nil
}

// Spring returns the result of call, whose first request goes to a daemon that
// is then killed and started again.
func (a *Ambush) Spring(tb testing.TB, call func() error) error {
	tb.Helper()
	require.NoError(tb, a.node.Stop())
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		tb.Fatalf("the call did not wait for the daemon: %v", err)
	case <-a.waiting:
	}
	require.NoError(tb, a.node.Restart())
	return <-result
}
