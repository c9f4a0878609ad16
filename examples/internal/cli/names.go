package cli

import (
	"context"
	"fmt"

	"github.com/go-corosync/corosync/ipc"
)

// Names labels nodes in output for people.
type Names struct{}

// WatchNames returns the labels of the cluster that env leads to.
func WatchNames(context.Context, *Env) *Names { return &Names{} }

// Node returns a node's label.
func (*Names) Node(id ipc.NodeID) string { return fmt.Sprint(id) }

// Close frees what WatchNames took.
func (*Names) Close() {}
