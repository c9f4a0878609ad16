package view_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

// BenchmarkPacked counts the messages of 64 bytes that one member gets back.
func BenchmarkPacked(b *testing.B) {
	for _, nodes := range []int{1, 3} {
		c := testcluster.Start(b, &ipctest.Config{Nodes: nodes})
		b.Run(fmt.Sprintf("nodes=%d", nodes), func(b *testing.B) {
			m := join(b, c.Node(1), nil)
			awaitView(true, m)
			ctx, cancel := context.WithCancel(await.Context(b))
			var sender sync.WaitGroup
			defer await.Return(b, sender.Wait)
			defer cancel()
			sender.Go(func() {
				message := make([]byte, 64)
				err := m.Send(ctx, message)
				for err == nil {
					err = m.Send(ctx, message)
				}
				assert.ErrorIs(b, err, context.Canceled)
			})
			b.ReportAllocs()
			var e view.Event
			for b.Loop() {
				if err := m.NextInto(ctx, &e); err != nil || e.Kind != view.Message {
					require.Fail(b, "no message", "%v, %v", e.Kind, err)
				}
			}
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
		})
		require.NoError(b, c.Close())
	}
}
