package schedules

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/go-corosync/corosync/cpg/replica/internal/core"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/ipc"
)

// These schedules break naive designs. Every one also has the checks of the world, and
// ends with all voters committing and agreeing.

func (w *world) applies(c *call) bool { return slices.Contains(w.history, c.id) }

func TestTheLongestLogDoesNotWin(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		n := w.begin()
		w.noHints = true
		w.isolate(n[0])
		x, y := n[0].apply(), n[0].apply()
		w.run(1)
		b := n[1].apply()
		b.succeeds()
		w.check(!x.done && !y.done, "the node that is cut off commits nothing")
		n[0].kill() // Its log keeps x and y, and nobody sends them again.
		n[1].kill()
		w.isolate()
		n[0].start()
		n[0].call(core.Barrier, 0).succeeds()
		w.check(slices.Contains(n[0].machine.ids, b.id) && !w.applies(x) && !w.applies(y), "b is kept, and x and y are not")
	})
}

func TestACandidateWhoseDiskStallsDoesNotWinOneTermTwice(t *testing.T) {
	eachSeed(t, 5, func(w *world) {
		n := w.begin()
		n[0].kill()
		n[1].diskStuck = true
		w.run(2)
		w.check(n[1].core.Status().Leader != n[1].id, "it does not lead before its term is stored")
		n[1].apply()
		w.run(2)
		n[1].powerCut()
		n[1].start()
		n[1].apply().succeeds()
	})
}

func emptyVoterAndLaggard(w *world) {
	n := w.begin()
	w.isolate(n[2])
	n[0].apply().succeeds()
	w.isolate(n[0])
	n[1].wipe()
	n[1].start()
	n[2].apply().hangs()
	w.check(n[1].core.Status().Leader == 0 && n[2].core.Status().Leader == 0, "there is no leader")
}

func TestAnEmptyReplicaAndOneThatMissedACommitDoNotElect(t *testing.T) {
	eachSeed(t, 3, emptyVoterAndLaggard)
}

func TestTwoBlankReplicasStartNoSecondHistory(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		n := w.begin()
		n[0].kill()
		for _, blank := range n[1:] {
			blank.wipe()
			blank.start()
		}
		c := n[1].apply().hangs()
		n[0].start()
		c.hangs()

		// The majority is gone for good, so only an operator can go on.
		n[0].kill()
		w.recover(n[0])
		n[0].start()
		for _, blank := range n[1:] {
			n[0].call(core.AddVoter, blank.id).succeeds()
		}
		c.succeeds()
	})
}

// The core never asks corosync for its quorum. The same is tested with a daemon that has two_node.
func TestAtMostOneSideOfASplitCommits(t *testing.T) {
	eachSeed(t, 4, func(w *world) {
		n := w.begin()
		w.isolate(n[0], n[1])
		left, right := n[0].apply(), n[2].apply()
		left.hangs()
		w.check(!right.done, "neither half commits")
		w.isolate(n[0])
		right.succeeds()
		left.hangs()
	})
}

func TestTheLastNodeDoesNotCommitAlone(t *testing.T) {
	eachSeed(t, 5, func(w *world) {
		n := w.begin()
		for i, leaving := range n[1:] {
			leaving.kill()
			if i < 2 {
				n[0].apply().succeeds()
			} else {
				n[0].apply().hangs()
			}
		}
		n[0].kill()
		n[0].start()
		err := n[0].apply().hangs().cancel()
		w.check(errors.Is(err, ipc.ErrNotSent) && len(n[0].core.Status().Missing) == 4, "nothing is sent without a leader")
	})
}

func powerCutOfAll(w *world) {
	n := w.begin()
	for changes := range 12 {
		w.converge()
		for _, each := range n {
			each.disk.FailAfter(changes)
		}
		for range 20 {
			if n[1].up() {
				n[1].apply()
			}
			w.step()
		}
		for _, each := range n {
			each.powerCut()
		}
	}
}

func TestAPowerCutOfAllNodesBetweenAWriteAndItsSyncLosesNothing(t *testing.T) {
	eachSeed(t, 3, powerCutOfAll)
}

func TestAReplicaThatCrashedInATransferIsNotElected(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		n := w.begin()
		n[2].kill()
		n[0].applyMany()
		n[2].start()
		w.until("a part of the snapshot is there", func() bool { return n[2].core.Status().FetchedBytes > 0 })
		n[2].powerCut()
		n[0].kill()
		n[2].start()
		w.check(len(n[2].machine.ids) == 0, "no part of a snapshot is restored")
		n[2].apply().succeeds()
		w.check(n[2].core.Status().Leader == n[1].id, "the replica with the whole log leads")
		files, _ := n[2].disk.List()
		w.check(len(files) <= 4, "the unfinished file is removed")
	})
}

func TestALeaderThatThawsAnswersNoReadFromItsOldState(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		n := w.begin()
		n[0].frozen, n[0].deaf = true, func(from *node, _ []byte) bool { return from != n[0] }
		n[1].apply().succeeds()
		n[0].frozen = false
		w.check(n[0].core.Status().Leader == n[0].id, "it believes that it leads")
		read := n[0].call(core.Barrier, 0).hangs()
		n[0].deaf = nil
		read.succeeds()
	})
}

func retryAfterASnapshot(w *world) {
	n := w.begin()
	// The command commits, but its sender hears nothing of that.
	var retry []byte
	n[2].deaf = func(from *node, frame []byte) bool {
		if from == n[2] && retry == nil && has(frame, format.KindRaft) {
			retry = frame
		}
		return from != n[2]
	}
	w.run(2)
	retry = nil
	c := n[2].apply()
	w.until("the command is committed", func() bool { return w.applies(c) })
	n[0].applyMany()
	for _, restored := range n[:2] {
		restored.kill()
		restored.start()
	}
	n[0].apply().succeeds()
	before := n[0].core.Status().Committed
	w.broadcast(n[2], retry)
	w.until("the retry is committed", func() bool { return n[0].core.Status().Applied > before })
	w.check(!c.done, "the sender has no answer yet")
	n[2].deaf = nil
	c.succeeds()
	w.check(n[2].restores > 0, "the answer has come from a snapshot")
}

func TestARetryThatReachesARestoredReplicaIsNotAppliedAgain(t *testing.T) {
	eachSeed(t, 3, retryAfterASnapshot)
}

// intercept has a node miss the frames with a type of message, and returns the first that call causes.
func (n *node) intercept(kind pb.MessageType, call func()) (missed []byte) {
	n.deaf = func(_ *node, frame []byte) bool {
		if carries(frame, kind) && missed == nil {
			missed = frame
		}
		return carries(frame, kind)
	}
	call()
	n.w.until("the message was sent", func() bool { return missed != nil })
	return missed
}

func TestALateAnswerToAnEarlierReadIsNotTaken(t *testing.T) {
	for name, restart := range map[string]bool{"of this run": false, "of the run before": true} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, 3, func(w *world) {
				n := w.begin()
				late := n[1].intercept(pb.MsgReadIndexResp, func() { n[1].call(core.Barrier, 0) })
				if restart {
					n[1].stop()
					n[1].start()
					w.run(ages)
				}
				n[1].machineStuck = true
				n[0].apply().succeeds()
				var read *call
				n[1].intercept(pb.MsgReadIndexResp, func() { read = n[1].call(core.Barrier, 0) })
				n[1].input(func() { n[1].core.Receive(n[0].member, late) })
				w.check(!read.done, "the read waits for its own answer")
			})
		})
	}
}

func TestACallThatIsCancelledInABatchThatRaftHasRefusedMayStillBeApplied(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		n := w.begin()
		// Raft refuses commands while it hands over the lead.
		n[1].deaf = func(_ *node, frame []byte) bool { return carries(frame, pb.MsgTimeoutNow) }
		n[2].deaf = n[1].deaf
		_ = n[0].call(core.RemoveVoter, n[0].id).cancel()
		cancelled, other := n[0].newCall(core.Apply, 0), n[0].newCall(core.Apply, 0)
		n[0].input(func() {
			n[0].core.Start(cancelled.Call)
			n[0].core.Start(other.Call)
		})
		w.check(errors.Is(cancelled.cancel(), ipc.ErrUnconfirmed), "the outcome is unknown")
		w.check(other.succeeds() > 1 && w.applies(cancelled), "both are applied at a later try")
	})
}

func TestALateCopyOfAFormerMembersCommandIsNotAppliedAgain(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		n := w.begin()
		var c *call
		late, sender := n[2].intercept(pb.MsgProp, func() { c = n[1].apply() }), n[1].member
		c.succeeds()
		n[1].wipe()
		n[1].start()
		n[1].call(core.WaitVoter, 0).succeeds()
		n[0].applyMany()
		before := n[0].core.Status().Committed
		n[0].input(func() { n[0].core.Receive(sender, late) })
		w.until("the copy is committed", func() bool { return n[0].core.Status().Applied > before })
	})
}

func TestAFrozenMemberOrAGhostHoldsUpNoChangeOfTheGroup(t *testing.T) {
	eachSeed(t, 5, func(w *world) {
		n := w.begin()
		n[4].frozen = true
		n[0].kill()
		n[1].apply().succeeds()
		// Nobody is told that this process has gone, and its successor has an empty disk.
		w.noHints = true
		n[1].wipe()
		n[0].start()
		n[1].start()
		n[1].call(core.WaitVoter, 0).succeeds()
	})
}

func TestTheKnownSchedulesFindPlantedBugs(t *testing.T) {
	t.Parallel()
	for planted, schedule := range map[bug]func(*world){reusedID: emptyVoterAndLaggard, noSessions: retryAfterASnapshot, missingSync: powerCutOfAll} {
		w := newWorld(0, 3)
		w.plant(planted)
		err := attempt(func() { schedule(w) })
		assert.Error(t, err, planted)
		t.Logf("%s: %.100v", planted, err)
	}
}
