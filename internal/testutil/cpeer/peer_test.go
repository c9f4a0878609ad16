//go:build linux

package cpeer_test

import (
	"io"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/internal/testutil/cpeer"
	"github.com/go-corosync/corosync/internal/testutil/testcluster"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestPeers(t *testing.T) {
	c := testcluster.Start(t, &ipctest.Config{Nodes: 2})
	ctx := await.Within(t, 3*time.Minute)

	next := func(t *testing.T, p *cpeer.Peer) cpeer.Record {
		t.Helper()
		r, err := p.Next(ctx)
		require.NoError(t, err)
		return r
	}
	// pair returns two peers that have taken the records of their joins.
	pair := func(t *testing.T) (a, b *cpeer.Peer) {
		t.Helper()
		a = cpeer.Start(t, c.Node(1), t.Name())
		require.Equal(t, []cpeer.Member{a.Self()}, next(t, a).Members)
		b = cpeer.Start(t, c.Node(2), t.Name())
		for _, p := range []*cpeer.Peer{a, b} {
			require.Equal(t, cpeer.Record{
				Kind:    cpeer.MembersChanged,
				Members: []cpeer.Member{a.Self(), b.Self()},
				Joined:  []cpeer.Change{{Member: b.Self(), Reason: cpeer.ReasonJoin}},
			}, next(t, p))
		}
		return a, b
	}

	t.Run("see the same bytes in the same order", func(t *testing.T) {
		a, b := pair(t)
		sizes := []int{0, 1, 3, 4, 4095, 64 << 10, 1_047_552, 1_047_553, 5 << 20}
		const many = 500

		want := map[cpeer.Member][]cpeer.Record{}
		var senders sync.WaitGroup
		for _, p := range []*cpeer.Peer{a, b} {
			self := p.Self()
			for _, size := range sizes {
				want[self] = append(want[self], cpeer.MessageRecord(self, cpeer.Payload(size, self.PID)))
			}
			for seed := range uint32(many) {
				want[self] = append(want[self], cpeer.MessageRecord(self, cpeer.Payload(100, 7+seed)))
			}
			senders.Go(func() {
				for _, size := range sizes {
					assert.NoError(t, p.Send(ctx, size, self.PID))
				}
				assert.NoError(t, p.SendMany(ctx, 100, 7, many))
			})
		}
		await.Return(t, senders.Wait)

		got := map[cpeer.Member][]cpeer.Record{}
		for range 2 * (len(sizes) + many) {
			r := next(t, a)
			require.Equal(t, r, next(t, b))
			got[r.From] = append(got[r.From], r)
		}
		assert.Equal(t, want, got)
	})

	t.Run("leave", func(t *testing.T) {
		a, b := pair(t)
		require.NoError(t, b.Leave(ctx))
		assert.Equal(t, []cpeer.Change{{Member: b.Self(), Reason: cpeer.ReasonLeave}}, next(t, a).Left)
	})

	t.Run("exit", func(t *testing.T) {
		a, b := pair(t)
		require.NoError(t, b.Exit(ctx))
		assert.Equal(t, []cpeer.Change{{Member: b.Self(), Reason: cpeer.ReasonProcDown}}, next(t, a).Left)
		_, err := b.Next(ctx)
		assert.ErrorIs(t, err, io.EOF)
	})

	t.Run("count a trailing NUL", func(t *testing.T) {
		cpeer.Start(t, c.Node(1), "name")
		p := cpeer.Start(t, c.Node(1), "name\x00")
		assert.Equal(t, []cpeer.Member{p.Self()}, next(t, p).Members)
	})

	t.Run("end with their daemon", func(t *testing.T) {
		_, b := pair(t)
		require.NoError(t, c.Node(2).Kill())
		require.ErrorContains(t, b.Send(ctx, 1, 1), "the C peer ended")
		_, err := b.NextMessage(ctx)
		assert.ErrorContains(t, err, "the C peer ended")
	})
}
