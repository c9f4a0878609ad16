package schedules

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/lock/internal/core"
	"github.com/go-corosync/corosync/cpg/lock/internal/table"
	"github.com/go-corosync/corosync/ipc"
)

var (
	schedules = flag.Uint64("schedules", 72, "how many schedules each random test runs")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first")
)

func eachSeed(t *testing.T, test func(*testing.T, *world, setup)) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*schedules; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			withDir := plain
			withDir.dir = true
			test(t, newWorld(t, seed, 3+2*int(seed/4%2)), []setup{plain, withDir, guarded, fencing, sharing}[seed%5])
		})
	}
}

// use lets a program do something with its locks. A holder that was told takes all its time to unlock.
func (w *world) use(p *proc) {
	mode := []table.Mode{table.Exclusive, table.Null + table.Mode(w.rng.IntN(6))}[w.rng.IntN(2)]
	if p.frozen {
		return
	}
	if len(p.holders) == 0 || len(p.holders) < 3 && w.rng.IntN(3) == 0 {
		p.ask(core.Request{Name: fmt.Sprint("lock", w.rng.IntN(3)), Mode: mode, Try: w.rng.IntN(6) == 0})
		return
	}
	switch h := p.holders[w.rng.IntN(len(p.holders))]; {
	case h.toldAt != 0 && (p.clock() < h.toldAt+p.StopTime/2 || w.rng.IntN(8) > 0):
	case h.grantedAt == 0 && w.rng.IntN(8) > 0:
	case w.rng.IntN(3) == 0:
		h.convert(mode)
	default:
		h.unlock()
	}
}

func (w *world) runPrograms(d time.Duration) {
	odds := 4 << w.rng.IntN(6)
	for end := w.now + d; w.now < end; w.step() {
		if len(w.procs) > 0 && w.rng.IntN(odds) == 0 {
			w.use(w.procs[w.rng.IntN(len(w.procs))])
		}
	}
}

func (w *world) startMissing(s setup) {
	for _, n := range w.nodes {
		if !n.off && !slices.ContainsFunc(w.procs, func(p *proc) bool { return p.node == n }) {
			w.start(n.id, s)
		}
	}
}

func (w *world) repair(s setup) {
	w.partition()
	for _, n := range w.nodes {
		if n.lossy != 0 {
			n.lossy = w.now
		}
		if w.resume(n); n.deaf {
			w.form([]*node{n})
		}
		w.startDaemon(n)
	}
	for _, p := range w.procs {
		p.frozen = false
	}
	w.startMissing(s)
}

func (w *world) fault(s setup) {
	n := w.nodes[w.rng.IntN(len(w.nodes))]
	var p *proc
	if i := slices.IndexFunc(w.procs, func(p *proc) bool { return p.node == n }); i >= 0 {
		p = w.procs[i]
	}
	idle := !slices.ContainsFunc(w.work, func(h *holder) bool { return h.proc.node == n && h.works() })
	switch kind := w.rng.IntN(21); {
	case kind == 0:
		w.partition([]ipc.NodeID{n.id})
	case kind == 1:
		w.partition([]ipc.NodeID{n.id, n.id%3 + 1}, []ipc.NodeID{ipc.NodeID(w.rng.IntN(6))})
	case kind == 2:
		w.cutOneWay(n, w.between(outage, 10*outage))
	case kind == 3: // Corosync can be quicker than its timeouts.
		w.cutOneWay(n, 10*outage)
		for _, o := range w.nodes {
			if o != n {
				o.notices = w.between(0, outage)
			}
		}
	case kind == 4 && n.runs():
		w.logf("node %d loses long packets", n.id)
		n.lossy = w.now + w.between(time.Second, 25*time.Second)
	case kind == 5:
		w.pause(n)
	case kind == 6:
		w.killDaemon(n)
	case kind == 7:
		w.killDaemon(n)
		w.startDaemon(n)
	case kind == 8:
		for _, n := range w.nodes {
			w.killDaemon(n)
			w.startDaemon(n)
		}
	case kind == 9 && p != nil:
		w.logf("%v freezes", p)
		p.frozen = true
	case kind == 10 && p != nil:
		p.crash()
	case kind == 11 && p != nil && !p.frozen:
		p.leave()
	case kind == 12 && !s.Fence:
		for len(w.procs) > 0 {
			w.procs[0].crash()
		}
		w.startMissing(s)
	case kind == 13 && p == nil && idle && !s.Fence:
		w.logf("node %d loses its directory", n.id)
		n.dir = nil
	case kind == 14:
		w.powerOff(n)
	case kind == 15:
		w.startMissing(s)
	case kind == 16 && n.runs() && !slices.ContainsFunc(w.nodes, func(o *node) bool { return o.deaf }):
		w.logf("node %d is deaf", n.id)
		n.deaf = true
	case kind >= 17:
		w.repair(s)
	}
}

func TestRandomSchedulesKeepThePromise(t *testing.T) {
	takeovers := 0
	eachSeed(t, func(_ *testing.T, w *world, s setup) {
		w.excludeAfter, w.reconnect = w.between(time.Second, 12*time.Second), w.between(0, time.Second)
		w.startAll(s)
		for range 16 {
			w.runPrograms(w.between(0, 30*time.Second>>w.rng.IntN(7)))
			w.fault(s)
		}
		// Once all is well, nothing is stuck.
		w.until("all grant again", func() bool {
			w.repair(s)
			for _, p := range w.procs {
				for _, h := range slices.Clone(p.holders) {
					h.unlock()
				}
			}
			w.run(20 * time.Second)
			return len(w.procs) == len(w.nodes) && !slices.ContainsFunc(w.procs, func(p *proc) bool { return p.core.Status().State != core.Granting })
		})
		for i, p := range w.procs {
			w.hold(p, fmt.Sprint("lock", i%3)).unlock()
		}
		takeovers += w.takeovers
	})
	t.Logf("%d grants beside a holder that had not unlocked", takeovers)
	assert.GreaterOrEqual(t, uint64(takeovers), *schedules/2)
}

func TestRandomSingleFaultsCostNoOtherHolderItsLock(t *testing.T) {
	eachSeed(t, func(t *testing.T, w *world, s setup) {
		procs := w.startAll(s)
		for _, p := range procs {
			w.hold(p, p.String())
		}
		w.run(w.between(time.Second, 3*time.Second))
		victim := procs[w.rng.IntN(len(procs))]
		heir := procs[int(victim.Node)%len(procs)]
		next := heir.lock(victim.String(), table.Exclusive)
		w.run(w.between(0, time.Second))
		switch kind := w.rng.IntN(7); kind {
		case 0, 1, 2, 3:
			[]func(*node){w.powerOff, w.killDaemon, w.pause, func(n *node) { w.cutOneWay(n, 10*outage) }}[kind](victim.node)
			w.granted(next)
			assert.LessOrEqual(t, next.grantedAt-heir.node.ring.formedAt, s.StopTime+s.GuardDelay+4*time.Second)
		case 4:
			victim.frozen = true
			w.run(w.between(0, lease))
			w.start(heir.Node, setup{Terms: s.Terms}) // Its exchange is held up for longer than a lease.
		case 5:
			victim.crash()
			w.granted(next)
		case 6: // These are pauses of half the token timeout.
			w.pause(victim.node)
			w.run(825 * time.Millisecond)
			w.resume(victim.node)
			victim.frozen = true
			w.run(825 * time.Millisecond)
			victim.frozen = false
			victim = new(proc)
		}
		w.run(4 * lease)
		for _, h := range w.losses {
			require.Same(t, victim, h.proc, "%v: %v", h, h.err)
		}
		for _, node := range w.fenced {
			require.Equal(t, victim.Node, node)
		}
	})
}
