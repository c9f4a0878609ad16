package conformance_test

import (
	"bytes"
	"hash/crc32"
	"testing"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc/ipctest"
)

func TestGroups(t *testing.T) {
	compare(t, ipctest.Config{Nodes: 3}, func(r *run) {
		second, first, third := r.join(2, "g"), r.join(1, "g"), r.join(3, "g")
		r.join(3, "g\x00")
		r.must(first.SendConfirmed(r.ctx, nil))
		r.must(third.SendConfirmed(r.ctx, bytes.Repeat([]byte("large"), 1<<19)))
		r.settle(1, 2, 3)
		client := open(r, 3, cpg.Open)
		r.note(client.LocalNode(r.ctx))
		r.note(client.Members(r.ctx, "g"))
		r.note(client.Members(r.ctx, "none"))
		r.note(client.Groups(r.ctx))

		r.must(first.Leave(r.ctx))
		r.must(third.Close())
		for _, e := range await.UpTo(r, second.Next, func(e cpg.Event) bool { return len(e.Left) > 0 && len(e.Members) == 1 }) {
			r.note(e.Kind, e.From, len(e.Data), crc32.ChecksumIEEE(e.Data), e.Members, e.Joined, e.Left, e.Ring.Node, e.Nodes)
		}
	})
}
