package conformance_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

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

// An observer follows the membership on one node, through three services.
type observer struct {
	*run
	id     ipc.NodeID
	group  *cpg.Group
	quorum *quorum.Watcher
	votes  *votequorum.Watcher
}

func (r *run) observer(id ipc.NodeID) *observer {
	return &observer{r, id, r.join(id, "g"),
		testutil.Closing(quorum.Watch(r.ctx, &quorum.Config{IPC: r.ipc(id)}))(r),
		testutil.Closing(votequorum.Watch(r.ctx, &votequorum.Config{IPC: r.ipc(id)}))(r)}
}

// noteMembership notes where a membership change has led. A real cluster may take several
// rings to get there, so the changes on the way are noted as a set.
func (o *observer) noteMembership() {
	now, err := open(o.run, o.id, quorum.Open).State(o.ctx)
	o.note("node", o.id, now.Status, now.Ring.Node, now.Members, err)

	changes := map[string]bool{}
	for _, e := range await.UpTo(o.run, o.group.Next, func(e cpg.Event) bool { return e.Ring == now.Ring }) {
		for _, c := range slices.Concat(e.Joined, e.Left) {
			changes[c.String()] = true
		}
	}
	for _, s := range await.UpTo(o.run, o.quorum.Next, func(s quorum.State) bool { return s.Ring == now.Ring }) {
		for _, id := range s.Joined {
			changes[fmt.Sprint("+", id)] = true
		}
		for _, id := range s.Left {
			changes[fmt.Sprint("-", id)] = true
		}
	}
	o.note(slices.Sorted(maps.Keys(changes)))

	rings := await.UpTo(o.run, o.votes.Next, func(e votequorum.Event) bool { return e.Ring == now.Ring })
	verdicts := await.UpTo(o.run, o.votes.Next, func(e votequorum.Event) bool { return e.Kind == votequorum.QuorumChanged })
	o.note(rings[len(rings)-1].Members, verdicts[len(verdicts)-1])
	o.note(cmap.Get[string](o.ctx, open(o.run, o.id, cmap.Open), "runtime.members.3.status"))
}

func TestFaults(t *testing.T) {
	compare(t, ipctest.Config{Nodes: 3}, func(r *run) {
		observers := map[ipc.NodeID]*observer{3: r.observer(3), 2: r.observer(2), 1: r.observer(1)}
		after := func(fault string, err error, rings ...[]ipc.NodeID) {
			r.must(err)
			r.note(fault)
			for _, ring := range rings {
				r.settle(ring...)
				for _, id := range ring {
					observers[id].noteMembership()
				}
			}
		}
		all, majority, minority := []ipc.NodeID{1, 2, 3}, []ipc.NodeID{1, 2}, []ipc.NodeID{3}
		after("start", nil, all)

		after("partition", r.Partition(minority), majority, minority)
		r.must(observers[3].group.SendConfirmed(r.ctx, []byte("for the minority")))
		r.must(observers[1].group.SendConfirmed(r.ctx, []byte("for the majority")))
		for _, id := range all {
			r.note(await.UpTo(r, observers[id].group.Next, func(e cpg.Event) bool { return e.Kind == cpg.Message }))
		}
		after("heal", r.Heal(), all)
		after("stop", r.Node(3).Stop(), majority)
		after("continue", r.Node(3).Continue(), all)

		shutdowns := testutil.Closing(cfg.Watch(r.ctx, &cfg.Config{IPC: r.ipc(3)}))(r)
		after("kill", r.Node(3).Kill(), majority)
		r.notePlanned(shutdowns)
		r.note(observers[3].group.Next(r.ctx))
		r.must(r.Node(3).Restart())
		r.settle(all...)
		observers[1].noteMembership()
		observers[2].noteMembership()

		await.UpTo(r, observers[3].group.Next, func(e cpg.Event) bool { return e.Kind == cpg.Connected })
		await.UpTo(r, shutdowns.Next, func(e cfg.Event) bool { return e.Kind == cfg.Connected })
		after("terminate", r.Node(3).Terminate(r.ctx), majority)
		r.notePlanned(shutdowns)
	})
}

// notePlanned notes whether the daemon has gone in good order.
func (r *run) notePlanned(w *cfg.Watcher) {
	events := await.UpTo(r, w.Next, func(e cfg.Event) bool { return e.Kind == cfg.Disconnected })
	r.note("planned", events[len(events)-1].Planned)
}
