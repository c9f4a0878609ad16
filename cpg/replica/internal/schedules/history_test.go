package schedules

import (
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/replica/internal/core"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/ipc"
)

// These schedules are about clusters that could come to have a second history.

func (w *world) stopAll() {
	for _, n := range w.nodes {
		n.stop()
	}
}

// grownFromOne begins with node 1 as the only voter, and adds the others. Their setting
// stays as it was.
func grownFromOne(w *world) []*node {
	w.firstVoters = []ipc.NodeID{1}
	n := w.begin()
	for _, added := range n[1:] {
		n[0].call(core.AddVoter, added.id).succeeds()
	}
	w.converge()
	return n
}

func (c *call) failsWith(target error) {
	c.node.w.until("the call is done", func() bool { return c.done })
	c.node.w.check(errors.Is(c.Err, target), "the call has failed with "+target.Error())
}

func TestAnEmptyFirstVoterThatStartsAloneBeginsNoSecondHistory(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		n := grownFromOne(w)
		w.stopAll()
		n[0].wipe()
		n[0].start()
		n[0].apply().waitsFor("call Bootstrap once")
		n[0].logs(slog.LevelWarn, "call Bootstrap once")
		w.converge()
		for _, each := range n {
			each.call(core.Bootstrap, 0).failsWith(fs.ErrExist)
		}
	})
}

func TestBootstrapOnAnyOneVoterBeginsTheCluster(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.firstVoters, w.voters = []ipc.NodeID{1, 2}, []ipc.NodeID{1, 2}
		w.calm()
		w.nodes[2].call(core.Bootstrap, 0).failsWith(ipc.ErrInvalid)
		c := w.nodes[0].apply().hangs()
		w.nodes[1].call(core.Bootstrap, 0).succeeds()
		c.succeeds()
		w.nodes[0].call(core.Bootstrap, 0).succeeds()
		w.nodes[0].logs(slog.LevelWarn, "also with two_node")
	})
}

func TestBootstrapListensToTheGroupBeforeItBegins(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		n := grownFromOne(w)
		n[1].frozen, n[2].frozen = true, true
		n[0].wipe()
		n[0].start()
		c := n[0].call(core.Bootstrap, 0)
		w.run(core.ElectionTicks)
		w.calm()
		c.failsWith(fs.ErrExist)
	})
}

func TestASecondHistoryEndsWhenItMeetsTheLargerFirst(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected = []error{format.ErrForeign}
		n := grownFromOne(w)
		w.stopAll()
		n[0].wipe()
		n[0].start()
		w.rolledBack = true
		n[0].call(core.Bootstrap, 0).succeeds()
		n[1].start()
		w.run(ages)
		w.check(n[1].up() && n[1].hasLogged(slog.LevelWarn, "another cluster"), "the first history goes on, and logs the second")
		n[2].start()
		n[1].apply().succeeds()
		n[0].endsWith(format.ErrForeign, "another cluster")
	})
}

func TestADirectoryOfAnotherClusterIsRefused(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected, w.rolledBack = []error{format.ErrForeign}, true // The replica first applies what it has.
		other := newWorld(w.random.Uint64(), 3)
		other.begin()
		n := w.begin()
		n[1].kill()
		n[1].disk = other.nodes[n[1].id-1].disk
		n[1].start()
		n[1].endsWith(format.ErrForeign, "another cluster")
	})
}

func TestAReplicaOfAClusterThatWasRecoveredElsewhereEnds(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected = []error{format.ErrForeign}
		n := w.begin()
		n[0].applyMany()
		n[2].wipe()
		w.converge()
		w.stopAll()
		for range 1 + w.random.IntN(2) { // An operator may well do it twice.
			w.recover(n[2])
		}
		n[2].start()
		n[2].call(core.Barrier, 0).succeeds()
		w.calm() // The two old ones start together, and would be a majority.
		for _, old := range n[:2] {
			old.endsWith(format.ErrForeign, "given up")
		}
		for _, old := range n[:2] {
			old.start()
			old.call(core.AddVoter, old.id).succeeds()
		}
	})
}

func TestARecoveredReplicaGivesWayToAClusterThatWorks(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected = []error{format.ErrForeign}
		n := w.begin()
		n[2].kill()
		n[0].applyMany()
		w.recover(n[2])
		switch w.random.IntN(3) {
		case 0: // It leads alone for a while.
			w.isolate(n[2])
			n[2].start()
			w.until("it leads", func() bool { return n[2].core.Status().Leader == n[2].id })
			w.isolate()
		case 1: // The others are in a rolling restart, and have no leader.
			n[0].kill()
			n[2].start()
		default:
			n[2].start()
			n[2].apply().failsWith(ipc.ErrNotSent)
		}
		n[2].endsWith(format.ErrForeign, "the old cluster is still working")
		w.run(3)
		w.check(n[1].up() && slices.Equal(n[1].core.Status().Foreign, []ipc.NodeID{n[2].id}), "the others go on, and report it")
		w.converge()
		w.check(n[1].core.Status().Foreign == nil, "the report ends with its cause")
	})
}

func TestARecoveredReplicaDoesNotLeadBesideAnotherRelease(t *testing.T) {
	eachSeed(t, 1, func(w *world) {
		w.expected = []error{format.ErrForeign}
		n := w.begin()[0]
		n.stop()
		w.recover(n)
		w.others = 1
		n.start()
		n.core.Receive(cpg.Member{Node: 2, PID: 1}, []byte("RPL\x01"))
		n.endsWith(format.ErrForeign, "nodes [2] run an earlier release")
		w.others, w.history = 0, nil
	})
}

func TestRecoveringEveryNodeLeavesAtMostOneCluster(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected = []error{format.ErrForeign}
		n := w.begin()
		w.stopAll()
		apart := w.random.IntN(2) == 0
		for i, each := range n {
			if w.recover(each); apart {
				each.side = i
			}
			each.start()
			w.run(w.random.IntN(3))
		}
		w.isolate()
		w.run(ages)
		ended := slices.DeleteFunc(slices.Clone(n), (*node).up)
		w.check(len(ended) >= 2, "two at least have ended")
		for _, each := range ended[len(ended)-2:] {
			each.endsWith(format.ErrForeign, "is for one node only")
		}
		kept := slices.DeleteFunc(n, func(each *node) bool { return slices.Contains(ended[len(ended)-2:], each) })[0]
		if w.voters = []ipc.NodeID{kept.id}; !kept.up() {
			w.recover(kept)
		}
	})
}

func TestAnOldCopyThatHasLearnedOfLaterRunsCanBeRecovered(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected = []error{format.ErrDamaged}
		n := w.begin()[1]
		old := n.disk.Clone()
		for range 3 {
			n.stop()
			n.start()
			n.apply().succeeds()
		}
		w.stopAll()
		n.disk = old
		w.calm()
		w.until("it has ended", func() bool { return !n.up() })
		w.stopAll()
		w.recover(n)
		for _, other := range w.nodes {
			if other != n {
				other.wipe()
			}
		}
		w.voters = []ipc.NodeID{n.id}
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

func TestNothingPointsToRecoverWhileAMajorityWorksOrCanComeBack(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected = []error{format.ErrRemoved}
		n := w.begin()
		waits := func(c *call, text string) {
			w.check(!strings.Contains(c.waitsFor(text), "Recover"), "the error does not point to Recover")
		}
		n[0].call(core.RemoveVoter, n[2].id).succeeds()
		n[2].endsWith(format.ErrRemoved, "AddVoter")
		waits(n[0].call(core.AddVoter, n[2].id), "to run and catch up")
		n[2].start()
		waits(n[2].call(core.WaitVoter, 0), "needs AddVoter")
		w.check(slices.Equal(n[2].core.Status().Voters, n[0].core.Status().Voters), "it shows the present voters")
		n[0].call(core.AddVoter, n[2].id).succeeds()

		n[1].kill()
		n[2].wipe()
		n[2].start()
		waits(n[0].call(core.Barrier, 0), "are missing")
		waits(n[2].call(core.WaitVoter, 0), "")
	})
}
