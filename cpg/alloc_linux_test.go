package cpg_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// It counts the allocations of the whole process, and so runs alone.
func TestSendAndNextIntoAllocateNothing(t *testing.T) {
	node := testcluster.Start(t, &ipctest.Config{Settings: map[string]string{"system.qb_ipc_type": "shm"}}).Node(1)
	g, ctx := join(t, node, "alloc", noProbe), patient(t)
	g.until(cpg.RingChanged)
	var e cpg.Event
	var err error
	for _, size := range []int{0, 64, 10_000} {
		data := make([]byte, size)
		assert.Zero(t, testing.AllocsPerRun(1000, func() { err = errors.Join(err, g.Send(ctx, data), g.NextInto(ctx, &e)) }), "%d bytes", size)
		require.NoError(t, err)
		assert.Len(t, e.Data, size)
	}
}
