package cpg_test

import (
	"errors"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// It counts the allocations of the whole process, and so runs alone.
func TestSendAndNextIntoAllocateNothing(t *testing.T) {
	node := testcluster.Start(t, &ipctest.Config{Settings: map[string]string{"system.qb_ipc_type": "shm"}}).Node(1)
	g, ctx := join(t, node, "alloc", noProbe), await.Context(t)
	g.until(cpg.RingChanged)
	var e cpg.Event
	var err error
	for _, size := range []int{0, 64, 10_000, 64 << 10} {
		data := make([]byte, size)
		// AllocsPerRun would set GOMAXPROCS to 1, where the reader works differently.
		const runs = 1000
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range runs {
			err = errors.Join(err, g.Send(ctx, data), g.NextInto(ctx, &e))
		}
		runtime.ReadMemStats(&after)
		assert.Zero(t, (after.Mallocs-before.Mallocs)/runs, "%d bytes", size)
		require.NoError(t, err)
		assert.Len(t, e.Data, size)
	}
}
