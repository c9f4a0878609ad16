package view

import (
	"cmp"
	"flag"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

var (
	schedules = flag.Uint64("schedules", 150, "how many random schedules the model runs")
	first     = flag.Uint64("first", 0, "the seed of the first of them")
)

// records ends every process's epoch, and returns what each has seen and sent.
func (w *simCluster) records() (records []Record) {
	for _, p := range w.procs {
		p.machine.disconnect(ipc.ErrClosed)
		records = append(records, Record{p.stream, p.accepted})
	}
	return records
}

func TestRandomSchedulesKeepThePromisesAndEndInAView(t *testing.T) {
	seen := map[Kind]int{}
	reached := map[string]int{}
	for seed := *first; seed < *first+*schedules; seed++ {
		w := newSimCluster(seed)
		w.reached, w.excluding = reached, seed%4 != 0
		for range 3 {
			w.run(1500)
			requireViewsWithoutTheSilent(t, w, seed)
			for _, p := range w.procs {
				p.frozen, p.hung, p.away = false, false, false
			}
			if !w.excluding {
				for _, p := range w.procs {
					w.rejoinIfUnlisted(p)
				}
			}
			require.True(t, w.runUntilIdle(), "seed %d never comes to rest: %v", seed, w)
			for _, p := range w.procs {
				r, m := w.ringOf(p), &p.machine
				procs, members := w.group(r.nodes)
				require.Equal(t, running, m.round.phase, "seed %d", seed)
				require.Equal(t, procs[0].machine.installed, m.installed, "seed %d", seed)
				require.Equal(t, members, m.members, "seed %d", seed)
				require.Equal(t, View{m.lastID, m.installed.Members, r.id, r.nodes, r.quorate, nil}, *m.installed, "seed %d", seed)
				require.Equal(t, r.quorate, m.mayAct, "seed %d", seed)
				require.True(t, m.outbox.empty(), "seed %d", seed)
			}
		}
		w.run(500)
		records := w.records()
		require.NoError(t, cmp.Or(w.breach, Check(records)), "seed %d", seed)
		for _, r := range records {
			for _, e := range r.Events {
				seen[e.Kind]++
				if e.Kind == Exchange {
					require.True(t, w.verdicts[verdict{e.View.Ring, e.View.Quorate}], "seed %d: corosync gave no such verdict: %v", seed, e.View)
				}
				if slices.ContainsFunc(e.Left, func(d Departure) bool { return d.Reason == ReasonExcluded }) {
					reached["a member left out"]++
				}
			}
		}
	}
	t.Log(seen, reached)
	for _, rare := range []string{"a member left out", "a discarded leave", "a ghost left out", "a falling ring sequence"} {
		assert.Positive(t, reached[rare], "the schedules do not reach %s", rare)
	}
	assert.Greater(t, seen[Connected], 10*int(*schedules), "hardly any member reconnects")
	for _, kind := range []Kind{Installed, Message, Lost, QuorumLost} {
		assert.Greater(t, seen[kind], int(*schedules), "the schedules hardly reach %v", kind)
	}
	assert.Greater(t, seen[Exchange], seen[Installed]+int(*schedules), "hardly any exchange is interrupted")
}

// rejoinIfUnlisted stands in for an operator. Without ExcludeAfter, a process whose join
// was discarded can find every other one silent, and wait for ever.
func (w *simCluster) rejoinIfUnlisted(p *proc) {
	for _, unlisted := range w.unlisted {
		if slices.Contains(unlisted, p.Member) {
			w.crash(p)
		}
	}
}

// requireViewsWithoutTheSilent checks that the members that answer get a view of their
// own in each ring, and that a process that is left
// out does not delay the view after that.
func requireViewsWithoutTheSilent(t *testing.T, w *simCluster, seed uint64) {
	defer func(excluding bool) { w.excluding = excluding }(w.excluding)
	for _, r := range w.rings {
		var awake []*proc
		for _, p := range w.procs {
			if w.ringOf(p) == r && !p.frozen && !p.hung && !p.away {
				awake = append(awake, p)
			}
		}
		if !w.excluding || awake == nil {
			continue
		}
		check := func() {
			require.True(t, w.runUntilViews(awake), "seed %d gets no view without the silent: %v", seed, w)
			for _, p := range awake {
				require.Equal(t, awake[0].machine.installed, p.machine.installed, "seed %d", seed)
				require.Contains(t, p.machine.installed.Members, p.machine.self, "seed %d", seed)
			}
		}
		w.crash(awake[0]) // Otherwise the silent could stay in a view that they have installed.
		check()
		if len(awake) > 1 && w.ghosts[awake[0].Node] == nil {
			excluded := awake[0].machine.installed.Excluded
			w.excluding = false
			w.crash(awake[0])
			check()
			w.excluding = true
			require.Subset(t, awake[0].machine.installed.Excluded, excluded, "seed %d", seed)
		}
		for _, p := range w.procs {
			if slices.Contains(awake, p) && within(p.machine.excluded, w.ghosts[p.Node]) != nil {
				w.reached["a ghost left out"]++
			}
		}
	}
}

// newStableCluster returns a cluster of at least three nodes, all in one view.
func newStableCluster(t *testing.T) *simCluster {
	for seed := uint64(0); ; seed++ {
		if w := newSimCluster(seed); len(w.rings[0].nodes) >= 3 {
			require.True(t, w.runUntilIdle())
			return w
		}
	}
}

func TestTheCheckerCatchesPlantedFaults(t *testing.T) {
	for name, plant := range map[string]func(e []Event, message int) []Event{
		"loss":   func(e []Event, i int) []Event { return slices.Delete(e, i, i+1) },
		"repeat": func(e []Event, i int) []Event { return slices.Insert(e, i, e[i]) },
		"order":  func(e []Event, i int) []Event { e[i], e[i+1] = e[i+1], e[i]; return e },
		"state":  func(e []Event, i int) []Event { e[i-1].States[0].Data = []byte("old"); return e },
		"view":   func(e []Event, i int) []Event { e[i].View.Ring.Seq++; return e },
		"no ending": func(e []Event, _ int) []Event {
			return slices.DeleteFunc(e, func(e Event) bool { return e.Kind == QuorumLost })
		},
	} {
		w := newStableCluster(t)
		for range 3 {
			w.send(w.procs[1])
			w.send(w.procs[2])
		}
		require.True(t, w.runUntilIdle())
		records := w.records()
		require.NoError(t, Check(records))
		events := records[0].Events
		records[0].Events = plant(events, slices.IndexFunc(events, func(e Event) bool { return e.Kind == Message }))
		assert.Error(t, Check(records), name)
	}
}

func TestAMemberThatKnowsItIsInquorateInstallsNoQuorateView(t *testing.T) {
	w := newStableCluster(t)
	p := w.procs[0]
	w.regroup(1)
	for !p.machine.round.handedOver || p.machine.round.phase != exchanging || p.machine.round.stateDue {
		for _, q := range w.procs {
			for queue := range queues {
				w.advance(q, queue)
			}
		}
	}
	// This member learns that it is inquorate before the states arrive, and its call
	// packet is delivered after them.
	from := len(p.stream)
	p.machine.observeQuorum(quorum.State{Status: quorum.Inquorate, Ring: p.machine.ring, Members: p.machine.nodes})
	for range 100 {
		for _, q := range w.procs {
			for queue := range queues {
				if q != p || queue != 2 {
					w.advance(q, queue)
				}
			}
		}
	}
	require.Equal(t, running, w.procs[1].machine.round.phase)
	require.True(t, w.runUntilIdle())
	var kinds []Kind
	for _, e := range p.stream[from:] {
		kinds = append(kinds, e.Kind)
		assert.False(t, e.View != nil && e.View.Quorate, "%v of %v", e.Kind, e.View)
	}
	assert.Equal(t, []Kind{QuorumLost, Exchange, Installed}, kinds)
	assert.NoError(t, Check(w.records()))
}

func TestAJoinThatOneDaemonHasDiscardedIsMadeAgain(t *testing.T) {
	w := newStableCluster(t)
	joiner, unaware := w.procs[len(w.procs)-1], w.procs[0]
	w.crash(joiner)
	for w.observe(joiner) {
	}
	w.join(joiner)
	unaware.events = unaware.events[:len(unaware.events)-1]
	for range 100 {
		for _, p := range w.procs {
			for queue := range queues {
				w.advance(p, queue)
			}
		}
	}
	for _, p := range w.procs {
		require.Equal(t, voting, p.machine.round.phase, "there must be no view while the members disagree")
	}
	joiner.machine.tick()
	joiner.machine.tick()
	require.ErrorIs(t, joiner.machine.failure, errDisputed)
	w.crash(joiner)
	require.True(t, w.runUntilIdle())
	assert.Len(t, unaware.machine.installed.Members, len(w.procs))
	assert.NoError(t, Check(w.records()))
}

func TestARestartThatCorosyncConcealsIsADeparture(t *testing.T) {
	w := newStableCluster(t)
	p, restarted := w.procs[0], w.procs[len(w.procs)-1]
	old := restarted.machine.self
	w.crash(restarted)
	for w.observe(restarted) {
	}
	w.join(restarted)
	p.events = nil
	w.regroup(1)
	require.True(t, w.runUntilIdle())
	assert.Equal(t, []Departure{{old, cpg.ReasonNodeDown}}, p.stream[len(p.stream)-2].Left)
}

func TestQuorumGainedDuringAStallGivesANewView(t *testing.T) {
	w := newStableCluster(t)
	p, r := w.procs[0], w.rings[0]
	for _, q := range w.procs[1:] {
		w.crash(q)
	}
	w.procs = w.procs[:1]
	for _, r.quorate = range []bool{false, true} {
		p.machine.observe(&cpg.Event{Kind: cpg.Stalled})
		p.machine.observeQuorum(r.state())
		p.machine.observe(&cpg.Event{Kind: cpg.Resumed})
		require.True(t, w.runUntilIdle())
		assert.Equal(t, r.quorate, p.machine.installed.Quorate)
	}
}

func TestMessagesAreWrittenOffAtTheEndOfTheirViewWithoutAnyPeersHelp(t *testing.T) {
	w := newStableCluster(t)
	p := w.procs[0]
	from := len(p.stream)
	w.send(p)
	require.True(t, p.transmit())
	w.send(p)
	w.crash(w.procs[1])
	require.True(t, w.observe(p))
	assert.True(t, p.machine.outbox.empty(), "Leave waits for that")
	var kinds []Kind
	for _, e := range p.stream[from:] {
		kinds = append(kinds, e.Kind)
	}
	assert.Equal(t, []Kind{Ended, Lost, Lost}, kinds)
	require.True(t, w.runUntilIdle())
	assert.NoError(t, Check(w.records()))
}

func TestALoneMessageIsWrittenAtOnceAndABurstIsPacked(t *testing.T) {
	p := newStableCluster(t).procs[0]
	const burst = 5000
	for i := range burst {
		p.machine.outbox.add(make([]byte, 64))
		if sent := p.transmit(); i < eagerBatches {
			assert.True(t, sent)
		}
	}
	assert.Len(t, p.requests, eagerBatches+burst*65/maxPayload)
	for _, b := range p.requests {
		assert.LessOrEqual(t, len(b), headerSize+maxPayload)
	}
}

func FuzzPacketsFromAPeerNeverPanic(f *testing.F) {
	f.Add(uint8(running), uint8(packPacket), []byte{1, 'x', 0})
	f.Add(uint8(running), uint8(piecePacket), []byte{0xff, 0xff, 0xff, 0xff, 1})
	f.Add(uint8(voting), uint8(votePacket), make([]byte, voteSize))
	f.Add(uint8(exchanging), uint8(statePacket), []byte{0, 0, 0, 2, 1})
	f.Fuzz(func(t *testing.T, until, kind uint8, body []byte) {
		w := newStableCluster(t)
		p, peer := w.procs[0], w.procs[1]
		w.regroup(1)
		for left := true; left || p.machine.round.phase < voting+phase(until%3); {
			left = p.machine.ring != w.rings[0].id
			for _, q := range w.procs {
				for queue := range queues {
					w.advance(q, queue)
				}
			}
		}
		for range 3 {
			r := &p.machine.round
			data := append(packet{kind: packetKind(kind), round: r.name, seq: r.peers[1].seq}.appendHeader(nil), body...)
			p.machine.observe(&cpg.Event{Kind: cpg.Message, From: peer.Member, Data: data})
			p.machine.observe(&cpg.Event{Kind: cpg.Message, From: peer.Member, Data: body})
			require.LessOrEqual(t, cap(r.peers[1].pieces), 12*len(body))
		}
	})
}
