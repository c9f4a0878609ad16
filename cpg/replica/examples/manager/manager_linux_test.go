package manager

import (
	"context"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/lock"
	"github.com/go-corosync/corosync/cpg/replica"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc"
)

func TestServicesRunOnceMoveAndStayRemoved(t *testing.T) {
	c := testcluster.Simulate(t, 3)
	ctx, cancel := context.WithCancel(await.Context(t))
	var managers sync.WaitGroup
	defer managers.Wait()
	defer cancel()

	var mu sync.Mutex
	running, starts := map[string]ipc.NodeID{}, 0
	var m []*Manager
	for _, n := range c.Nodes() {
		locks := testutil.Closing(lock.Join(ctx, "manager", &lock.Config{IPC: *n.IPC(), Dir: t.TempDir(), StopTime: time.Second}))(t)
		state := testutil.Closing(replica.OpenState(ctx, "manager", Apply, &replica.Config{IPC: *n.IPC(), Dir: t.TempDir()}))(t)
		manager := &Manager{Node: n.ID(), Locks: locks, State: state, Serve: func(ctx context.Context, service string) {
			mu.Lock()
			assert.Zero(t, running[service], "%s runs twice", service)
			running[service] = n.ID()
			starts++
			mu.Unlock()
			<-ctx.Done()
			mu.Lock()
			defer mu.Unlock()
			delete(running, service)
		}}
		m = append(m, manager)
		managers.Go(func() { assert.ErrorIs(t, manager.Run(ctx), context.Canceled) })
	}
	do := func(c Command) {
		_, err := m[0].State.Do(ctx, c)
		require.NoError(t, err)
	}
	expect := func(want map[string]ipc.NodeID) {
		await.Until(t, "the services run where they should", func() bool {
			mu.Lock()
			defer mu.Unlock()
			return maps.Equal(running, want)
		})
	}
	for _, service := range []string{"a", "b", "c"} {
		do(Command{Service: service, Add: true})
	}
	expect(map[string]ipc.NodeID{"a": 1, "b": 2, "c": 3})
	require.NoError(t, c.Partition([]ipc.NodeID{3}))
	expect(map[string]ipc.NodeID{"a": 1, "b": 2, "c": 1})

	// The replica on node 3 still has c for its own node, when a grant comes there.
	do(Command{Service: "c", Remove: true})
	do(Command{Service: "c", Node: 3})
	expect(map[string]ipc.NodeID{"a": 1, "b": 2})
	var late sync.WaitGroup
	late.Go(func() { m[2].start(ctx, "c") })
	require.NoError(t, c.Heal())
	await.Return(t, late.Wait)
	mu.Lock()
	defer mu.Unlock()
	assert.Equal(t, 4, starts)
}
