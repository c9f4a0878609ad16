package lock_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// joinAsTooOld joins the test's space, and answers a member's vote with one of protocol
// version 1. A history other than 0 says that it has been in a view.
func joinAsTooOld(t *testing.T, n *ipctest.Node, history uint64) *cpg.Group {
	const kindAt, voteKind, historyAt, protocolAt = 5, 2, 40, 57
	ctx := await.Context(t)
	g := testutil.Closing(cpg.Join(ctx, t.Name(), &cpg.Config{IPC: *n.IPC()}))(t)
	e := await.First(t, g.Next, func(e cpg.Event) bool { return e.Kind == cpg.Message && e.Data[kindAt] == voteKind })
	binary.BigEndian.PutUint64(e.Data[historyAt:], history)
	require.NoError(t, g.SendConfirmed(ctx, append(e.Data[:protocolAt], 1)))
	return g
}

func TestAReleaseThatIsTooOldIsNamedAndIsFencedOnlyIfItCrashes(t *testing.T) {
	t.Parallel()
	c, ctx := testcluster.Simulate(t, 2), await.Context(t)
	var d device
	log := new(await.Log)
	s := join(t, c.Node(1), lock.Config{Fence: d.fence, IPC: ipc.Config{Logger: log.Logger()}})
	held := hold(t, s, "held", lock.Exclusive)

	old := joinAsTooOld(t, c.Node(2), 0)
	awaitState(t, s, lock.StateIncompatible, 1)
	why := fmt.Sprintf("the release on node 2 (pid %d) is too old", os.Getpid())
	assert.ErrorContains(t, s.Status().Err, why)
	assert.Equal(t, []cpg.Member{old.Self()}, s.Status().Awaited)
	err := try(t, s, "free", lock.Exclusive)
	assert.ErrorIs(t, err, lock.ErrUnavailable)
	assert.ErrorContains(t, err, why)
	log.Await(t, why)
	waiter, err := s.Enqueue(lock.Request{Name: "free", Mode: lock.Exclusive})
	require.NoError(t, err)
	require.NoError(t, old.Leave(ctx))
	granted(t, waiter)
	assert.Empty(t, d.fenced())
	assert.NoError(t, context.Cause(held.Context()))

	// This one may have granted the same lock.
	old = joinAsTooOld(t, c.Node(2), 7)
	assert.ErrorContains(t, await.Cause(t, held.Context()), why)
	assert.Empty(t, d.fenced())
	require.NoError(t, old.Close())
	hold(t, s, "other", lock.Exclusive)
	assert.Equal(t, []ipc.NodeID{2}, d.fenced())
}
