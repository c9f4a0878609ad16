package conformance_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

// never is a timeout in milliseconds that outlasts any scenario.
const never uint32 = 600_000

// noteState notes what a new client is told of a node's quorum.
func (r *run) noteState(id ipc.NodeID) {
	s, err := open(r, id, quorum.Open).State(r.ctx)
	r.note("node", id, s.Status, s.Members, err)
}

// noteGroup notes a group's messages and changes, up to the given message.
func (r *run) noteGroup(g *cpg.Group, last string) {
	for _, e := range await.UpTo(r, g.Next, func(e cpg.Event) bool { return string(e.Data) == last }) {
		if e.Kind != cpg.RingChanged {
			r.note("node", g.Self().Node, e.Kind, string(e.Data), e.Joined, e.Left)
		}
	}
}

// A real daemon notices nothing within its token timeout, unless it is told to look
// for a new ring.
func TestUnnoticedPartition(t *testing.T) {
	settings := map[string]string{
		"totem.token": "5000", "totem.consensus": "1200", "totem.token_retransmit": "200", "totem.hold": "150",
		"totem.interface.0.knet_ping_timeout": "1000",
	}
	compare(t, ipctest.Config{Nodes: 3, Settings: settings}, func(r *run) {
		partition, notice := r.PartitionUnnoticed, r.Notice
		if !r.Simulated() {
			// The timeout rises only now, since a token can be lost while the first ring forms.
			for _, n := range r.Nodes() {
				keys := open(r, n.ID(), cmap.Open)
				r.must(cmap.Set(r.ctx, keys, "totem.token", never))
				running, err := cmap.Get[uint32](r.ctx, keys, "runtime.config.totem.token")
				r.must(err)
				require.GreaterOrEqual(r, running, never)
			}
			partition = r.Partition
			notice = func(ids ...ipc.NodeID) error {
				return cmap.Set(r.ctx, open(r, ids[0], cmap.Open), "runtime.force_gather", "yes")
			}
		}
		third, first := r.join(3, "g"), r.join(1, "g")
		leaver := r.join(2, "g")
		r.settle(1, 2, 3)
		r.must(partition([]ipc.NodeID{3}))
		// A real token can go part of the way round once more. It is lost long
		// before the link counts as down.
		for id, peer := range map[ipc.NodeID]ipc.NodeID{1: 3, 3: 1} {
			links := open(r, id, cfg.Open)
			await.Until(r.T, "the link is down", func() bool {
				s, err := links.NodeStatus(r.ctx, peer)
				r.must(err)
				return !s.Reachable
			})
		}

		r.must(first.Send(r.ctx, []byte("from 1")))
		r.must(third.Send(r.ctx, []byte("from 3")))
		r.must(leaver.Close())
		r.note("nothing comes back", errors.Is(first.Flush(await.Briefly(r)), context.DeadlineExceeded))
		r.noteState(1)
		r.noteState(3)
		r.note(open(r, 1, cpg.Open).Members(r.ctx, "g"))

		r.must(notice(1))
		r.settle(1, 2)
		r.noteState(1)
		r.noteState(3)
		r.note(open(r, 1, cpg.Open).Members(r.ctx, "g"))
		r.note(open(r, 3, cpg.Open).Members(r.ctx, "g"))
		r.note("nothing comes back", errors.Is(third.Flush(await.Briefly(r)), context.DeadlineExceeded))
		r.must(first.Flush(r.ctx))

		r.must(notice(3))
		r.settle(3)
		r.noteState(3)
		r.noteGroup(third, "from 3")
	})
}

// On a real cluster, the verdict waits for a device without votes that has polled
// for the old ring and not yet for the new one.
func TestLateVerdict(t *testing.T) {
	settings := map[string]string{"totem.token_coefficient": "0"}
	compare(t, ipctest.Config{Nodes: 4, Down: []ipc.NodeID{4}, Settings: settings}, func(r *run) {
		votes := open(r, 1, votequorum.Open)
		rings := testutil.Closing(votequorum.Watch(r.ctx, &votequorum.Config{IPC: r.ipc(1)}))(r)
		awaitRing := func(size int) ipc.RingID {
			events := await.UpTo(r, rings.Next, func(e votequorum.Event) bool { return len(e.Members) == size })
			return events[len(events)-1].Ring
		}
		r.join(3, "g")
		first, second := r.join(1, "g"), r.join(2, "g")
		states := testutil.Closing(quorum.Watch(r.ctx, &quorum.Config{IPC: r.ipc(2)}))(r)
		keys := open(r, 2, cmap.Open)
		r.must(states.WaitQuorate(r.ctx))
		if ring := awaitRing(3); r.Simulated() {
			r.must(r.Node(1).HoldVerdict(true))
		} else {
			m := open(r, 1, cmap.Open)
			r.must(cmap.Set(r.ctx, m, "quorum.device.timeout", uint32(scenarioLimit.Milliseconds())))
			r.must(cmap.Set(r.ctx, m, "quorum.device.sync_timeout", uint32(scenarioLimit.Milliseconds())))
			r.must(cmap.Set(r.ctx, m, "quorum.device.votes", uint32(0)))
			r.must(cmap.Set(r.ctx, m, "quorum.device.model", "silent")) // without which the rest is not read
			r.must(votes.RegisterDevice(r.ctx, "silent"))
			r.must(votes.PollDevice(r.ctx, "silent", ring, false))
		}
		r.settle(1, 2, 3)

		r.must(r.Node(3).Kill())
		ring := awaitRing(2)
		for _, e := range await.UpTo(r, second.Next, func(e cpg.Event) bool { return e.Ring == ring }) {
			if len(e.Left) > 0 {
				r.note(e.Members, e.Left)
			}
		}
		waiting := await.UpTo(r, states.Next, func(s quorum.State) bool { return s.Status != quorum.Quorate })
		r.note(waiting[len(waiting)-1].Status, errors.Is(waiting[len(waiting)-1].Err, quorum.ErrNoVerdict))
		_, err := keys.Get(await.Briefly(r), "totem.token")
		r.note("cmap waits", errors.Is(err, context.DeadlineExceeded))
		r.note("cpg waits", errors.Is(second.SendConfirmed(await.Briefly(r), nil), context.DeadlineExceeded))
		r.note("no ring is ready", errors.Is(r.WaitMembers(await.Briefly(r), 1, 2), context.DeadlineExceeded))
		await.Until(r.T, "votequorum has counted the new ring", func() bool {
			info, err := votes.Info(r.ctx, 1)
			r.must(err)
			return info.TotalVotes == 2
		})

		if r.Simulated() {
			r.must(r.Node(1).HoldVerdict(false))
		} else {
			require.Contains(r, r.Node(1).Log(), fmt.Sprintf("maximum for %d ms", scenarioLimit.Milliseconds()))
			r.must(votes.PollDevice(r.ctx, "silent", ring, false))
		}
		for _, s := range await.UpTo(r, states.Next, func(s quorum.State) bool { return s.Ring == ring }) {
			r.note(s.Status, s.Members, s.Left)
		}
		r.must(first.SendConfirmed(r.ctx, []byte("after the verdict")))
	})
}
