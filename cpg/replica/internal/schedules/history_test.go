package schedules

import (
	"slices"
	"strings"
	"testing"

	"github.com/go-corosync/corosync/cpg/replica/internal/core"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/ipc"
)

// grownFromOne begins with node 1 as the only voter, and adds the others. Their setting
// stays as it was, so an empty directory on node 1 looks like a first start.
func grownFromOne(w *world) []*node {
	w.firstVoters = []ipc.NodeID{1}
	n := w.begin()
	for _, added := range n[1:] {
		n[0].call(core.AddVoter, added.id).succeeds()
	}
	w.converge()
	w.run(3)
	return n
}

func (n *node) hasNoted(text string) bool {
	return slices.ContainsFunc(n.notes, func(note string) bool { return strings.Contains(note, text) })
}

func TestAnEmptyFirstVoterListensToTheGroupBeforeItBegins(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		n := grownFromOne(w)
		w.check(n[0].hasNoted("Config.Voters is still [1]"), "the log warns of the setting")
		n[1].frozen, n[2].frozen = true, true
		n[0].wipe()
		n[0].start()
		c := n[0].apply()
		w.run(core.ElectionTicks)
		w.check(!c.done, "it commits nothing alone")
	})
}

func TestASecondHistoryEndsWhenItMeetsTheLargerFirst(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected = []error{format.ErrForeign}
		n := grownFromOne(w)
		for _, each := range n {
			each.kill()
		}
		n[0].wipe()
		n[0].start()
		w.run(5)
		n[1].start()
		// The hello comes before the log has been replayed, and again after that.
		n[0].input(n[0].core.Interrupted)
		n[1].input(func() { n[1].core.Receive(n[0].member, n[0].frames[len(n[0].frames)-1]) })
		w.run(3)
		w.check(n[1].up() && n[1].hasNoted("another cluster"), "the first history goes on, and logs the second")
		n[2].start()
		n[1].apply().succeeds()
		n[0].endsWith(format.ErrForeign, "another cluster")
	})
}

func TestARecoveredReplicaOutlivesAnOldMajority(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected = []error{format.ErrForeign}
		n := w.begin()
		n[2].kill()
		w.recover(n[2])
		n[2].start()
		n[0].deaf = func(from *node, _ []byte) bool { return from == n[2] }
		n[1].deaf = n[0].deaf
		w.run(ages)
		n[0].deaf, n[1].deaf = nil, nil
		n[0].endsWith(format.ErrForeign, "given up")
		n[1].endsWith(format.ErrForeign, "given up")
		w.check(n[2].up(), "the recovered replica goes on")
		w.voters = []ipc.NodeID{n[2].id}
	})
}

func TestALostDiskOfTwoVotersPointsToRecover(t *testing.T) {
	eachSeed(t, 2, func(w *world) {
		n := w.begin()
		n[1].wipe()
		n[1].start()
		n[0].call(core.Barrier, 0).waitsFor("see Recover")
		n[1].wipe()
		n[0].kill()
		w.recover(n[0])
		w.voters = []ipc.NodeID{n[0].id}
	})
}
