package schedules

import (
	"slices"
	"strings"
	"testing"

	"github.com/go-corosync/corosync/cpg/replica/internal/core"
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

func TestASecondHistoryDoesNotEndTheReplicasOfTheFirst(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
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
		n[2].start()
		n[1].apply().succeeds()
		w.check(n[0].hasNoted("another cluster") && n[1].hasNoted("another cluster"), "both sides log it")
		n[0].wipe()
	})
}
