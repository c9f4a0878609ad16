package schedules

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/go-corosync/corosync/cpg/replica/internal/core"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/cpg/replica/internal/store"
	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

func (w *world) recover(n *node) { w.must(store.New(n.disk).Recover(w.random.Uint64())) }

func (n *node) hasLogged(level slog.Level, text string) bool {
	return slices.ContainsFunc(n.notes, func(l core.Line) bool { return l.Level == level && strings.Contains(l.Text, text) })
}

func (n *node) logs(level slog.Level, text string) {
	n.w.until("the log has "+text, func() bool { return n.hasLogged(level, text) })
}

// endsWith waits for a replica's end, and then gives its node an empty disk.
func (n *node) endsWith(target error, text string) {
	w := n.w
	w.until("the replica has ended", func() bool { return !n.up() })
	w.check(errors.Is(n.ended, target) && strings.Contains(n.ended.Error(), text), "its error is the right one: "+n.ended.Error())
	n.wipe()
}

func (c *call) waitsFor(text string) string {
	err := c.hangs().cancel()
	c.node.w.check(strings.Contains(err.Error(), text), "the error names the obstacle: "+err.Error())
	return err.Error()
}

func TestALeaderThatLeavesIsReplacedWithoutATimeout(t *testing.T) {
	eachSeed(t, 5, func(w *world) {
		n := w.begin()
		n[0].kill()
		w.check(n[2].apply().succeeds() < core.ElectionTicks/2, "the election is quick")
	})
}

func TestARingThatStandsStillCausesNoElection(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		n := w.begin()
		before := n[0].core.Status()
		w.ringStalled = true
		n[1].call(core.Barrier, 0).waitsFor("corosync to pass messages on")
		w.ringStalled = false
		w.run(ages)
		after := n[0].core.Status()
		w.check(after.Leader == before.Leader && after.Committed == before.Committed, "no new leader has added an entry")
	})
}

func TestAnAppendForAllFollowersIsSentOnce(t *testing.T) {
	eachSeed(t, 5, func(w *world) {
		n := w.begin()
		w.run(3)
		c := n[0].apply()
		w.check(strings.Count(string(slices.Concat(n[0].frames...)), string(c.Command)) == 1, "the frames have the command once")
		c.succeeds()
	})
}

func TestAFollowersLongCommandIsSentOnceEvenOnASlowLink(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.limits.Batch, w.limits.Backlog = 128<<10, 32<<20
		n := w.begin()
		const commandBytes = 1_000_000
		w.commandBytes, w.bytesPerStep = commandBytes, commandBytes/(3*stepsPerTick)
		before := w.bytes
		calls := []*call{n[0].apply(), n[0].apply(), n[1].apply(), n[1].apply(), n[2].apply(), n[2].apply()}
		for _, c := range calls {
			c.succeeds()
		}
		w.check(w.bytes-before < (len(calls)+1)*commandBytes && n[1].core.Stats().LeaderChanges == 1, "each has crossed the link once, and the leader stays")
		w.commandBytes, w.bytesPerStep = 0, 0
	})
}

func TestALeaderWhoseMachineOrDiskIsStuckStopsNobody(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		n := w.begin()
		n[0].machineStuck = w.random.IntN(2) == 0
		n[0].diskStuck = !n[0].machineStuck
		for range 3 {
			n[1].applyMany()
		}
		s := n[1].core.Status()
		w.check(s.Leader != n[0].id && slices.Equal(s.Lagging, []ipc.NodeID{n[0].id}), "another leads, and the stuck one is said to lag")
		w.check(n[0].core.Status().Committed < s.Committed-50, "the stuck one takes no more entries")
	})
}

func TestIdleReplicasSendOnceASecondAndStillReplaceAFrozenLeader(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		n := w.begin()
		w.run(ages)
		const seconds = 20
		before := w.frames
		w.run(seconds * core.TicksPerSecond)
		w.check(w.frames-before <= 4*seconds, "each sends about one frame a second")
		w.check(n[1].core.Status().Leader == n[0].id && n[1].core.Stats().LeaderChanges == 1, "the leader stays")
		for _, each := range n {
			w.check(!each.hasLogged(slog.LevelWarn, "") && !each.hasLogged(slog.LevelError, ""), "healthy replicas log no warning")
		}

		n[0].frozen = true
		if w.random.IntN(2) == 0 {
			w.check(n[2].apply().succeeds() <= 2*core.ElectionTicks, "a caller does not wait for the slow ticks")
		}
		replaced := func() bool { return !slices.Contains([]ipc.NodeID{0, n[0].id}, n[1].core.Status().Leader) }
		w.check(w.until("another leads", replaced) <= 5*core.TicksPerSecond, "that takes a few seconds")
	})
}

func TestMissingVotersAndALostMajorityAreLoggedOnce(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		n := w.begin()
		n[2].kill()
		n[0].logs(slog.LevelWarn, fmt.Sprintf("[%d] are missing", n[2].id))
		n[1].kill()
		n[0].logs(slog.LevelError, "there is no majority")
		lines := len(n[0].notes)
		w.run(ages)
		w.check(len(n[0].notes) == lines, "nothing is repeated")
		w.calm()
		n[0].logs(slog.LevelInfo, "all is well again")
	})
}

func TestSnapshotsOfALargeStateCostNoMoreThanItsCommands(t *testing.T) {
	eachSeed(t, 1, func(w *world) {
		n := w.nodes[0]
		w.ballast = 20 * int(w.limits.MinLog)
		w.begin()
		n.applyMany()
		before, applied := n.core.Stats(), n.core.Status().Applied
		for range 15 {
			n.applyMany()
		}
		const entryBytes = 200
		written, logged := n.core.Stats().SnapshotBytes-before.SnapshotBytes, (n.core.Status().Applied-applied)*entryBytes
		w.check(written > 0 && written <= 2*logged, "snapshots are taken, but not too often")
	})
}

func TestTheLeaderKeepsAsMuchLogForATransferAsTheSnapshotHas(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.limits.Retained, w.limits.Chunk, w.ballast = w.limits.MinLog, 256, 8*int(w.limits.MinLog)
		n := w.begin()
		n[0].applyMany()
		n[2].wipe()
		n[2].start()
		voter := n[2].call(core.WaitVoter, 0)
		w.until("the transfer has begun", func() bool { return n[2].core.Status().FetchedBytes > 0 })
		n[2].machineStuck = true
		for taken := n[0].core.Stats().Snapshots; n[0].core.Stats().Snapshots == taken; {
			n[0].apply().succeeds()
		}
		n[2].machineStuck = false
		voter.succeeds()
		w.check(n[2].core.Stats().Fetches == 1, "one fetch is enough")
	})
}

func TestASnapshotThatIsRemovedWhileItsReplicaRunsIsTakenAgain(t *testing.T) {
	eachSeed(t, 1, func(w *world) {
		n := w.begin()[0]
		n.applyMany()
		w.run(3)
		files, _ := n.disk.List()
		w.must(n.disk.Remove(files[1]))
		w.tampered = true
		n.logs(slog.LevelError, "is missing or damaged")
		w.run(3)
		n.powerCut()
	})
}

func TestTheLogStaysShort(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		n := w.begin()
		n[2].frozen = true
		for range 6 {
			n[1].applyMany()
			content, err := store.New(n[0].disk).Load()
			w.must(err)
			files, _ := n[0].disk.List()
			w.check(len(content.Entries) < 60 && len(files) <= 5, "old entries and snapshots are removed")
		}
	})
}

func TestSnapshotsDoNotPileUpBehindAStuckMachine(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.limits.Retained = w.limits.MinLog
		n := w.begin()
		n[2].machineStuck = true
		for range 6 {
			n[0].applyMany()
			w.run(2 * core.ElectionTicks)
		}
		files, _ := n[2].disk.List()
		w.check(len(files) <= 3, "there is the log with its note, and at most one snapshot")
	})
}

func TestSnapshotsDropTheResultsOfFormerMembers(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		n := w.begin()
		var calls []*call
		for range 8 {
			calls = append(calls, n[1].apply())
		}
		calls[7].succeeds()
		n[1].wipe()
		n[1].start()
		n[1].call(core.WaitVoter, 0).succeeds()
		n[0].applyMany()
		w.run(3)
		files, _ := n[0].disk.List()
		d := varint.Decoder{Rest: n[0].disk.Bytes(files[1])}
		_, sessions := d.Uint(), d.Bytes()
		w.check(d.Err == nil && !bytes.Contains(sessions, calls[7].Result), "the last result of the old replica is gone")
	})
}

func TestOneTransferIsEnoughWhileCommandsGoOn(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.limits.Retained, w.limits.Chunk = 1<<20, 4
		n := w.begin()
		n[0].applyMany()
		n[2].wipe()
		n[2].start()
		for voter := n[2].call(core.WaitVoter, 0); !voter.done; {
			n[0].apply().succeeds()
		}
		w.check(n[2].restores == 1, "the leader has kept the log after the snapshot")
	})
}

func TestASnapshotThatIsDamagedAtTheLeaderIsTakenAgain(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		n := w.begin()
		n[2].kill()
		n[0].applyMany()
		w.run(3)
		files, _ := n[0].disk.List()
		data := n[0].disk.Bytes(files[1])
		if data[len(data)-1] ^= 1; w.random.IntN(2) == 0 {
			data = data[:len(data)/2]
		}
		n[0].disk.Set(files[1], data)
		w.tampered = true
		n[2].start()
		n[2].call(core.Barrier, 0).succeeds()
		_, err := store.New(n[0].disk).Load()
		w.must(err)
	})
}

func TestAReplacedDirectoryThatComesBackIsToldSo(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected = []error{format.ErrRemoved}
		n := w.begin()
		old := n[1].disk
		n[1].wipe()
		w.converge()
		n[1].kill()
		n[1].disk = old
		n[1].start()
		removal := n[1].call(core.RemoveVoter, n[1].id)
		n[1].endsWith(format.ErrRemoved, "another directory has this node's vote")
		w.check(removal.Err != nil, "its end does not count as the removal of its node")
	})
}

func TestADirectoryFromABackupIsRefused(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected = []error{format.ErrDamaged}
		n := w.begin()
		backup := n[1].disk.Clone()
		n[1].kill()
		n[1].start()
		n[1].apply().succeeds()
		w.run(3)
		n[1].kill()
		if w.random.IntN(2) == 0 { // A new leader does not know what the replica had acknowledged.
			n[0].kill()
			n[0].start()
			n[0].apply().succeeds()
		}
		n[1].disk = backup
		n[1].start()
		n[1].endsWith(format.ErrDamaged, "old copy")
	})
}

func TestTheFirstStartWaitsForAllVotersToAgree(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.nodes[0].start()
		w.nodes[1].start()
		w.nodes[0].apply().waitsFor("[3] are missing")
		w.firstVoters = []ipc.NodeID{1, 3}
		w.nodes[2].start()
		w.nodes[0].apply().waitsFor("node 3 has [1 3] and this one [1 2 3]")
		w.nodes[2].kill()
		w.firstVoters = w.voters
	})
}

func TestTheFirstStartSurvivesPowerCutsAndNewDisks(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		for changes := range 30 {
			for _, n := range w.nodes {
				n.wipe()
			}
			w.calm()
			victim := w.nodes[w.random.IntN(3)]
			victim.disk.FailAfter(changes)
			w.run(w.random.IntN(3))
			if victim.powerCut(); w.random.IntN(2) == 0 {
				victim.wipe()
			}
			w.calm()
			victim.call(core.WaitVoter, 0).succeeds()
		}
	})
}

func TestVotersComeAndGoByCallsOnly(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected, w.firstVoters = []error{format.ErrRemoved}, []ipc.NodeID{1, 2}
		n := w.begin()
		newcomer := w.nodes[2]
		newcomer.apply().waitsFor("needs AddVoter")
		newcomer.kill()
		n[0].call(core.AddVoter, 3).waitsFor("replica on node 3 to run")
		newcomer.start()
		n[0].call(core.AddVoter, 3).succeeds()

		newcomer.kill()
		w.run(3)
		n[0].call(core.RemoveVoter, 3-n[0].id).waitsFor("voters that would remain")
		newcomer.start()
		w.run(3)
		leader := w.nodes[newcomer.core.Status().Leader-1]
		leader.call(core.RemoveVoter, leader.id).succeeds()
		rest := slices.DeleteFunc(slices.Clone(w.nodes), func(n *node) bool { return n == leader })
		rest[0].call(core.RemoveVoter, rest[1].id).succeeds()
		last := rest[0].call(core.RemoveVoter, rest[0].id)
		w.until("the call is done", func() bool { return last.done })
		w.check(errors.Is(last.Err, ipc.ErrInvalid), "the last voter stays")
		w.voters = []ipc.NodeID{rest[0].id}
	})
}

func TestALateCopyOfARequestDoesNotRemoveANodeThatHasComeBack(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected = []error{format.ErrRemoved}
		n := w.begin()
		removal := n[1].call(core.RemoveVoter, n[2].id)
		sender, request := n[1].member, n[1].frames[len(n[1].frames)-1]
		removal.succeeds()
		n[2].endsWith(format.ErrRemoved, "AddVoter")
		n[2].start()
		n[0].call(core.AddVoter, n[2].id).succeeds()
		w.run(3)
		n[0].input(func() {
			n[0].core.Left(sender)
			n[0].core.Receive(sender, request)
		})
		w.run(3)
		w.check(len(n[0].core.Status().Voters) == 3, "the node is still a voter")
	})
}

func TestASingleVoterReadsAllItsCommandsAfterARestart(t *testing.T) {
	eachSeed(t, 1, func(w *world) {
		n := w.begin()[0]
		for range 10 {
			n.apply().succeeds()
			n.powerCut()
			n.start()
			n.call(core.Barrier, 0).succeeds()
		}
	})
}
