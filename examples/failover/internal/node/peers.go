package node

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/go-corosync/corosync/cfg/cmap"
	"github.com/go-corosync/corosync/cpg"
	"github.com/go-corosync/corosync/examples/failover/internal/control"
	"github.com/go-corosync/corosync/examples/failover/internal/policy"
	"github.com/go-corosync/corosync/examples/internal/cli"
	"github.com/go-corosync/corosync/examples/internal/lockhost"
	"github.com/go-corosync/corosync/ipc"
)

// This file exchanges reports with the other daemons, and answers the subcommands.

// peers is this process's part in the control group.
type peers struct {
	self      cpg.Member
	connected bool // It has learnt the nodes, and which services an older release has.
	// These go out behind the report of the next step.
	answers []control.Message
	events  []control.Event

	wake, closing, done chan struct{}

	mu     sync.Mutex
	report control.Message
	again  bool // The report is due even if it is the same.
	queue  []control.Message
}

func (g *peers) init() {
	g.wake, g.closing, g.done = make(chan struct{}, 1), make(chan struct{}), make(chan struct{})
}

func (g *peers) send(r *policy.Report, v *policy.View) {
	if !g.connected {
		return
	}
	known := slices.SortedFunc(maps.Keys(v.Reports), control.CompareMembers)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.report = control.Message{Op: control.OpReport, Reports: []*policy.Report{r}, Members: known}
	if g.events != nil {
		g.queue = append(g.queue, control.Message{Op: control.OpEvents, Events: g.events})
	}
	g.queue, g.answers, g.events = append(g.queue, g.answers...), nil, nil
	g.signal()
}

func (g *peers) signal() {
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

func (g *peers) repeat() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.again = true
	g.signal()
}

// write sends the latest report, one at a time. A report that fails is repeated at the next event of the group.
func (g *peers) write(ctx context.Context, group *cpg.Group) {
	defer close(g.done)
	var last []byte
	for open := true; open; {
		select {
		case <-g.wake:
		case <-g.closing:
			open = false
		}
		g.mu.Lock()
		report, again, queue := g.report, g.again, g.queue
		g.again, g.queue = false, nil
		g.mu.Unlock()
		if data := report.Encode(); report.Op != "" && (again || !bytes.Equal(data, last)) {
			last, _ = data, group.SendConfirmed(ctx, data)
		}
		for _, m := range queue {
			_ = group.Send(ctx, m.Encode()) // A subcommand has a time limit.
		}
	}
	_ = group.Leave(ctx)
}

// leave waits a moment for the last report, which says that the services have stopped.
func (g *peers) leave() {
	if close(g.closing); g.connected {
		select {
		case <-g.done:
		case <-time.After(time.Second):
		}
	}
}

// talk joins the group, and reads it until the daemon ends.
func (p *process) talk(joined chan<- struct{}) {
	quiet := cli.QuietIPC(p.ipc)
	nodes, err := cli.ReadNodes(p.ctx, p.ipc) // This is where a first wait for corosync is logged, or given up.
	var group *cpg.Group
	if err == nil {
		c := cpg.Config{IPC: quiet}
		c.IPC.GiveUpAfter = p.ipc.GiveUpAfter // In maintenance, the lock space does not see to that.
		group, err = cpg.Join(p.ctx, control.Group, &c)
	}
	if err != nil {
		p.post(func() { p.quit(err) })
		return
	}
	defer group.Close()
	heard := sync.OnceFunc(func() { close(joined) })
	go p.peers.write(p.ctx, group)
	p.post(func() {
		p.setNodes(nodes)
		if err := p.Config.CheckNodes(nodes); err != nil {
			p.quit(err)
			return
		}
		if p.Path != "" {
			go p.warnOfResources(p.Config, nodes)
		}
		if p.space.fence.Load() == nil {
			go lockhost.WarnOfTwoNode(p.ctx, p.ipc, p.space.joined.Load)
		}
	})
	ready := make(chan struct{})
	go p.watchOlder(quiet, sync.OnceFunc(func() { close(ready) }))
	<-ready
	for e, err := range group.Events(p.ctx) {
		if err != nil {
			p.post(func() { p.quit(err) })
			return
		}
		switch m, ok := control.Decode(e); {
		case ok:
			p.post(func() { p.receive(e.From, m) })
		case e.Kind == cpg.Connected:
			self := group.Self()
			p.post(func() {
				p.peers.self, p.peers.connected = self, true
				p.policy.Connect(self, p.nodes)
			})
		case e.Kind == cpg.RingChanged:
			go p.rereadNodes(quiet) // A node that was added comes with a ring.
			p.post(func() { p.policy.SetRing(e.Nodes, p.now()) })
		case e.Kind == cpg.MembersChanged:
			p.post(func() { p.policy.Retain(e.Members) })
		case e.Kind == cpg.Disconnected:
			p.post(func() {
				p.policy.Retain(nil)
				p.policy.SetRing(nil, p.now())
			})
		}
		if e.Kind == cpg.Message || e.Kind == cpg.MembersChanged && len(e.Members) == 1 {
			heard()
		}
		if control.IsTimeToRepeat(e) {
			p.peers.repeat()
		}
	}
}

func (p *process) rereadNodes(config ipc.Config) {
	config.NoReconnect = true
	if nodes, err := cli.ReadNodes(p.ctx, config); err == nil { // Otherwise the last list stands.
		p.post(func() { p.setNodes(nodes) })
	}
}

func (p *process) setNodes(nodes cmap.NodeList) {
	if !reflect.DeepEqual(nodes, p.nodes) {
		p.nodes = nodes
		p.policy.Connect(p.peers.self, nodes)
		_ = p.protect(p.Config) // The fence's settings go by the nodes' names, and only a new watchdog can fail.
	}
}

func (p *process) receive(from cpg.Member, m control.Message) {
	switch m.Op {
	case control.OpReport:
		if from != p.peers.self {
			p.policy.Receive(m.Reports[0])
		}
	case control.OpEvents:
		if from != p.peers.self {
			p.state.addHistory(m.Events...)
		}
	case control.OpSet, control.OpRemind:
		p.policy.Merge(m.Settings)
		p.state.addHistory(m.Events...)
	case control.OpRelay:
		for _, member := range m.Members {
			if r := p.policy.View().Reports[member]; r != nil {
				m.Reports = append(m.Reports, r)
			}
		}
		p.answer(m, nil)
	case control.OpHistory:
		m.Events = p.state.history()
		p.answer(m, nil)
	case control.OpCheck, control.OpReload:
		p.reload(m)
	case control.OpFenceTest:
		f, nodes := p.Config.Fence, p.nodes
		go func() {
			var err error
			m.Result, err = testFence(p.ctx, f, nodes, m.Node)
			p.post(func() { p.answer(m, err) })
		}()
	case control.OpConfirm:
		if awaited := p.policy.Confirmed(m.Node, p.now()); slices.Contains(m.Members, p.peers.self) {
			p.confirm(m, awaited)
		} else {
			p.answer(m, nil)
		}
	}
}

// answer sends a request back, with what has been added to it.
func (p *process) answer(request control.Message, err error) {
	if request.Op = control.OpAnswer; err != nil {
		request.Error = err.Error()
	}
	if request.ID != "" {
		p.peers.answers = append(p.peers.answers, request)
	}
}

// record adds an event to the history of all nodes.
func (p *process) record(e control.Event) {
	e.Time, e.Node = time.Now(), cmp.Or(e.Node, p.peers.self.Node)
	p.state.addHistory(e)
	if p.peers.connected {
		p.peers.events = append(p.peers.events, e)
	}
}
