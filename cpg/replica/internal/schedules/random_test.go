package schedules

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/replica/internal/core"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/ipc"
)

var (
	schedules = flag.Int("schedules", 10, "how many random schedules to run")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first random schedule")
	trace     = flag.Bool("events", false, "print what the replicas log")
)

// An operator makes one change of the cluster at a time, as the manual says.
type operator struct {
	w *world
	// The change under way is a call of this kind about a node. It is made again
	// whenever its process dies.
	kind core.Kind
	node *node
	call *call
}

func (o *operator) begin() {
	w := o.w
	n := w.nodes[w.random.IntN(len(w.nodes))]
	switch {
	case o.node != nil || len(w.history) == 0:
		return
	case !slices.Contains(w.voters, n.id):
		o.kind = core.AddVoter
		n.wipe()
	case len(w.voters) > 1 && w.random.IntN(3) == 0:
		o.kind = core.RemoveVoter
	case len(w.voters) > 2:
		o.kind = core.WaitVoter
		n.wipe()
	default:
		return
	}
	o.node = n
}

// attend reports whether no change is under way.
func (o *operator) attend() bool {
	w := o.w
	switch {
	case o.node == nil:
	case o.call != nil && !o.call.done:
	case o.call != nil && o.call.Err == nil:
		switch o.kind {
		case core.AddVoter:
			w.voters = append(slices.Clone(w.voters), o.node.id)
		case core.RemoveVoter:
			w.voters = slices.DeleteFunc(slices.Clone(w.voters), func(id ipc.NodeID) bool { return id == o.node.id })
		}
		w.counts[fmt.Sprint("changes of kind ", o.kind)]++
		o.node, o.call = nil, nil
	default:
		caller := w.nodes[w.voters[w.random.IntN(len(w.voters))]-1]
		if o.kind == core.WaitVoter || o.kind == core.AddVoter && w.random.IntN(2) == 0 {
			caller = o.node
		}
		if o.call = nil; caller.up() {
			w.trace("node %d makes a call of kind %d about node %d", caller.id, o.kind, o.node.id)
			o.call = caller.call(o.kind, o.node.id)
		}
	}
	return o.node == nil
}

func (w *world) randomFault(o *operator) {
	n := w.nodes[w.random.IntN(len(w.nodes))]
	switch choice := w.random.IntN(21); {
	case choice == 0:
		n.kill()
	case choice == 1:
		n.powerCut()
	case choice == 2:
		n.disk.FailAfter(w.random.IntN(30))
	case choice == 3:
		for _, n := range w.nodes {
			n.powerCut()
		}
	case choice == 4:
		w.isolate(n, w.nodes[w.random.IntN(len(w.nodes))])
	case choice == 5:
		w.loss = w.random.Float64() * 0.3
	case choice == 6:
		w.noHints = !w.noHints
	case choice == 7:
		w.ringStalled = true
	case choice == 8, choice == 16, choice == 17:
		o.begin()
	case choice == 9 && n.up():
		n.frozen = true
	case choice == 10 && n.up():
		n.diskStuck, n.machineStuck = w.random.IntN(2) == 0, w.random.IntN(2) == 0
	case choice == 11 && n.up():
		n.deaf = func(from *node, _ []byte) bool { return from != n }
	case choice == 12 && n.up():
		n.inbox = append(n.inbox, n.core.Disconnected, n.core.Connected)
		n.tellLeft(cpg.Member{})
	case choice == 13:
		n.disk.FailOnceAfter(w.random.IntN(30))
	case choice == 14:
		n.stop()
	case choice == 15:
		w.stallAnElection()
	default:
		w.calm()
	}
}

// stallAnElection has disks stall during an election, and lose what they had not synced.
func (w *world) stallAnElection() {
	var stalled []*node
	for _, n := range w.nodes {
		switch {
		case !n.up():
		case n.core.Status().Leader == n.id:
			n.kill()
		case w.random.IntN(2) == 0:
			n.diskStuck, stalled = true, append(stalled, n)
		}
	}
	w.run(w.random.IntN(5))
	for _, n := range stalled {
		n.powerCut()
		n.start()
	}
}

// randomStep starts a node or makes a call, and perhaps cancels one.
func (w *world) randomStep(calls []*call) []*call {
	switch n := w.nodes[w.random.IntN(len(w.nodes))]; {
	case !n.up() && w.random.IntN(10) == 0:
		n.start()
	case n.up() && !n.frozen:
		calls = append(calls, n.call([]core.Kind{core.Apply, core.Apply, core.Barrier}[w.random.IntN(3)], 0))
	}
	if len(calls) > 0 && w.random.IntN(8) == 0 {
		_ = calls[max(0, len(calls)-1-w.random.IntN(40))].cancel()
	}
	w.step()
	return calls
}

func randomSchedule(seed uint64, planted bug) (*world, error) {
	w := newWorld(seed, []int{3, 5, 3, 4, 2}[seed%5])
	w.plant(planted)
	w.expected = []error{format.ErrRemoved}
	return w, attempt(func() {
		for _, n := range w.nodes {
			n.start()
		}
		o := &operator{w: w}
		var calls []*call
		for range 1500 {
			if w.random.IntN(25) == 0 {
				w.randomFault(o)
			}
			calls = w.randomStep(calls)
			o.attend()
		}
		w.until("the operator is done", func() bool {
			w.calm()
			return o.attend()
		})
		w.converge()
		for _, c := range calls {
			if slices.Contains(w.voters, c.node.id) {
				w.until("every call is done", func() bool { return c.done })
			}
		}
	})
}

func TestRandomSchedulesKeepEveryPromise(t *testing.T) {
	t.Parallel()
	counts := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+uint64(*schedules); seed++ {
		w, err := randomSchedule(seed, "")
		require.NoError(t, err, "repeat it with -seed %d -schedules 1", seed)
		for what, count := range w.counts {
			counts[what] += count
		}
	}
	t.Log(counts)
	if *schedules >= 10 {
		assert.Len(t, counts, 9, "all kinds of outcomes have occurred")
	}
}

func TestASeedRepeatsItsSchedule(t *testing.T) {
	t.Parallel()
	first, _ := randomSchedule(1, "")
	second, _ := randomSchedule(1, "")
	require.NotEmpty(t, first.history)
	assert.Equal(t, first.history, second.history)
	assert.Equal(t, first.steps, second.steps)
}

func TestRandomSchedulesFindPlantedBugs(t *testing.T) {
	t.Parallel()
	for _, planted := range []bug{missingSync, reusedID, noSessions} {
		t.Run(string(planted), func(t *testing.T) {
			for seed := range uint64(40) {
				if _, err := randomSchedule(seed, planted); err != nil {
					t.Logf("seed %d: %v", seed, err)
					return
				}
			}
			t.Error("no schedule has failed")
		})
	}
}
