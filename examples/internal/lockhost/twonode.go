package lockhost

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

// Under two_node both sides of a split are quorate, and each fences the other. This file
// decides which goes first, and warns a member that cannot fence.

const twoNodeKey = "quorum.two_node"

var errTwoNode = errors.New("quorum.two_node is set, so both halves of a split are quorate; that is safe only with -fence")

func isSet(flag cmap.Value) bool {
	set, _ := cmap.As[uint8](flag)
	return set != 0
}

// waitUnderTwoNode waits if the node may be about to fence this one.
func (f *fencer) waitUnderTwoNode(ctx context.Context, node ipc.NodeID) error {
	c, err := votequorum.Open(ctx, &f.ipc)
	if err != nil {
		return err
	}
	defer c.Close()
	self, err := c.Info(ctx, 0)
	if err != nil || !self.Flags.Has(votequorum.TwoNode) {
		return err
	}
	if other, err := c.Info(ctx, node); err == nil && other.State == votequorum.Member {
		return nil // Only a process has died, and there is no split.
	}
	wait := twoNodeWait(f.Delay, f.holds(), self.Node < node)
	if wait > 0 {
		f.log.Info("waiting before the fence, since the other of two nodes may be fencing this one", "node", node, "wait", wait)
	}
	select {
	case <-time.After(wait):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// twoNodeWait lets the side with a holder go first, and between equals the lower id.
// The two sides are always at least half the delay apart.
func twoNodeWait(delay time.Duration, holds, lowerID bool) (wait time.Duration) {
	if !holds {
		wait += delay
	}
	if !lowerID {
		wait += delay / 2
	}
	return wait
}

// holdsLock reports whether this member holds a lock.
func (m *Member) holdsLock() bool {
	ms := m.Current()
	if ms == nil {
		return false
	}
	self := ms.Status().Self
	return slices.ContainsFunc(ms.Claims(), func(c lock.Claim) bool { return c.Held && c.Member == self })
}

// warnOfTwoNode warns when a reload or a restart of corosync sets two_node, which a
// member without a fence command would otherwise learn only at the next split.
func (m *Member) warnOfTwoNode(ctx context.Context) {
	w, err := cmap.Watch(ctx, twoNodeKey, &cmap.Config{IPC: cli.QuietIPC(m.config.IPC), Exact: true})
	if err != nil {
		return // The space fails in the same way.
	}
	defer w.Close()
	for e := range w.Events(ctx) {
		if e.Kind == cmap.Connected && len(e.Snapshot) > 0 && m.Current() != nil { // Otherwise Join refuses.
			e.Value = e.Snapshot[0].Value
		}
		if isSet(e.Value) {
			m.report.Log.Warn("restart this program with -fence, or it will exit as soon as this node is alone", "cause", errTwoNode)
		}
	}
}
