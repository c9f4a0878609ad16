package schedules

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg/replica/internal/core"
	"github.com/go-corosync/corosync/cpg/replica/internal/format"
	"github.com/go-corosync/corosync/cpg/replica/internal/memdisk"
	"github.com/go-corosync/corosync/internal/varint"
	"github.com/go-corosync/corosync/ipc"
)

type bug string

const (
	missingSync bug = "a missing sync"
	reusedID    bug = "a reused id"
	noSessions  bug = "a snapshot without sessions"
)

const (
	stepsPerTick = 5
	// patience is the ticks within which all that can happen must have, and ages the
	// ticks after which something that has not happened counts as impossible.
	patience = 600
	ages     = 8 * core.ElectionTicks
)

var errKilled = errors.New("killed")

// A violation is the panic with which a world reports a broken promise.
type violation string

// A world is a cluster, and the checks that hold for every schedule.
type world struct {
	random *rand.Rand
	nodes  []*node
	// firstVoters is the replicas' setting, and voters are those of now.
	firstVoters, voters []ipc.NodeID
	limits              core.Limits
	bug                 bug
	// others counts the processes in the group that are no replicas of the world.
	others int
	// ballast is added to each snapshot.
	ballast int
	// expected has the errors that a replica may end with.
	expected []error
	// rolledBack is true once directories may have been put back. There is no one history then.
	rolledBack bool
	// tampered is true once a file was damaged under a running replica.
	tampered bool

	// noHints keeps processes from being told that another has left.
	noHints, ringStalled bool
	// loss is the share of frames that a receiver misses, and of those that it gets again later.
	loss    float64
	delayed []func()

	steps, frames, bytes int
	// commandBytes pads each command. With bytesPerStep, the link is busy while debt is positive.
	commandBytes, bytesPerStep, debt int
	pids                             uint32
	counts                           map[string]int

	// history is the one order of commands, as the first machine to get to each has seen it.
	history []uint64
	// fates tells of each id whether it was applied or must never be.
	fates map[uint64]string
	calls map[*core.Call]*call
	ids   uint64
}

type call struct {
	*core.Call
	node    *node
	process *process
	id      uint64
	// known is the length of the history when the call began.
	known int
	done  bool
}

func newWorld(seed uint64, nodes int) *world {
	w := &world{
		random: rand.New(rand.NewPCG(seed, 0)),
		limits: core.Limits{MinLog: 4 << 10, Retained: 16 << 10, Backlog: 16 << 10, Batch: 64, Chunk: 64},
		counts: map[string]int{}, fates: map[uint64]string{}, calls: map[*core.Call]*call{},
	}
	for id := range ipc.NodeID(nodes) {
		w.nodes, w.voters = append(w.nodes, &node{w: w, id: id + 1, disk: memdisk.New()}), append(w.voters, id+1)
	}
	w.firstVoters = w.voters
	return w
}

func (w *world) plant(b bug) {
	w.bug = b
	for _, n := range w.nodes {
		n.disk.IgnoreSyncs = b == missingSync
	}
}

// attempt returns the violation or the panic of Raft that ends a schedule, if any.
func attempt(schedule func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation, string:
			err = fmt.Errorf("%v", cause)
		default:
			panic(cause)
		}
	}()
	schedule()
	return nil
}

// eachSeed runs a schedule on several new clusters, and then has them recover.
func eachSeed(t *testing.T, nodes int, schedule func(w *world)) {
	t.Helper()
	t.Parallel()
	for seed := range uint64(*schedules/10 + 1) {
		w := newWorld(seed, nodes)
		require.NoError(t, attempt(func() {
			schedule(w)
			w.converge()
		}), "seed %d", seed)
	}
}

func (w *world) fail(format string, args ...any) {
	text := fmt.Sprintf("at tick %d: ", w.steps/stepsPerTick) + fmt.Sprintf(format, args...)
	for _, n := range w.nodes {
		if n.up() && n.core != nil {
			text += fmt.Sprintf("\n%+v", n.core.Status())
		}
	}
	panic(violation(text))
}

func (w *world) trace(format string, args ...any) {
	if *trace {
		fmt.Printf("tick %d: %s\n", w.steps/stepsPerTick, fmt.Sprintf(format, args...))
	}
}

func (w *world) check(holds bool, claim string) {
	if !holds {
		w.fail("it is not true that %s", claim)
	}
}

func (w *world) must(err error) {
	if err != nil {
		w.fail("%v", err)
	}
}

// begin starts all nodes, and waits for their first commit. It returns them, the leader first.
func (w *world) begin() []*node {
	for _, n := range w.nodes {
		n.start()
	}
	if len(w.firstVoters) < len(w.nodes) {
		w.nodes[0].call(core.Bootstrap, 0).succeeds()
	}
	w.nodes[0].apply().succeeds()
	w.run(3)
	leader := w.nodes[0].core.Status().Leader - 1
	return slices.Concat(w.nodes[leader:], w.nodes[:leader])
}

func (w *world) broadcast(from *node, frame []byte) {
	w.frames, w.bytes, w.debt = w.frames+1, w.bytes+len(frame), w.debt+len(frame)
	member := from.member
	for _, to := range w.nodes {
		if !to.up() || to.side != from.side || to.deaf != nil && to.deaf(from, frame) || w.random.Float64() < w.loss {
			continue
		}
		receive := func() { to.core.Receive(member, frame) }
		to.inbox = append(to.inbox, receive)
		if w.random.Float64() < w.loss {
			w.delayed = append(w.delayed, func() {
				if to.up() {
					to.inbox = append(to.inbox, receive)
				}
			})
		}
	}
}

// has reports whether a frame has a record of a kind.
func has(frame []byte, kind format.Kind) bool {
	return slices.ContainsFunc(records(frame), func(r format.Record) bool { return r.Kind == kind })
}

func records(frame []byte) (all []format.Record) {
	d := &varint.Decoder{Rest: frame}
	for format.ReadHeader(d); len(d.Rest) > 0; {
		all = append(all, format.ReadRecord(d))
	}
	return all
}

// isolate puts some nodes on a side of their own. Without any, it heals the network.
func (w *world) isolate(nodes ...*node) {
	for _, n := range w.nodes {
		n.side = 0
		if slices.Contains(nodes, n) {
			n.side = 1
		}
	}
	for _, a := range w.nodes {
		for _, b := range w.nodes {
			if a.up() && b.up() && a.side != b.side && !w.noHints {
				a.tellLeft(b.member)
			}
		}
	}
}

func (w *world) step() {
	if w.steps, w.debt = w.steps+1, max(0, w.debt-w.bytesPerStep); w.bytesPerStep == 0 {
		w.debt = 0
	}
	for _, n := range w.nodes {
		if n.up() && !n.frozen && (w.steps+int(n.id))%stepsPerTick == 0 {
			n.input(n.core.Tick)
		}
	}
	for range w.random.IntN(24) {
		for _, n := range w.nodes {
			if w.random.IntN(4) > 0 {
				n.work()
			}
		}
	}
	if len(w.delayed) > 0 && w.random.IntN(2) == 0 {
		i := w.random.IntN(len(w.delayed))
		w.delayed[i]()
		w.delayed = slices.Delete(w.delayed, i, i+1)
	}
}

func (w *world) run(ticks int) {
	for range ticks * stepsPerTick {
		w.step()
	}
}

// until returns the ticks that it has taken for a condition to hold.
func (w *world) until(what string, holds func() bool) int {
	start := w.steps
	for ; !holds(); w.step() {
		if w.steps-start > patience*stepsPerTick {
			w.fail("still waiting until %s", what)
		}
	}
	return (w.steps - start) / stepsPerTick
}

// calm ends all faults, and starts the nodes that are down.
func (w *world) calm() {
	w.loss, w.ringStalled = 0, false
	w.isolate()
	for _, n := range w.nodes {
		n.disk.FailAfter(-1)
		if !n.up() && !errors.Is(n.ended, format.ErrRemoved) {
			n.start()
		}
		if n.up() {
			n.frozen, n.diskStuck, n.machineStuck, n.deaf = false, false, false, nil
		}
	}
}

// converge ends all faults, and checks that every voter commits and has the whole history.
func (w *world) converge() {
	w.calm()
	for _, id := range w.voters {
		w.nodes[id-1].call(core.WaitVoter, 0).succeeds()
		w.nodes[id-1].apply().succeeds()
	}
	for _, id := range w.voters {
		w.nodes[id-1].call(core.Barrier, 0).succeeds()
	}
	w.run(3)
	for _, id := range w.voters {
		w.check(w.nodes[id-1].up(), "the voters go on")
	}
}

func (w *world) applied(position int, id uint64) {
	switch {
	case w.rolledBack:
	case position < len(w.history) && w.history[position] != id:
		w.fail("position %d has both command %d and command %d", position, w.history[position], id)
	case position < len(w.history):
	case w.fates[id] != "":
		w.fail("command %d is applied, although it was %s", id, w.fates[id])
	default:
		w.history, w.fates[id] = append(w.history, id), "applied before"
	}
}

func (w *world) finished(p *process, calls []*core.Call) {
	for _, finished := range calls {
		c := w.calls[finished]
		w.check(c != nil, "each call finishes once")
		delete(w.calls, finished)
		c.done = true
		switch {
		case w.rolledBack:
		case c.Kind == core.Apply && c.Err == nil:
			position := binary.LittleEndian.Uint64(c.Result)
			w.check(position < uint64(len(p.machine.ids)) && p.machine.ids[position] == c.id, "a command is applied here, and has its own result")
			w.check(position >= uint64(c.known), "a command comes after all that were applied before its call")
			w.counts["commands"]++
		case c.Kind == core.Apply && errors.Is(c.Err, ipc.ErrNotSent):
			w.check(w.fates[c.id] == "", "a command that was not sent is not applied")
			w.fates[c.id] = "not sent"
			w.counts["commands not sent"]++
		case c.Kind == core.Apply:
			w.check(errors.Is(c.Err, ipc.ErrUnconfirmed), "an error tells whether its command was sent")
			w.counts["commands unconfirmed"]++
		case c.Err == nil && c.Kind != core.RemoveVoter:
			w.check(len(p.machine.ids) >= c.known, "a read sees all that was applied anywhere before its call")
			w.counts["reads"]++
		}
	}
}

func (n *node) call(kind core.Kind, target ipc.NodeID) *call {
	c := n.newCall(kind, target)
	n.input(func() { n.core.Start(c.Call) })
	return c
}

func (n *node) newCall(kind core.Kind, target ipc.NodeID) *call {
	w := n.w
	w.check(n.up(), fmt.Sprintf("node %d is up (%v)", n.id, n.ended))
	w.ids++
	c := &call{Call: &core.Call{Kind: kind, Node: target}, node: n, process: n.process, id: w.ids, known: len(w.history)}
	if kind == core.Apply {
		c.Command = binary.LittleEndian.AppendUint64(nil, c.id)
		c.Command = append(c.Command, make([]byte, w.commandBytes)...)
	}
	w.calls[c.Call] = c
	return c
}

func (n *node) apply() *call { return n.call(core.Apply, 0) }

// applyMany commits enough for several snapshots.
func (n *node) applyMany() {
	for range 80 {
		n.apply().succeeds()
	}
}

// succeeds returns the ticks that the call has taken from now.
func (c *call) succeeds() int {
	w := c.node.w
	ticks := w.until(fmt.Sprintf("call %d of kind %d on node %d is done", c.id, c.Kind, c.node.id), func() bool { return c.done })
	w.must(c.Err)
	return ticks
}

// hangs checks that a call does not finish for ages.
func (c *call) hangs() *call {
	c.node.w.run(ages)
	c.node.w.check(!c.done, "the call waits")
	return c
}

func (c *call) cancel() error {
	if c.node.process == c.process {
		c.node.input(func() { c.node.core.Cancel(c.Call, context.Canceled) })
	}
	return c.Err
}
