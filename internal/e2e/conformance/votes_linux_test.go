package conformance_test

import (
	"testing"

	"github.com/go-corosync/corosync/cfg"
	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/internal/testutil"
	"github.com/go-corosync/corosync/internal/testutil/await"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/ipc/ipctest"
	"github.com/go-corosync/corosync/quorum"
	"github.com/go-corosync/corosync/quorum/votequorum"
)

// noteVotes notes a step's outcome, and what a ring's nodes then know of all nodes.
func (r *run) noteVotes(step string, outcome error, ring ...ipc.NodeID) {
	r.note(step, outcome)
	r.settle(ring...)
	for _, id := range ring {
		client, err := votequorum.Open(r.ctx, r.Node(id).IPC())
		r.must(err)
		for _, n := range r.Nodes() {
			info, err := client.Info(r.ctx, n.ID())
			if n.ID() != id {
				info.ExpectedVotes = 0 // which depends on the order in which real nodes speak
			}
			r.note(info, err)
		}
		r.must(client.Close())
	}
}

func TestVotes(t *testing.T) {
	settings := map[string]string{"nodelist.node.2.quorum_votes": "2"}
	compare(t, ipctest.Config{Nodes: 3, Down: []ipc.NodeID{3}, Settings: settings}, func(r *run) {
		votes := open(r, 1, votequorum.Open)
		states := testutil.Closing(quorum.Watch(r.ctx, &quorum.Config{IPC: r.ipc(2)}))(r)
		events := testutil.Closing(votequorum.Watch(r.ctx, &votequorum.Config{IPC: r.ipc(2)}))(r)
		r.noteVotes("start", nil, 1, 2)
		r.noteVotes("expect fewer than there are", votes.SetExpected(r.ctx, 1), 1, 2)
		r.noteVotes("expect those there are", votes.SetExpected(r.ctx, 2), 1, 2)
		for _, s := range await.UpTo(r, states.Next, func(s quorum.State) bool { return s.Status == quorum.Quorate }) {
			r.note(s.Status, s.Members, s.Joined, s.Left)
		}
		for _, e := range await.UpTo(r, events.Next, func(e votequorum.Event) bool { return e.Quorate }) {
			r.note(e.Kind, e.Members, e.Nodes, e.ExpectedVotes)
		}
		r.noteVotes("expect too many", votes.SetExpected(r.ctx, 9), 1, 2)
		r.noteVotes("votes for a stranger", votes.SetVotes(r.ctx, 3, 1), 1, 2)
		r.noteVotes("more votes", votes.SetVotes(r.ctx, 2, 4), 1, 2)
		r.noteVotes("too few votes", votes.SetVotes(r.ctx, 2, 0), 1, 2)
		r.noteVotes("the last node", r.Node(3).Restart(), 1, 2, 3)
		r.must(r.Reconfigure(map[string]string{"nodelist.node.0.quorum_votes": "3"}))
		r.noteVotes("reload", open(r, 1, cfg.Open).Reload(r.ctx), 1, 2, 3)
		r.noteVotes("a death", r.Node(1).Terminate(r.ctx), 2, 3)
	})
}

func TestTwoNodesWaitForEachOther(t *testing.T) {
	settings := map[string]string{"quorum.two_node": "1"}
	compare(t, ipctest.Config{Nodes: 2, Down: []ipc.NodeID{2}, Settings: settings}, func(r *run) {
		r.noteVotes("alone", nil, 1)
		r.noteVotes("together", r.Node(2).Restart(), 1, 2)
		r.noteVotes("left alone", r.Node(1).Terminate(r.ctx), 2)
		r.noteVotes("restarted alone", r.Node(2).Restart(), 2)
		r.noteVotes("told not to wait", cmap.Set(r.ctx, open(r, 2, cmap.Open), "quorum.cancel_wait_for_all", uint8(1)), 2)
	})
}

func TestNoQuorumProvider(t *testing.T) {
	compare(t, ipctest.Config{Nodes: 2, Settings: map[string]string{"quorum": ""}}, func(r *run) {
		r.note(open(r, 1, quorum.Open).Quorate(r.ctx))
		r.note(votequorum.Open(r.ctx, r.Node(1).IPC()))
		w := testutil.Closing(quorum.Watch(r.ctx, &quorum.Config{IPC: r.ipc(1), AllowNoProvider: true}))(r)
		r.must(r.Node(2).Terminate(r.ctx))
		for _, s := range await.UpTo(r, w.Next, func(s quorum.State) bool { return len(s.Members) == 1 }) {
			r.note(s.Status, s.Members, s.Joined, s.Left)
		}
	})
}
