package schedules

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-corosync/corosync/cpg/lock/internal/core"
	"github.com/go-corosync/corosync/cpg/lock/internal/table"
	"github.com/go-corosync/corosync/ipc"
)

var showEvents = flag.Bool("events", false, "show all that happens, and not only the end of a schedule that fails")

const (
	step         = 10 * time.Millisecond
	outage       = 3630 * time.Millisecond // token and consensus
	lease        = outage + 3600*time.Millisecond
	stopTime     = 2 * time.Second
	startupGrace = time.Minute
	// Clocks differ by up to 1%.
	slowest, fastest = 0.995, 1.005
)

var (
	plain   = setup{Terms: core.Terms{StopTime: stopTime}}
	sharing = setup{Terms: core.Terms{StopTime: stopTime, SharesLease: true}}
	guarded = setup{Terms: core.Terms{StopTime: stopTime, Guard: true, GuardDelay: 3 * time.Second}, dir: true}
	fencing = setup{Terms: core.Terms{StopTime: stopTime, Fence: true}, dir: true, fenceTakes: 300 * time.Millisecond}
)

// A world is a cluster, and the oracle that watches it.
type world struct {
	t         *testing.T
	rng       *rand.Rand
	now       time.Duration
	wallClock time.Time // at the start
	nodes     []*node
	procs     []*proc
	log       []string

	excludeAfter, reconnect time.Duration

	work       []*holder // all that were granted and not unlocked, also of dead processes
	lastExpiry map[*proc]time.Duration
	tokens     map[string]*holder
	lastToken  map[string]uint64
	losses     []*holder
	fenced     []ipc.NodeID
	cancelled  int // calls of a fence
	takeovers  int // grants beside a holder that had not unlocked
}

func newWorld(t *testing.T, seed uint64, nodes int) *world {
	w := &world{
		t: t, rng: rand.New(rand.NewPCG(seed, 0)), now: step, wallClock: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), excludeAfter: 10 * time.Second,
		lastExpiry: map[*proc]time.Duration{}, tokens: map[string]*holder{}, lastToken: map[string]uint64{},
	}
	for id := range ipc.NodeID(nodes) {
		w.nodes = append(w.nodes, &node{id: id + 1, rate: []float64{slowest, 1, fastest}[w.rng.IntN(3)]})
	}
	w.form(slices.Clone(w.nodes))
	t.Cleanup(func() {
		if *showEvents {
			t.Log(strings.Join(w.log, "\n"))
		} else if t.Failed() {
			t.Log(strings.Join(w.log[max(0, len(w.log)-60):], "\n"))
		}
	})
	return w
}

func (w *world) logf(format string, args ...any) {
	w.log = append(w.log, fmt.Sprintf("%7.2f ", w.now.Seconds())+fmt.Sprintf(format, args...))
}

func (w *world) between(from, to time.Duration) time.Duration {
	return from + time.Duration(w.rng.Int64N(int64(to-from)))
}

func (w *world) step() {
	w.now += step
	first := w.rng.IntN(len(w.nodes))
	for i := range w.nodes {
		w.stepDaemon(w.nodes[i])
	}
	for i := range w.nodes {
		if n := w.nodes[(first+i)%len(w.nodes)]; n.ring != nil {
			w.transmit(n)
		}
	}
	for _, p := range slices.Clone(w.procs) {
		if !p.dead {
			p.step()
		}
		w.noteExpiry(p)
	}
}

func (w *world) noteExpiry(p *proc) {
	if expiry := p.core.Expiry(); expiry != 0 {
		w.lastExpiry[p] = expiry
	}
}

func (w *world) run(d time.Duration) {
	for end := w.now + d; w.now < end; {
		w.step()
	}
}

func (w *world) until(what string, done func() bool) {
	w.t.Helper()
	for limit := w.now + 5*time.Minute; !done(); w.step() {
		if w.now > limit {
			for _, p := range w.procs {
				w.logf("%v has the status %+v", p, p.core.Status())
			}
			w.t.Fatalf("it never happens that %s", what)
		}
	}
}

func (w *world) granted(h *holder) *holder {
	w.t.Helper()
	w.until(fmt.Sprint(h, " is granted"), func() bool { return h.grantedAt != 0 })
	return h
}

func (w *world) hold(p *proc, name string) *holder {
	w.t.Helper()
	return w.granted(p.lock(name, table.Exclusive))
}

// startAll starts a member on each node, and waits until all grant.
func (w *world) startAll(s setup) (procs []*proc) {
	for _, n := range w.nodes {
		procs = append(procs, w.start(n.id, s))
	}
	w.settle()
	return procs
}

func (w *world) settle() {
	w.t.Helper()
	w.until("all grant", func() bool {
		return !slices.ContainsFunc(w.procs, func(p *proc) bool {
			s := p.core.Status()
			return s.State != core.Granting || len(s.Members) != len(w.procs)
		})
	})
}

// works is the oracle. Each holder works for as long as the promise lets it.
func (h *holder) works() bool {
	p := h.proc
	now, told := p.clock(), h.toldAt
	if told == 0 {
		told = p.w.lastExpiry[p]
	}
	switch {
	case h.outlivesTime:
		return true
	case p.Guard:
		return p.guard == 0 || now < p.guard+p.GuardDelay
	case p.SharesLease:
		return now < cmp.Or(h.expiry, told)+p.StopTime
	case p.frozen && p.link == apart: // It is told as soon as it runs again.
		return p.w.now < p.hungUpAt+p.StopTime && now < told+p.StopTime
	}
	return now < told+p.StopTime
}

// check is called for each grant and conversion.
func (w *world) check(h *holder) {
	w.logf("%v is granted, with token %d", h, h.Token)
	if w.noteExpiry(h.proc); h.proc.core.Expiry() <= h.proc.clock() || h.proc.Guard && h.proc.guard == 0 {
		w.t.Fatalf("%v has no lease or no guard", h)
	}
	if d := h.proc.node.dir; h.proc.dir && (d.Mark < h.Token || !slices.ContainsFunc(d.Holders, func(o core.Holder) bool { return o.Process == h.proc.process })) {
		w.t.Fatalf("%v is not in its directory, which has %+v", h, *d)
	}
	for _, o := range w.work {
		if o == h || o.Name != h.Name || o.Mode.Admits(h.Mode) {
			continue
		}
		if o.works() {
			w.t.Fatalf("%v overlaps with %v", h, o)
		}
		w.takeovers++
	}
	w.work = slices.DeleteFunc(w.work, func(o *holder) bool { return o.proc.dead && !o.works() && o.Name == h.Name && !o.Mode.Admits(h.Mode) })
	if last := w.lastToken[h.Name]; h.Mode == table.Exclusive {
		if h.Token < last || h.Token == last && w.tokens[h.Name] != h {
			w.t.Fatalf("%v has the token %d after %d", h, h.Token, last)
		}
		w.lastToken[h.Name], w.tokens[h.Name] = h.Token, h
	}
}
