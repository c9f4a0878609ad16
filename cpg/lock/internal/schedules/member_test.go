package schedules

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/cpg/internal/viewhook"
	"github.com/go-corosync/corosync/cpg/lock/internal/core"
	"github.com/go-corosync/corosync/cpg/lock/internal/table"
	"github.com/go-corosync/corosync/cpg/view"
	"github.com/go-corosync/corosync/ipc"
	"github.com/go-corosync/corosync/quorum"
)

// This file is a member's process: the shells of both packages, and the program.

// A setup is how a member is configured, and how its devices behave.
type setup struct {
	core.Terms
	dir         bool
	fenceTakes  time.Duration
	fenceBroken bool
}

type link int

const (
	apart link = iota
	joining
	joined
)

type proc struct {
	cpg.Member
	setup
	w    *world
	node *node
	view viewhook.Machine[view.Event]
	core *core.Core

	process uint64

	link         link
	epoch        ipc.Epoch
	events       []cpg.Event
	states       []quorum.State
	frozen, dead bool
	hungUpAt     time.Duration

	wake, tickAt, probeAt time.Duration // on its own clock, as is guard
	guard                 time.Duration
	write                 *core.Saved
	fences                map[core.FenceCall]time.Duration
	holders               []*holder // its requests that have not ended
}

// start starts a member. As in a container, it has the pid of its predecessor if that is free.
func (w *world) start(id ipc.NodeID, s setup) *proc {
	n := w.nodes[id-1]
	p := &proc{Member: cpg.Member{Node: id, PID: 1}, setup: s, w: w, node: n, fences: map[core.FenceCall]time.Duration{}}
	for slices.ContainsFunc(w.procs, func(o *proc) bool { return o.Member == p.Member }) {
		p.PID++
	}
	p.process = w.rng.Uint64()
	cfg := core.Config{Process: p.process, Terms: s.Terms, StartupGrace: startupGrace}
	if s.dir {
		if n.dir == nil {
			n.dir = new(core.Saved)
		}
		found := *n.dir
		cfg.Dir = &found
	}
	p.view, p.core = viewhook.New().(viewhook.Machine[view.Event]), core.New(cfg)
	cluster := core.Cluster{Outage: outage}
	for _, n := range w.nodes {
		cluster.Nodes = append(cluster.Nodes, n.id)
	}
	p.core.Configure(cluster)
	w.procs = append(w.procs, p)
	w.logf("%v starts", p)
	return p
}

func (p *proc) String() string { return p.Member.String() }

func (p *proc) clock() time.Duration {
	return time.Minute + time.Duration(float64(p.w.now-p.node.booted)*p.node.rate)
}

func (p *proc) submit(k packet) {
	k.from, k.at = p.Member, p.w.now
	p.node.outgoing = append(p.node.outgoing, k)
}

func (p *proc) connect() {
	p.link, p.events = joined, append(p.events, cpg.Event{Kind: cpg.Connected})
}

// hangUp ends the connection. The process may miss the last events.
func (p *proc) hangUp(cause error) {
	if p.link == joined {
		if keep := p.w.rng.IntN(len(p.events) + 1); !slices.ContainsFunc(p.events[keep:], func(e cpg.Event) bool { return e.Kind == cpg.Connected }) {
			p.events = p.events[:keep]
		}
		p.events, p.hungUpAt = append(p.events, cpg.Event{Kind: cpg.Disconnected, Err: cause}), p.w.now
		p.states = append(p.states, quorum.State{Err: cause})
	}
	p.link = apart
}

func (p *proc) end(reason cpg.Reason) {
	if p.link != apart {
		p.submit(packet{reason: reason})
	}
	p.dead, p.w.procs = true, slices.DeleteFunc(p.w.procs, func(o *proc) bool { return o == p })
}

// crash ends the process, and leaves its work running for as long as its terms allow.
func (p *proc) crash() {
	p.w.logf("%v crashes", p)
	known := slices.ContainsFunc(p.w.procs, func(o *proc) bool { return o != p && o.follows(p) })
	for _, h := range p.holders {
		h.tell()
		h.outlivesTime = h.outlivesTime && known
	}
	p.end(cpg.ReasonProcDown)
}

// follows reports whether p is in step with another member.
func (p *proc) follows(o *proc) bool {
	return !p.frozen && p.link == joined && p.node.ring == o.node.ring && p.node.ring.works() && p.node.ring.quorate &&
		len(p.node.held) == 0 && p.core.Remembers() && slices.Contains(p.core.Status().Members, o.core.Status().Self)
}

// leave stops all work, and ends in good order.
func (p *proc) leave() {
	p.w.logf("%v leaves", p)
	for _, h := range slices.Clone(p.holders) {
		h.unlock()
	}
	p.core.Close(ipc.ErrClosed, true, p.clock())
	p.flush()
	require.NoError(p.w.t, p.core.Observe(&view.Event{Kind: view.Disconnected, Err: ipc.ErrClosed}, p.clock()))
	if p.dir {
		p.node.dir = p.core.LastWrite()
	}
	p.end(cpg.ReasonLeave)
}

func (p *proc) step() {
	now := p.clock()
	if p.guard != 0 && now >= p.guard+p.GuardDelay {
		p.w.logf("the guard of %v fires", p)
		p.crash()
		return
	}
	if p.frozen {
		return
	}
	if p.link == apart && len(p.events) == 0 && p.node.runs() && p.w.now >= p.hungUpAt+p.w.reconnect {
		p.link, p.states = joining, append(p.states, p.node.ring.state())
		p.submit(packet{reason: cpg.ReasonJoin})
	}
	busy := len(p.events)+len(p.states) > 0 || now >= p.wake
	if now >= p.tickAt {
		p.tickAt, busy = now+time.Second, true
		p.view.Tick()
	}
	if now >= p.probeAt {
		p.probeAt, busy = now+p.w.excludeAfter/8, true
		p.view.Probe()
	}
	if busy = p.finishCalls() || busy; !busy {
		return
	}
	p.flush()
	for len(p.events)+len(p.states) > 0 {
		if len(p.events) == 0 || len(p.states) > 0 && p.w.rng.IntN(2) == 0 {
			p.view.ObserveQuorum(p.states[0])
			p.states = p.states[1:]
		} else {
			e := p.events[0]
			p.events = p.events[1:]
			p.observe(&e)
		}
		p.flush()
	}
}

func (p *proc) observe(e *cpg.Event) {
	switch e.Kind {
	case cpg.Connected:
		p.epoch++
		p.view.Connect(p.epoch, p.Member, p.w.rng.Uint64())
	case cpg.Disconnected:
		p.view.Disconnect(e.Err)
	default:
		p.view.Observe(e)
	}
}

// finishCalls ends the write and the fences that are under way, and reports whether there were any.
func (p *proc) finishCalls() (finished bool) {
	if saved := p.write; saved != nil && p.w.rng.IntN(3) == 0 {
		*p.node.dir, p.write, finished = *saved, nil, true
		p.core.Written(saved, nil)
	}
	for _, n := range p.w.nodes {
		for call, began := range p.fences {
			if call.Node != n.id || p.w.now < began+p.fenceTakes || p.dead {
				continue
			}
			delete(p.fences, call)
			if finished = true; p.fenceBroken {
				p.core.Fenced(call, errors.New("no route to the power switch"), p.clock())
				continue
			}
			p.w.logf("%v fences node %d", p, n.id)
			p.w.fenced = append(p.w.fenced, n.id)
			p.w.powerOff(n)
			p.core.Fenced(call, nil, p.clock())
		}
	}
	return finished && !p.dead
}

// flush moves all that there is between the two machines.
func (p *proc) flush() {
	for again := true; again && !p.dead; {
		again = p.flushCore()
		events, packets, failure := p.view.Take()
		for _, data := range packets {
			if p.link == joined {
				p.submit(packet{data: data})
			}
		}
		if failure != nil && p.link == joined {
			p.submit(packet{reason: cpg.ReasonProcDown})
			p.hangUp(failure)
		}
		for i := range events {
			p.handle(&events[i])
			again = true
		}
	}
}

func (p *proc) handle(e *view.Event) {
	switch w := p.w; e.Kind {
	case view.Exchange:
		var frozen []cpg.Member
		for _, o := range w.procs {
			if slices.Contains(e.View.Excluded, o.Member) {
				frozen = append(frozen, o.Member)
			}
		}
		require.NoError(w.t, p.view.HandOver(uint64(e.View.ID), p.core.Exchange(e, frozen, p.clock(), w.wallClock.Add(w.now))))
	case view.Installed:
		w.logf("%v installs %v", p, e.View)
		require.NoError(w.t, p.core.Install(e, true, p.clock()))
	default:
		if err := p.core.Observe(e, p.clock()); err != nil {
			w.t.Fatal(err)
		}
	}
}

func (p *proc) flushCore() (again bool) {
	out := p.core.Flush(p.clock())
	for _, line := range out.Log {
		p.w.logf("%v: %s %v", p, line.Text, line.Attrs)
	}
	for _, n := range out.Notices {
		if i := slices.IndexFunc(p.holders, func(h *holder) bool { return h.ID == n.ID }); i >= 0 {
			p.holders[i].take(n)
		}
	}
	if p.wake = out.Wake; out.Renewal != nil {
		p.view.SendHeartbeat(out.Renewal)
	}
	for b, in := p.core.NextMessage(nil); in != 0; b, in = p.core.NextMessage(nil) {
		p.view.Send(uint64(in), b)
	}
	if out.NewView {
		p.view.RequestView()
	}
	if out.Write != nil {
		p.write = out.Write
	}
	for call := range p.fences {
		if !slices.Contains(out.Fences, call) {
			delete(p.fences, call)
			p.w.cancelled++
		}
	}
	for _, call := range out.Fences {
		if p.fences[call] == 0 {
			p.fences[call] = p.w.now
		}
	}
	if out.SetGuard {
		p.guard = out.Guard
		p.core.GuardSet(out.Guard, nil)
	}
	return out.SetGuard
}

// A holder is a request, and the work that is done under it.
type holder struct {
	core.Request
	proc       *proc
	grantedAt  time.Duration
	converting bool
	err        error
	// toldAt is when it was told to stop, on its own clock.
	toldAt time.Duration
	// expiry is the end that its lease had then.
	expiry time.Duration
	// outlivesTime is set if only a fence stops it.
	outlivesTime bool
}

func (h *holder) String() string {
	return fmt.Sprintf("%v's lock %s in mode %d", h.proc, h.Name, h.Mode)
}

func (p *proc) lock(name string, mode table.Mode) *holder {
	return p.ask(core.Request{Name: name, Mode: mode})
}

func (p *proc) ask(r core.Request) *holder {
	h := &holder{Request: r, proc: p, outlivesTime: p.Fence}
	if h.err = p.core.Lock(&h.Request, p.clock()); h.err == nil {
		p.holders = append(p.holders, h)
	}
	p.flush()
	return h
}

func (h *holder) convert(mode table.Mode) {
	if h.grantedAt != 0 && !h.converting {
		h.converting = true
		if h.proc.core.Convert(&h.Request, mode, h.proc.clock()) != nil {
			h.converting = false
		}
		h.proc.flush()
	}
}

func (h *holder) take(n core.Notice) {
	switch w := h.proc.w; {
	case n.Kind == core.Lost:
		h.err = n.Err
		h.tell()
		w.losses = append(w.losses, h)
	case n.Kind == core.Decided && n.Err != nil:
		h.err = n.Err
		h.forget()
	case n.Kind == core.Decided:
		h.grantedAt, w.work = w.now, append(w.work, h)
		w.check(h)
	case n.Kind == core.Converted:
		if h.converting = false; n.Err == nil {
			w.check(h)
		}
	}
}

// tell notes when the context has ended. For a process that was frozen, that is the lease's end.
func (h *holder) tell() {
	if h.toldAt == 0 {
		h.expiry = h.proc.w.lastExpiry[h.proc]
		h.toldAt = min(h.proc.clock(), h.expiry)
	}
}

func (h *holder) forget() {
	same := func(o *holder) bool { return o == h }
	h.proc.holders, h.proc.w.work = slices.DeleteFunc(h.proc.holders, same), slices.DeleteFunc(h.proc.w.work, same)
}

func (h *holder) unlock() {
	h.proc.flush()
	h.forget()
	h.proc.core.Unlock(&h.Request, ipc.ErrClosed)
	h.proc.flush()
}
