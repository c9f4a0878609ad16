package lockhost

import (
	"context"
	"errors"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
)

const twoNodeKey = "quorum.two_node"

var errTwoNode = errors.New("quorum.two_node is set, so both halves of a split are quorate; that is safe only with -fence")

func isSet(flag cmap.Value) bool {
	set, _ := cmap.As[uint8](flag)
	return set != 0
}

// WarnOfTwoNode warns when a reload or a restart of corosync sets two_node, which a
// member without a fence command would otherwise learn only at the next split.
func WarnOfTwoNode(ctx context.Context, config ipc.Config, joined func() bool) {
	w, err := cmap.Watch(ctx, twoNodeKey, &cmap.Config{IPC: cli.QuietIPC(config), Exact: true})
	if err != nil {
		return // The space fails in the same way.
	}
	defer w.Close()
	for e := range w.Events(ctx) {
		if e.Kind == cmap.Connected && len(e.Snapshot) > 0 && joined() { // Otherwise Join refuses.
			e.Value = e.Snapshot[0].Value
		}
		if isSet(e.Value) {
			config.Logger.Warn("restart this program with -fence, or it will exit as soon as this node is alone", "cause", errTwoNode)
		}
	}
}
