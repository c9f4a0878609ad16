package schedules

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/go-corosync/corosync/cpg/replica/internal/core"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/cpg/replica/internal/memdisk"
	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

func TestAReplicaThatOutlivedARollbackOfTheOthersNeverServesItsOwnHistory(t *testing.T) {
	t.Parallel()
	outcomes := map[bool]int{}
	for seed := range uint64(4 * *schedules) {
		w := newWorld(seed, 3)
		w.expected, w.rolledBack = []error{format.ErrDiverged, format.ErrDamaged}, true
		require.NoError(t, attempt(func() {
			w.begin()
			n := w.nodes
			w.stopAll()
			copies := []*memdisk.Disk{n[0].disk.Clone(), n[1].disk.Clone()}
			// Either history can be the longer one, have later terms, or be in a snapshot.
			work := func(nodes []*node) {
				for range 1 + w.random.IntN(2) {
					w.stopAll()
					for _, each := range nodes {
						each.start()
					}
					for range []int{1, 1, 3, 60}[w.random.IntN(4)] {
						nodes[len(nodes)-1].apply().succeeds()
					}
				}
			}
			work(n)
			[]func(){n[2].stop, n[2].powerCut}[w.random.IntN(2)]()
			w.stopAll()
			n[0].disk, n[1].disk = copies[0], copies[1]
			work(n[:2])
			want := n[1].machine.ids
			if w.run(1); w.random.IntN(3) == 0 {
				w.stopAll()
			}
			w.calm()
			p, read := n[2].process, n[2].call(core.Barrier, 0)
			w.until("the read is done", func() bool { return read.done })
			if outcomes[read.Err == nil]++; read.Err == nil {
				w.check(slices.Equal(p.machine.ids, want), "it has taken the others' state")
			} else {
				n[2].endsWith(format.ErrDiverged, "put back from copies")
			}
			w.converge()
			w.check(slices.Equal(n[2].machine.ids[:len(want)], want), "the majority's history is kept")
		}), "seed %d", seed)
	}
	t.Log(outcomes)
	assert.Positive(t, outcomes[false])
}

func TestEachKindOfMessageAloneShowsAFork(t *testing.T) {
	t.Parallel()
	for _, kind := range []pb.MessageType{pb.MsgApp, pb.MsgReadIndexResp} {
		w := newWorld(0, 3)
		w.expected, w.rolledBack = []error{format.ErrDiverged}, true
		assert.NoError(t, attempt(func() {
			w.begin()
			w.stopAll()
			n := w.nodes
			copies := []*memdisk.Disk{n[0].disk.Clone(), n[1].disk.Clone()}
			w.calm()
			n[2].apply().succeeds()
			w.stopAll()
			n[0].disk, n[1].disk = copies[0], copies[1]
			n[0].start()
			n[1].start()
			n[0].apply().succeeds()
			w.run(3)

			// It gets no hellos, and only the heartbeats that tell it who leads.
			n[2].start()
			p := n[2].process
			p.deaf = func(from *node, frame []byte) bool {
				for _, r := range records(frame) {
					d := &varint.Decoder{Rest: frame}
					header, _ := format.ReadHeader(d)
					if one := r.Append(header.Append(nil)); from != n[2] && (carries(one, kind) || carries(one, pb.MsgHeartbeat)) {
						p.inbox = append(p.inbox, func() { p.core.Receive(from.member, one) })
					}
				}
				return from != n[2]
			}
			n[2].call(core.Barrier, 0).failsWith(format.ErrDiverged)
		}), kind)
	}
}

func TestAMachineWithOtherResultsIsNamedAndEnds(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected = []error{format.ErrDiverged}
		n := w.begin()
		odd := n[w.random.IntN(3)] // It may be the leader.
		others := slices.DeleteFunc(n, func(each *node) bool { return each == odd })
		odd.odd, odd.machine.odd = true, true
		others[0].apply().succeeds()
		w.check(w.until("it has ended", func() bool { return !odd.up() }) < core.TicksPerSecond, "it ends within a second")
		w.run(3)
		for _, other := range others {
			w.check(slices.Equal(other.core.Status().Diverged, []ipc.NodeID{odd.id}), "the others name it")
			w.check(other.hasLogged(slog.LevelError, fmt.Sprintf("node %d differs", odd.id)), "they log it")
		}

		others[0].apply().succeeds()
		odd.start()
		odd.call(core.Barrier, 0).failsWith(format.ErrDiverged)
		disk := odd.disk
		odd.endsWith(format.ErrDiverged, fmt.Sprintf("node %d has another than nodes", odd.id))
		odd.disk, odd.odd = disk, false // The right program finds the directory unharmed.
	})
}

func TestAWrongStateIsNoticedAfterSnapshotsAndAPartition(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected, w.limits.Retained = []error{format.ErrDiverged}, 1<<20
		n := w.begin()
		n[2].machine.odd = true
		n[2].machineStuck = true
		n[0].applyMany()
		w.run(3)
		w.isolate(n[2])
		w.run(3)
		n[2].machineStuck = false
		w.run(ages)
		n[2].stop()
		w.check(n[2].stored().Head.Snapshot.File != 0, "the wrong state is in a snapshot")
		w.isolate()
		n[2].start()
		n[2].endsWith(format.ErrDiverged, "other results")
	})
}

func TestTwoThatDisagreeServeNothingUntilAThirdDecides(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected = []error{format.ErrDiverged}
		n := w.begin()
		n[2].kill()
		odd := w.random.IntN(2)
		n[odd].machine.odd = true
		n[0].apply().succeeds()
		w.run(3)
		for _, each := range n[:2] {
			each.call(core.Barrier, 0).waitsFor("have different states")
			each.logs(slog.LevelError, "have different states")
		}
		c := n[1-odd].apply().hangs()
		n[2].start()
		n[odd].endsWith(format.ErrDiverged, "other results")
		c.succeeds()
	})
}

func TestAVoterThatNeedsASnapshotDecidesADisputeForTheRightState(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected, w.limits.Backlog = []error{format.ErrDiverged}, 1<<20
		n := w.begin()
		n[2].kill()
		n[0].applyMany()
		w.run(3)
		n[1].machine.odd = true
		n[0].apply().succeeds()
		w.run(3)
		n[2].start()
		n[1].endsWith(format.ErrDiverged, "other results")
	})
}

func TestACopyOfAWrongStateDoesNotOutvoteTheRightOne(t *testing.T) {
	eachSeed(t, 3, func(w *world) {
		w.expected, w.limits.Backlog = []error{format.ErrDiverged}, 1<<20
		n := w.begin()
		n[2].kill()
		n[1].machineStuck, n[0].machine.odd = true, true
		n[0].applyMany()
		n[2].start()
		w.run(ages)
		n[1].machineStuck = false
		w.run(ages)
		w.check(n[1].up() && n[2].restores == 0, "the right replica goes on, and the wrong state was not copied")
		n[0].kill()
		n[1].apply().succeeds()
		n[0].start()
		n[0].endsWith(format.ErrDiverged, "other results")
	})
}

// agree checks that all replicas which serve have one state, and reports whether any does.
func (w *world) agree() bool {
	var reads []*call
	for _, n := range w.nodes {
		if n.up() {
			reads = append(reads, n.call(core.Barrier, 0))
		}
	}
	w.run(ages)
	reads = slices.DeleteFunc(reads, func(c *call) bool { return !c.done || c.Err != nil })
	for _, c := range reads {
		w.check(slices.Equal(c.process.machine.ids, reads[0].process.machine.ids), "all replicas that serve have the same state")
	}
	return len(reads) > 0
}

// cure does what the errors and the manual say.
func (w *world) cure(working bool) {
	if working {
		for _, n := range w.nodes {
			if !n.up() {
				n.wipe()
			}
		}
		return
	}
	w.counts["recoveries"]++
	w.delayed = nil
	w.stopAll()
	best := slices.MaxFunc(w.nodes, func(a, b *node) int {
		indexA, termA := a.stored().Last()
		indexB, termB := b.stored().Last()
		return cmp.Or(cmp.Compare(termA, termB), cmp.Compare(indexA, indexB))
	})
	w.recover(best)
	best.start()
	for _, n := range w.nodes {
		if n != best {
			n.wipe()
			n.start()
			best.call(core.AddVoter, n.id).succeeds()
		}
	}
}

func TestRandomRollbacksNeverLeaveTwoStatesInService(t *testing.T) {
	t.Parallel()
	counts := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+uint64(2**schedules); seed++ {
		w := newWorld(seed, []int{3, 3, 5}[seed%3])
		w.expected, w.rolledBack = []error{format.ErrDiverged, format.ErrDamaged}, true
		require.NoError(t, attempt(func() {
			w.begin()
			var calls []*call
			copies, busy := map[*node]*memdisk.Disk{}, &operator{w: w, node: w.nodes[0]}
			for range 400 {
				switch choice := w.random.IntN(100); {
				case choice < 2:
					for _, n := range w.nodes {
						copies[n] = n.disk.Clone()
					}
				case choice < 4:
					w.delayed = nil // No frame outlives all processes.
					for _, n := range w.nodes {
						if n.kill(); copies[n] != nil && w.random.IntN(3) > 0 {
							n.disk = copies[n].Clone()
						}
					}
				case choice < 7:
					w.randomFault(busy)
				}
				calls = w.randomStep(calls)
			}
			w.calm()
			w.run(ages)
			for _, n := range w.nodes { // A fork among entries that are not committed shows only at the next.
				if n.up() {
					n.apply()
				}
			}
			w.run(ages)
			working := w.agree()
			for _, n := range w.nodes {
				if errors.Is(n.ended, format.ErrDiverged) {
					counts["forks"]++
				}
			}
			w.cure(working)
			w.converge()
			w.check(w.agree(), "the cure has worked")
		}), "repeat it with -seed %d -schedules 1", seed)
		counts["recoveries"] += w.counts["recoveries"]
	}
	t.Log(counts)
	if *schedules >= 10 {
		assert.Positive(t, counts["forks"])
	}
}
